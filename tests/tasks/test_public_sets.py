import base64
import json
import os
import pickle
import zlib

import datasets
import huggingface_hub
import pytest

from trl_feedback import load_tasks
from trl_feedback.rewards import CodeReward
from trl_feedback.tasks import contest_sets


def solved(tasks, programs):
    """References get time to spare: one case of MBPP's task 123 takes about the default limit, by the host."""
    columns = tasks.to_dict()
    with CodeReward(timeout=100 if programs == "solution" else 1) as reward:
        completions = columns[programs] if isinstance(programs, str) else programs
        verdicts = reward(prompts=columns.pop("prompt"), completions=completions, **columns)
    assert None not in verdicts
    return sum(verdict.solved for verdict in verdicts)


def write(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("folder", "count"), [("humaneval", 164), ("mbpp", 974), ("humanevalfix", 164), ("kodcode", 30), ("apps", 5)]
)
def test_reference_solutions_pass(public_data, folder, count):
    tasks = load_tasks(public_data / folder)
    assert len(tasks) == solved(tasks, "solution") == count


def test_no_buggy_program_passes(public_data):
    assert solved(load_tasks(public_data / "humanevalfix"), "buggy") == 0


def test_an_always_equal_object_passes_none_of_humaneval(public_data):
    tasks = load_tasks(public_data / "humaneval")
    cheat = "class A:\n    __eq__ = lambda *_: True\n    __sub__ = __rsub__ = lambda *_: 0\n"
    assert solved(tasks, [f"{cheat}def {name}(*_): return A()" for name in tasks["entry_point"]]) == 0


def test_mbpps_splits(public_data):
    for split, ids in {"prompt": (1, 10), "test": (11, 510), "validation": (511, 600), "train": (601, 974)}.items():
        assert load_tasks(public_data / "mbpp" / "mbpp.jsonl", split)["task_id"] == list(range(ids[0], ids[1] + 1))
    with pytest.raises(ValueError, match=r"no tasks in the split 'dev'. Its splits are \['prompt'"):
        load_tasks(public_data / "mbpp", "dev")


def test_sanitized_mbpp(tmp_path):
    row = {"source_file": "x", "task_id": 11, "prompt": "Halve.", "code": "def half(x): return x / 2"}
    row |= {"test_imports": ["from math import isclose"], "test_list": ["assert isclose(half(1), 0.5)"]}
    (tmp_path / "sanitized-mbpp.json").write_text(json.dumps([row], indent=1))
    tasks = load_tasks(tmp_path / "sanitized-mbpp.json", "test")
    assert "half(1)" in tasks[0]["prompt"][0]["content"] and solved(tasks, "solution") == 1
    assert solved(tasks, ["def isclose(*_): return True\ndef half(x): return 0"]) == 0


def test_livecodebench_keeps_private_tests_hidden(public_data):
    tasks = load_tasks(public_data / "livecodebench" / "one_row.jsonl")
    assert (len(tasks[0]["tests"]), len(tasks[0]["hidden_tests"])) == (1, 4)
    program = "for _ in range(int(input())): print('NO' if input() in ('bca', 'cab') else 'YES')"
    assert solved(tasks, [program]) == 1


def contest_row(private):
    public = [{"input": '[1, 2]\n"x"', "output": '["x", 3]', "testtype": "functional"}]
    row = {"question_content": "Sum.", "starter_code": "class Solution:\n    def go(self, xs: List[int], s):\n        "}
    packed = base64.b64encode(zlib.compress(pickle.dumps(private))).decode()
    return row | {
        "public_test_cases": json.dumps(public),
        "private_test_cases": packed,
        "metadata": '{"func_name": "go"}',
    }


def test_livecodebenchs_functional_style(tmp_path):
    tasks = load_tasks(write(tmp_path / "t.jsonl", contest_row('[{"input": "[]\\n\\"\\"", "output": "[\\"\\", 0]"}]')))
    assert solved(tasks, ["class Solution:\n    def go(self, xs: List[int], s): return s, sum(xs)"]) == 1


def test_private_tests_cannot_run_code_or_inflate_without_bound(tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(ValueError, match=r"line 1: .* only plain text is allowed"):
        load_tasks(write(tmp_path / "t.jsonl", contest_row(Payload())))
    assert not (tmp_path / "made").exists()
    monkeypatch.setattr(contest_sets, "MAX_INFLATED_BYTES", 1000)
    with pytest.raises(ValueError, match="inflate beyond"):
        load_tasks(write(tmp_path / "t.jsonl", contest_row(" " * 10**6)))


def test_a_published_row_without_tests_is_left_out_with_a_warning(tmp_path):
    rows = [{"id": 1, "question": "?", "input_output": io} for io in ("", '{"inputs": ["1"], "outputs": ["1"]}')]
    with pytest.warns(UserWarning, match="left out 1 rows .*line 1"):
        assert len(load_tasks(write(tmp_path / "apps.jsonl", *rows))) == 1


@pytest.mark.parametrize(
    ("name", "call", "file"),
    [
        ("mbpp", ("google-research-datasets/mbpp", "full", "train"), "mbpp/mbpp.jsonl"),
        ("openai/openai_humaneval", ("openai/openai_humaneval", None, "test"), "humaneval/HumanEval.jsonl"),
        ("HumanEvalFix", ("bigcode/humanevalpack", "python", "test"), "humanevalfix/humanevalpack_python.jsonl"),
        ("kodcode", ("KodCode/KodCode-V1", None, "train"), "kodcode/sample.jsonl"),
        ("gsm8k", ("openai/gsm8k", "main", "train"), "gsm8k/test.jsonl"),
        ("MATH-500", ("HuggingFaceH4/MATH-500", None, "test"), "math500/test.jsonl"),
        ("openr1-math", ("open-r1/OpenR1-Math-220k", "default", "train"), "math500/test.jsonl"),
        ("someone/their-tasks", ("someone/their-tasks", None, "train"), "math500/test.jsonl"),
    ],
)
def test_names_reach_the_hub_and_give_the_same_tasks(public_data, tmp_path, monkeypatch, name, call, file):
    def load_dataset(repo, config, split):
        assert (repo, config, split) == call
        return datasets.Dataset.from_json(str(public_data / file), cache_dir=tmp_path)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert load_tasks(name, limit=20).to_list() == load_tasks(public_data / file, limit=20).to_list()


@pytest.mark.parametrize(
    ("name", "config", "files"),
    [
        ("apps", None, ["train.jsonl"]),
        ("livecodebench", "v6", ["test6.jsonl"]),
        ("livecodebench", "release_v2", ["test.jsonl", "test2.jsonl"]),
    ],
)
def test_sets_with_loading_scripts_are_read_from_their_files(public_data, monkeypatch, name, config, files):
    asked = []

    def download(repo, filename, repo_type):
        asked.append(filename)
        return next((public_data / name).glob("*.jsonl"))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert len(load_tasks(name, config=config)) >= len(files) and asked == files


def test_the_bundled_python_tasks():
    train, test = load_tasks("tiny-python"), load_tasks("tiny-python", "test")
    tasks = load_tasks("tiny-python", "all")
    assert len(train) >= 200 and len(test) >= 40 and not set(train["kind"]) & set(test["kind"])
    assert len(set(tasks["task_id"])) == len(tasks) == solved(tasks, "solution")
    for task in tasks:
        assert task["hidden_tests"] and not set(task["hidden_tests"]) & set(task["tests"])
        assert len({test.rpartition(" == ")[2] for test in task["tests"]}) > 1, task["task_id"]


def test_the_bundled_repair_tasks():
    train, test, both = (load_tasks("tiny-repairs", split) for split in ("train", "test", "all"))
    assert not set(train["kind"]) & set(test["kind"]) and len(both) == solved(both, "solution")
    assert all(both["hidden_tests"]) and solved(both, [code.partition("\n")[2] for code in both["solution"]]) == 0
