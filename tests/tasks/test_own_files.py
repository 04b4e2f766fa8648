import csv
import gzip
import io
import json
import subprocess
import sys

import pandas as pd
import pytest

from trl_feedback import load_tasks
from trl_feedback.cli import main
from trl_feedback.tasks import files

CODE = [
    {"prompt": "Add, déjà vu;\nplease", "tests": ["assert add(1, 2) == 3", 'assert add("a", "b") == "ab"'], "level": 1},
    {"prompt": "007", "tests": ["assert f() == 7"], "level": 2},
]
MATHS = [{"prompt": "Two, squared?", "answer": "4"}, {"prompt": "Half?", "answer": "0.5"}]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, delimiter=",", header=str):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(header, rows[0]))
    writer.writerows([json.dumps(v) if isinstance(v, list) else v for v in row.values()] for row in rows)
    return text.getvalue()


SAVED = {
    "plain.jsonl": lambda rows: jsonl(rows).encode(),
    "windows.jsonl": lambda rows: ("\n" + jsonl(rows)).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf16.jsonl": lambda rows: jsonl(rows).encode("utf-16"),
    "packed.jsonl.gz": lambda rows: gzip.compress(jsonl(rows).encode()),
    "pasted.jsonl": lambda rows: ("```jsonl\n// mine\n" + jsonl(rows).replace("\n", ",\n") + "```\n\n").encode(),
    "pasted.csv": lambda rows: f"```csv\n{table(rows)}```\n".encode(),
    "lines.json": lambda rows: jsonl(rows).encode(),
    "array.json": lambda rows: json.dumps(rows, indent=2).encode(),
    "wrapped.json": lambda rows: json.dumps({"tasks": rows}).encode(),
    "plain.csv": lambda rows: table(rows).encode(),
    "EXCEL.CSV": lambda rows: ("My tasks;;\n\n" + table(rows, ";") + ";;\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs.tsv": lambda rows: table(rows, "\t", lambda name: name if name == "level" else f" {name.upper()}").encode(),
    "pandas.csv": lambda rows: pd.DataFrame(rows).to_csv().encode(),
    "table.parquet": lambda rows: pd.DataFrame(rows).to_parquet(),
}


@pytest.mark.parametrize("rows", [CODE, MATHS], ids=["code", "maths"])
@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(tmp_path, name, rows):
    (tmp_path / name).write_bytes(SAVED[name](rows))
    assert load_tasks(tmp_path / name).to_list() == rows


def test_numbers_as_answers_and_tests_as_json_text(tmp_path):
    path = tmp_path / "tasks.jsonl"
    path.write_text(jsonl([MATHS[0] | {"answer": 4.0}, MATHS[1] | {"answer": 0.5}]))
    assert load_tasks(path).to_list() == MATHS
    path.write_text(jsonl([MATHS[0] | {"answer": "12\xa0000"}, MATHS[1] | {"answer": "\uff14"}]))
    assert load_tasks(path)["answer"] == ["12000", "4"]
    path.write_text(jsonl([CODE[0] | {"tests": json.dumps(CODE[0]["tests"])}, CODE[1]]))
    assert load_tasks(path, split="train").to_list() == CODE


def test_styles_of_test_may_be_mixed(tmp_path, code_reward):
    rows = [CODE[1], {"prompt": "Echo", "tests": [{"input": 1, "output": 1}]}]
    rows.append({"prompt": "Wrap", "entry_point": "f", "tests": [{"input": [1], "output": [1]}]})
    (tmp_path / "tasks.jsonl").write_text(jsonl(rows))
    programs = ["def f(): return 7", "print(input())", "def f(x): return [x]"]
    assert code_reward(completions=programs, **load_tasks(tmp_path / "tasks.jsonl").to_dict()) == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", jsonl(MATHS) + '{"prompt": "cut', "a.jsonl, line 3 is not valid JSON"),
        ("a.jsonl", jsonl([*MATHS, {"prompt": "?"}]), "a.jsonl, line 3: the column 'answer' is missing"),
        ("a.jsonl", jsonl([{"prompt": "?", "answer": None}]), "line 1: 'answer' must be non-empty"),
        ("a.jsonl", jsonl([{"prompt": "?", "tests": ["assert ("]}]), "line 1: .* not valid Python"),
        ("a.jsonl", jsonl([{"prompt": "?", "tests": []}]), "line 1: The task has no tests"),
        ("a.jsonl", jsonl([{"text": "?"}]), r"\['text'\] match no known format"),
        ("a.jsonl", jsonl([MATHS[0], 4]), "line 2: expected a JSON object"),
        ("a.jsonl", "\n", "has no tasks"),
        ("a.csv", "prompt,answer\nA,1\nB,1,000\n", "line 3 has 3 cells"),
        ("a.csv", 'prompt,answer\n"A,1\nB,2\n', "line 2 is not valid CSV"),
        ("a.csv", "prompt,answer,answer\nA,1,2\n", "'answer' appears twice"),
        ("a.csv", "prompt,answer\ncaf\xe9,1\n", "line 2 is not UTF-8"),
        ("a.csv", "prompt;answer\nHalf?;0,5\n", "line 2: '0,5' may have a decimal comma"),
        ("a.csv", "prompt;answer\nMany?;12.000\n", "line 2: '12.000' .* points between thousands"),
        ("a.csv", "prompt,answer\n3 - 10?,(7)\n", r"line 2: the answer '\(7\)' may be a negative number"),
        ("a.csv", "prompt,answer\n1 / 0?,#DIV/0!\n", "line 2: .* stands for a missing value"),
        ("a.csv", "prompt,answer\nA,1\nB,2\nTotal,4\n", "line 4 looks like a row of totals"),
        ("a.jsonl", '{"prompt": "?", "answer": 1,}', "line 1 .* a comma after its last item"),
        ("a.parquet", "not parquet", "a.parquet cannot be read"),
        ("a.xlsx", "", "cannot read .xlsx files"),
    ],
)
def test_errors_name_the_file_the_row_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content.encode("latin-1"))
    with pytest.raises(ValueError, match=message):
        load_tasks(tmp_path / name)


def test_oversized_and_missing_files_are_refused(tmp_path):
    with open(tmp_path / "huge.jsonl", "wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 2 GiB"):
        load_tasks(tmp_path / "huge.jsonl")
    with pytest.raises(FileNotFoundError, match=r"not a file.*mbpp"):
        load_tasks("data/missing.jsonl")


def test_check_lists_unsound_tasks(tmp_path, capsys):
    rows = [
        {"prompt": "sound", "tests": ["assert f() == 1"], "solution": "def f(): return 1"},
        {"prompt": "wrong", "tests": ["assert f() == 2"], "solution": "def f(): return 1"},
        {"prompt": "trivial", "tests": ["assert not f()"]},
        {"prompt": "broken", "tests": ["import not_installed", "assert f()"]},
    ]
    (tmp_path / "tasks.jsonl").write_text(jsonl(rows))
    assert main(["check", str(tmp_path / "tasks.jsonl")]) == 1
    output = capsys.readouterr().out
    assert "Landlock" in output and "Reference solutions that pass: 1 of 2" in output
    assert (
        "cannot be passed: 2\n  task 2: 0 of 1 tests passed." in output and "task 4: the tests could not run" in output
    )
    assert output.endswith("an empty program passes: 1\n  task 3\n")
    assert main(["check", str(tmp_path / "tasks.jsonl"), "--limit", "1"]) == 0


def test_check_on_maths_and_on_errors(tmp_path, capsys):
    (tmp_path / "tasks.jsonl").write_text(jsonl([*MATHS, {"prompt": "?", "answer": "\\frac{"}]))
    assert main(["check", str(tmp_path / "tasks.jsonl")]) == 1
    assert "task 3: the gold answer" in capsys.readouterr().out
    assert main(["check", "missing.csv"]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_help_does_not_import_torch():
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from trl_feedback.cli import main; main(['--help'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).endswith("False\n")


def test_an_expected_integer_may_have_any_length(tmp_path, code_reward):
    case = '{"input": [5000], "output": 1' + "0" * 5000 + "}"
    (tmp_path / "t.jsonl").write_text('{"prompt": "Power", "entry_point": "f", "tests": [' + case + "]}")
    assert code_reward(completions=["def f(n): return 10**n"], **load_tasks(tmp_path / "t.jsonl").to_dict()) == [1]
