"""`trl-feedback train`, with functions that are named in a user's file."""

import json

import pytest
import torch
import yaml

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.cli import main

MINE = """
from trl_feedback import Verdict

def by_length(completion_ids, answer, **_):
    return [Verdict(len(ids) % 2, f"Wanted {wanted}.") for ids, wanted in zip(completion_ids, answer)]

def never(completions, **_):
    return [0.0] * len(completions)

async def advice(prompts, **_):
    return ["Try a join."] * len(prompts)

def needs_more(completions, database, **_):
    return [0.0] * len(completions)

NUMBER = 3
"""


@pytest.fixture
def train(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    (tmp_path / "mine.py").write_text(MINE)
    kit.tasks(2, answer=["SELECT 1", "SELECT 2"], demonstration=["a", "b"]).to_json("tasks.jsonl")
    settings = kit.options("out", model_name_or_path=tiny, dataset_name="tasks.jsonl", system_prompt="Write SQL.")
    del settings["generation_kwargs"]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(settings))
    return lambda method, *flags: main(["train", method, "--config", "run.yaml", *flags])


@pytest.mark.parametrize("method", ["murphy", "mulferl", "varl", "noise_corrected"])
def test_every_method_trains_on_a_named_reward(train, method):
    flags = ["--false_positive_rate", "0.1", "--false_negative_rate", "0.1"] if method == "noise_corrected" else []
    assert train(method, "--reward_funcs", "mine.py:by_length", *flags) == 0
    for row in read_rollouts("out"):
        assert row["reward"] == len(row["completion_ids"]) % 2 and row["feedback"].startswith("Wanted SELECT")
        assert kit.tokenizer().decode(row["prompt_ids"]).startswith("<|im_start|>system\nWrite SQL.")
    with open("out/README.md") as card:
        assert 'Solver("out"' in card.read()


def test_a_named_provider(train):
    assert train("mulferl", "--reward_funcs", "mine.py:never", "--feedback_provider", "mine.py:advice") == 0
    retries = [row for row in read_rollouts("out") if row["turn"] == 2]
    assert retries and all("Try a join." in kit.tokenizer().decode(row["prompt_ids"]) for row in retries)


def test_a_mixed_file_is_graded_by_kind_and_the_choice_is_explained(train, tmp_path, capsys):
    rows = [{"prompt": "Add.", "tests": ["assert add(1, 1) == 2"]}, {"prompt": "1 + 1?", "answer": "2"}]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert train("murphy", "--max_turns", "1") == 0
    said = capsys.readouterr().out
    assert "1 tasks as code, with CodeReward, because they have 'tests'" in said and "1 tasks as maths" in said
    assert set(read_rollouts("out")["reward"]) == {0}


@pytest.mark.parametrize(
    "reward, message",
    [
        ("mine.py", "FILE.py:NAME or MODULE:NAME"),
        ("other.py:never", "there is no file other.py"),
        ("mine.py:nevr", "It defines by_length, never"),
        ("mine.py:NUMBER", "cannot be called"),
        ("no_such_module:never", "there is no module"),
        ("mine.py:needs_more", "database"),
    ],
)
def test_a_wrong_name_ends_with_one_line(train, capsys, reward, message):
    assert train("murphy", "--reward_funcs", reward) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
