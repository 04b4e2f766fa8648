"""A user's rows reach their reward as they were written."""

import json

import pytest

from tests import kit
from trl_feedback import load_tasks
from trl_feedback.rewards import MathReward

from .test_own_files import jsonl
from .test_tables import saved

HI = [{"role": "user", "content": "Hi"}]
IN_PARTS = [{"role": "user", "content": [{"type": "text", "text": "2+2?"}]}]
UNEVEN = [
    {"prompt": HI, "meta": {"x": 0.3}, "goal": 1, "answer": 2**70, "calls": [{"a": 1}, {"b": None}]},
    {"prompt": IN_PARTS, "meta": {"y": "q"}, "goal": 2.5, "answer": "12", "calls": []},
]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_chat_prompts_alone(tmp_path, name, count):
    rows = [{"prompt": HI}] * count
    assert list(load_tasks(saved(tmp_path, name, jsonl(rows)))) == rows


def test_no_value_is_padded_or_retyped_on_its_way_to_a_trainers_reward(tiny, tmp_path):
    tasks, given = load_tasks(saved(tmp_path, "t.jsonl", jsonl(UNEVEN)), own_reward=True), {}
    assert json.dumps(list(tasks.select([1, 0]))) == json.dumps(UNEVEN[::-1])

    def reward(completions, meta, goal, answer, **_):
        given.update(zip(map(repr, goal), zip(meta, answer, strict=True), strict=True))
        return [1] * len(completions)

    kit.murphy(tiny, tmp_path / "run", reward, tasks).train()
    assert given == {"1": ({"x": 0.3}, 2**70), "2.5": ({"y": "q"}, "12")}


def test_text_parts_become_text_for_the_built_in_graders(tmp_path):
    rows = [{"prompt": prompt, "answer": "4"} for prompt in (HI, IN_PARTS)]
    assert [row["prompt"][0]["content"] for row in load_tasks(saved(tmp_path, "t.jsonl", jsonl(rows)))] == [
        "Hi",
        "2+2?",
    ]


@pytest.mark.parametrize("own_reward", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        {"question": "Why?", "solution": "def f(): pass", "test": "assert f() is None"},
        {"test": "assert f()", "entry_point": "f"},
        {"question": "Which?", "options": ["a", "b"], "answer_index": 1},
        {"question": "Why?", "input_output": "a to b"},
    ],
)
def test_some_of_a_published_sets_columns_do_not_make_a_row_one_of_its(tmp_path, columns, own_reward):
    row = {"prompt": "Mine.", **columns}
    assert list(load_tasks(saved(tmp_path, "t.jsonl", jsonl([row])), own_reward=own_reward)) == [row]


def test_with_an_own_reward_nothing_is_renamed_left_out_or_given_a_prompt(tmp_path):
    rows = [{"prompt": "Total", "story": "1", "Answer": 3}, {"prompt": "1\r\n2", "story": "sum", "Answer": 3}]
    assert list(load_tasks(saved(tmp_path, "t.jsonl", jsonl(rows)), own_reward=True)) == rows
    with pytest.raises(ValueError, match="need a column named 'prompt'"):
        load_tasks(saved(tmp_path, "t.jsonl", jsonl([{"question": "?", "answer": "SELECT 1"}])), own_reward=True)


def test_a_file_of_questions_and_answers_keeps_its_other_columns(tmp_path):
    (task,) = load_tasks(saved(tmp_path, "t.csv", "question,answer,topic,answer_atol\nPi?,3.14,circles,0.010\n"))
    assert (task["answer"], task["topic"], task["answer_atol"]) == ("3.14", "circles", 0.01)


def test_a_tables_cells(tmp_path):
    text = 'prompt, tags, meta, version, code, size\nAdd, "[""x"", ""y""]", {\'a\': 1}, 1.10, 007, 2\n'
    text += "Sum, [], {}, 1.9, 12, 0.5"
    assert list(load_tasks(saved(tmp_path, "t.csv", text), own_reward=True)) == [
        {"prompt": "Add", "tags": ["x", "y"], "meta": {"a": 1}, "version": "1.10", "code": "007", "size": 2},
        {"prompt": "Sum", "tags": [], "meta": {}, "version": "1.9", "code": "12", "size": 0.5},
    ]


def test_figures_as_spreadsheets_write_them_are_the_same_answers(tmp_path):
    written = {"4.2E+01": "42", "42.0": "42", '"1,250.5"': "1250.5", "\u22127": "-7", "2.5E-01": "0.25"}
    tasks = load_tasks(saved(tmp_path, "t.csv", "prompt,answer\n" + "".join(f"?,{cell}\n" for cell in written)))
    with MathReward(workers=1) as reward:
        assert reward(completions=list(written.values()), answer=list(tasks["answer"])) == [1] * 5
