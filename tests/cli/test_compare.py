"""`trl-feedback compare`, with its runs in this process. The stack's tests start them as processes."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.cli import main
from trl_feedback.cli.launching import Launcher
from trl_feedback.cli.recipes import METHODS
from trl_feedback.cli.recipes.arms import read_arms
from trl_feedback.results import comparison
from trl_feedback.results.evaluation import Evaluation

COMMAND = "--config run.yaml --reward_funcs tests.kit:verifier --rounds 1 2 --output_dir out"


def fails_in_training(completions, trainer_state=None, **_):
    if trainer_state is not None and os.environ.get("BROKEN"):
        raise ValueError("The reward is broken.")
    return [0.0] * len(completions)


@pytest.fixture
def compare(tiny, tmp_path, monkeypatch):
    """Runs the command, and gives its status and the commands that it started."""
    monkeypatch.chdir(tmp_path)
    kit.tasks(11, split=["train"] * 5 + ["test"] * 6).to_json("tasks.jsonl")
    settings = kit.options("unused", model_name_or_path=tiny, dataset_name="tasks.jsonl", num_retries=2)
    del settings["generation_kwargs"]
    Path("run.yaml").write_text(yaml.safe_dump(settings | {"max_completion_length": 3, "system_prompt": "Hush."}))

    def run(words):
        started = []
        for name in ("on_all_ranks", "on_first_rank"):
            monkeypatch.setattr(Launcher, name, lambda _, words: started.append(words) or main(words) == 0)
        return main(["compare", *COMMAND.split(), "--tasks", "tasks.jsonl", *words.split()]), started

    return run


def solved_at_first(path):
    return next(row["value"] for row in Evaluation.load(path).scores if row["metric"].endswith("round 1"))


def test_every_arm_and_seed_is_an_ordinary_run_on_the_same_budget(compare, capsys):
    words = "grpo murphy --seeds 1 2 --max_sampled_tokens 60"
    assert compare(words)[0] == 0
    said, result = capsys.readouterr().out, json.loads(Path("out/comparison.json").read_text())
    rows = {row["arm"]: row for row in result["arms"]}
    assert list(rows) == ["untrained", "grpo", "murphy"]
    assert list(rows["murphy"]["solved"]) == ["round 1", "round 2", "2 samples"]
    rates = {}
    for arm in ("grpo", "murphy"):
        runs = [f"out/{arm}-seed{seed}" for seed in (1, 2)]
        logs = [list(read_rollouts(run)) for run in runs]
        spent = [sum(len(row["completion_ids"]) for row in log) for log in logs]
        assert min(spent) >= 60 and rows[arm]["tokens"] == np.mean(spent) and rows[arm]["seconds"] > 0
        assert max(row["turn"] for row in logs[0]) == (2 if arm == "murphy" else 1) and logs[0] != logs[1]
        rates[arm] = np.mean([solved_at_first(next(Path(run).rglob("comparison-*.json"))) for run in runs])
        assert rows[arm]["solved"]["round 1"]["value"] == pytest.approx(rates[arm])
    assert rows["murphy"]["differences"]["round 1"]["value"] == pytest.approx(rates["murphy"] - rates["grpo"])
    assert "murphy against grpo, at round 1: a difference is not established" in said
    assert Evaluation.load(next(Path("out/_untrained").glob("*.json"))).settings["system_prompt"] == "Hush."
    assert Path("out/report.html").is_file()

    status, started = compare(words)
    assert status == 0 and "train" not in [command[0] for command in started]
    assert json.loads(Path("out/comparison.json").read_text()) == result
    status, started = compare(f"{words} --seeds 1 --rounds 1")
    assert status == 0 and "train" not in [command[0] for command in started]
    assert compare(words.replace("60", "70"))[0] == 2 and "trained with other settings" in capsys.readouterr().err


def test_a_failed_variant_costs_no_other_and_is_tried_again(compare, capsys, monkeypatch):
    rewards = ["tests.kit:verifier", f"{__name__}:fails_in_training"]
    Path("shaped.yaml").write_text(
        yaml.safe_dump({"method": "murphy", "reward_funcs": rewards, "verifier": "verifier"})
    )
    monkeypatch.setenv("BROKEN", "1")
    assert compare("shaped.yaml grpo --seeds 1 --max_sampled_tokens 20")[0] == 1
    said = capsys.readouterr().out
    assert "shaped-seed1 failed in training" in said and "one seed does not show how runs vary" in said
    monkeypatch.delenv("BROKEN")
    status, started = compare("shaped.yaml grpo --seeds 1 --max_sampled_tokens 20")
    assert status == 0 and [command[1] for command in started if command[0] == "train"] == ["murphy"]


def test_an_arm_cannot_set_its_own_test(compare, capsys):
    """In training, half marks count as solved for this arm, and it may read the gold answer."""
    kit.tasks(8, split=["train"] * 2 + ["test"] * 6, answer=["4242"] * 8).to_json("tasks.jsonl")
    reward = "from trl_feedback import Verdict\ndef half(number, **_):\n"
    Path("mine.py").write_text(
        f"{reward}    return [None if n == 7 else Verdict(0.5, 'Expected 4242.') for n in number]"
    )
    Path("run.yaml").write_text(Path("run.yaml").read_text() + "answer_column: ''\n")
    Path("low.yaml").write_text(
        "method: murphy\nsolved_threshold: 0.5\nmax_completion_length: 5\nmax_feedback_length: 0"
    )
    words = "low.yaml --seeds 1 --max_sampled_tokens 9 --reward_funcs mine.py:half"
    assert compare(words)[0] == 0 and "1 more test tasks are left out" in capsys.readouterr().out
    assert json.loads(Path("out/comparison.json").read_text())["arms"][1]["solved"]["round 2"]["value"] == 0
    (path,) = Path("out/low-seed1").rglob("comparison-*.json")
    settings = Evaluation.load(path).settings
    assert (settings["max_completion_length"], settings["max_feedback_length"]) == (3, 1024)
    assert "Expected 4242" not in json.dumps(
        [task["samples"][0][:-1] for task in Evaluation.load(path).benchmarks[0]["tasks"]]
    )
    Path("mine.py").write_text(Path("mine.py").read_text().replace("0.5", "0.6"))
    assert compare(words)[0] == 2 and "other settings, tasks or rewards" in capsys.readouterr().err


def test_every_method_can_be_an_arm(compare):
    Path("run.yaml").write_text(Path("run.yaml").read_text() + "fco_weight: 0.5\n")
    arms = read_arms(METHODS, Path("run.yaml"), {"max_sampled_tokens": 9})
    assert [arm.name for arm in arms if "fco_weight" in arm.settings] == ["mulferl"]


def test_the_rate_is_chosen_on_training_tasks_that_its_trials_did_not_train_on(compare, monkeypatch):
    scores = iter([[0.1], [0.7], [0.3]])
    monkeypatch.setattr(comparison, "final_solve_rates", lambda _: next(scores))
    assert compare("grpo --seeds 1 --max_sampled_tokens 20 --learning_rates 0.1 0.001 0.01")[0] == 0
    assert torch.load("out/grpo-seed1/training_args.bin", weights_only=False).learning_rate == 0.01
    tuning = [json.loads(line) for line in Path("out/_tuning/tasks.jsonl").read_text().splitlines()]
    (held,) = [row["number"] for row in tuning if row["split"] == "test"]
    assert [row["number"] for row in tuning] == [0, 1, 2, 3, 4]
    prompts = {kit.tokenizer().decode(row["prompt_ids"]) for row in read_rollouts("out/_tuning/grpo-0.1")}
    assert prompts and not any(f"Task {held}" in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("grpo murphy", "max_sampled_tokens is not set"),
        ("grpo murphi --max_sampled_tokens 9", "neither a method"),
        ("grpo grpo --max_sampled_tokens 9", "a name of its own"),
        ("grpo run.yaml --max_sampled_tokens 9", "which method"),
        ("grpo long.yaml --max_sampled_tokens 9", "sets max_steps"),
        ("grpo chains.yaml --max_sampled_tokens 9", "chains: "),
        ("grpo warm.yaml --max_sampled_tokens 9", "give the warm-up as a share"),
        ("grpo --seeds 1 1 --max_sampled_tokens 9", "must differ"),
        ("grpo --split train --max_sampled_tokens 9", "is a training task"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(compare, capsys, words, message):
    Path("long.yaml").write_text("method: grpo\nmax_steps: 99\n")
    Path("chains.yaml").write_text("method: murphy\ncredit: trajectory\n")
    Path("warm.yaml").write_text("method: grpo\nwarmup_steps: 10\n")
    assert compare(words) == (2, []) and message in capsys.readouterr().err


@pytest.mark.parametrize(("seeds", "spread"), [(2, 0.0), (3, 0.1), (5, 0.1)])
def test_the_interval_of_a_difference_covers_the_truth(seeds, spread):
    """Tasks differ in difficulty, and runs in skill. The arms are equal, so any verdict would be a false one."""
    rng, misses = np.random.default_rng(0), 0
    for _ in range(200):
        chances = rng.uniform(0.2, 0.8, 60) + rng.normal(0, spread, (2, seeds, 1))
        first, second = (rng.random(chances.shape) < chances).astype(float)
        difference = comparison.estimate(first - second, -1.0)
        misses += not difference["low"] <= 0 <= difference["high"]
    assert misses <= 10


def test_a_real_difference_is_put_in_words():
    gains = (np.random.default_rng(0).random((4, 200)) < 0.3).astype(float)
    row = {"arm": "a", "against": "b", "differences": {"round 1": comparison.estimate(-gains, -1.0)}}
    assert comparison.verdicts([row]) == [f"a against b, at round 1: worse by {100 * gains.mean():.1f} points."]
