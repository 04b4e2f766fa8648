"""Splits, headers and lists, as tables hold them."""

import json

import pytest
from datasets import Dataset

from trl_feedback import load_tasks
from trl_feedback.noise.examples import read_examples
from trl_feedback.rewards import MixedReward


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def test_the_case_and_spacing_of_a_split_do_not_matter(tmp_path):
    path = saved(tmp_path, "t.csv", "prompt,answer,Split\na,1,Train\nb,2,train. \nc,3, TEST\n")
    assert [list(load_tasks(path, split)["prompt"]) for split in ("train", "test")] == [["a", "b"], ["c"]]


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    "name, text",
    [
        ("t.csv", "prompt,answer,split\na,1,train\nb,2,\nc,3,test\n"),
        ("t.jsonl", '{"prompt": "b", "answer": 2}\n{"prompt": "a", "answer": 1, "split": "train"}\n'),
    ],
)
def test_a_row_without_a_split_among_rows_with_one_is_refused(tmp_path, name, text, split):
    with pytest.raises(ValueError, match="has no 'split'"):
        load_tasks(saved(tmp_path, name, text), split)


def test_spaced_headers_and_a_row_of_totals(tmp_path):
    path = saved(tmp_path, "t.csv", "Prompt,Answer,Answer Atol\na,1,0.5\nb,2,0.25\nTotal,3,0.75\n")
    assert [(row["prompt"], float(row["answer_atol"])) for row in load_tasks(path)] == [("a", 0.5), ("b", 0.25)]


def test_a_file_from_to_csv_is_the_dataset_again(tmp_path):
    chat = [{"role": "system", "content": "It's 'so',\nok"}, {"role": "user", "content": 'Write "f".'}]
    rows = [{"prompt": chat, "tests": ["assert f(1) == 'a b'", "assert f(2) == [1, 2]"]}] * 2
    Dataset.from_list(rows).to_csv(tmp_path / "t.csv")
    Dataset.from_list(rows).to_json(tmp_path / "t.jsonl")
    loaded = load_tasks(tmp_path / "t.csv").to_list()
    assert loaded == load_tasks(tmp_path / "t.jsonl").to_list() and loaded[0]["prompt"] == chat


@pytest.mark.parametrize("columns", [{"db": {"tables": ["a"]}}, {"answer": "SELECT {", "tests": 3}])
def test_any_columns_reach_a_reward_of_your_own(tmp_path, columns):
    row = {"prompt": "a", **columns}
    assert load_tasks(saved(tmp_path, "t.jsonl", json.dumps(row)), own_reward=True).to_list() == [row]


def test_one_file_mixes_kinds(tmp_path):
    rows = [{"prompt": "a", "answer": 2}, {"prompt": "b", "tests": ["assert f() == 1"]}, {"prompt": "c", "answer": 3}]
    columns = load_tasks(saved(tmp_path, "t.jsonl", "\n".join(map(json.dumps, rows)))).to_dict()
    with MixedReward() as reward:
        assert reward(columns.pop("prompt"), ["2", "def f(): return 1", "2"], **columns) == [1, 1, 0]


def test_a_misspelt_split_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="line 3: the split 'trian' is not 'train'"):
        load_tasks(saved(tmp_path, "t.csv", "prompt,answer,split\na,1,train\nb,2,trian\n"), "train")


def test_calibration_takes_one_split_of_a_labelled_file(tmp_path):
    path = saved(tmp_path, "t.csv", "prompt,completion,label,split\na,1,1,train\nb,2,0,Test\n")
    assert [example.completion for example in read_examples(path, 0, "test")[0]] == ["2"]
