"""`trl-feedback probe`, on scripted models whose chances are known."""

import json
import random
from collections import defaultdict
from itertools import count
from pathlib import Path

import pytest
import yaml

from tests import kit
from tests.servers import CutOff
from trl_feedback import Verdict, read_rollouts
from trl_feedback.cli import main


def explains(completions, **_):
    verdicts = {"right": Verdict(1.0), "wrong": Verdict(0.0, "Look again."), "?": None}
    return [verdicts.get(completion[-1]["content"], verdicts["wrong"]) for completion in completions]


def bare(completions, **_):
    return [float(completion[-1]["content"] == "right") for completion in completions]


def model(first, retry, failure="wrong"):
    """It solves task `n` with the chance `first(n)`, and with `retry` once it has feedback."""
    asked = defaultdict(count)

    def reply(messages):
        task, is_retry = int(messages[0]["content"].split()[1]), len(messages) > 1
        chance = retry if is_retry else first(task)
        return (
            "right" if random.Random(f"{task} {is_retry} {next(asked[task, is_retry])}").random() < chance else failure
        )

    return reply


@pytest.fixture
def probe(endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(reply, *flags, reward="explains", tasks=24):
        rows = ({"prompt": [{"role": "user", "content": f"Task {n}"}]} for n in range(tasks))
        Path("tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        endpoint.reply = reply
        command = ["probe", "m", "--base_url", endpoint.url, "--tasks", "tasks.jsonl", "--num_samples", "4"]
        assert main([*command, "--reward_funcs", f"{__name__}:{reward}", *flags]) == 0
        return json.loads(Path("probe.json").read_text())

    return run


@pytest.mark.parametrize(
    ("reply", "reward", "advice"),
    [
        (model(lambda _: 0.4, 0.95), "explains", "Use MURPHY"),
        (model(lambda task: 0.5 * (task < 5), 0.7), "explains", "Use MulFeRL"),
        (model(lambda _: 0.5, 0.5), "explains", "Use plain GRPO"),  # retries repair half, and so would luck
        (model(lambda _: 0.5, 0.1), "explains", "Use plain GRPO"),
        (model(lambda _: 0.4, 0.95), "bare", "Use plain GRPO"),
        (model(lambda _: 0, 0), "explains", "These tasks are too hard"),
        (model(lambda _: 1, 1), "explains", "These tasks are too easy"),
        (model(lambda _: 0.2, 0.9, CutOff("wro")), "explains", "Raise max_completion_length"),
        (lambda chat: CutOff("w") if chat[1:] else "wrong", "explains", "Raise max_completion_length, or the context"),
        (model(lambda _: 0.2, 0.9, "?"), "explains", "Mend the reward or the tasks"),
    ],
)
def test_the_recommendation(probe, capsys, reply, reward, advice):
    assert probe(reply, reward=reward)["recommendation"]["advice"] == advice
    assert f"\n{advice}. " in capsys.readouterr().out


def test_the_shares_are_those_of_the_script(probe, endpoint, capsys):
    """Of eight tasks, two are always solved, one is solved by every other sample, and feedback repairs three more."""
    turns = count()

    def reply(messages):
        task = int(messages[0]["content"].split()[1])
        is_right = task in (3, 4, 5) if len(messages) > 1 else task < 2 or (task == 2 and next(turns) % 2)
        return "right" if is_right else "wrong"

    result = probe(reply, tasks=8)
    expected = {"first_solve_rate": 10 / 32, "all_failed_share": 5 / 8, "mixed_share": 1 / 8, "all_solved_share": 2 / 8}
    expected |= {"repaired_with_feedback": 12 / 22, "repaired_by_resampling": 1 / 22, "feedback_gain": 11 / 22}
    expected |= {"cut_off_share": 0, "unscorable_share": 0, "no_feedback_share": 0}
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert all(low <= result[name] <= high and low < high for name, (low, high) in result["intervals"].items())
    assert len(endpoint.requests) == 32 + 2 * 22 and len({request["seed"] for request in endpoint.requests}) == 76
    costs = result["tokens_per_step"]  # MURPHY retries a failure in six groups; MulFeRL five once, and two again
    assert (costs["murphy"], costs["mulferl"]) == pytest.approx(
        [costs["grpo"] * (32 + 4 * 6) / 32, costs["grpo"] * (32 + 4 * 7) / 32], rel=0.1
    )
    assert "Reply:    wrong\nFeedback: Look again." in capsys.readouterr().out


def test_an_earlier_result_is_kept_and_another_file_is_never_replaced(probe, capsys):
    for chance in (0, 1):
        probe(model(lambda _, chance=chance: chance, 0), tasks=2)
    assert sorted(json.loads(path.read_text())["first_solve_rate"] for path in Path().glob("probe*")) == [0, 1]
    for flag in ("--output", "--write_config"):
        assert main(["probe", "m", "--tasks", "tasks.jsonl", flag, "tasks.jsonl"]) == 2
        assert f"{flag} tasks.jsonl exists" in capsys.readouterr().err


def test_a_local_model_is_probed_and_trains_from_the_config_that_was_written(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kit.tasks(3).to_json("tasks.jsonl")
    flags = "--tasks tasks.jsonl --reward_funcs tests.kit:verifier --num_samples 2 --max_completion_length 4"
    assert main(["probe", tiny, *flags.split(), "--system_prompt", "Hush.", "--write_config", "run.yaml"]) == 0
    assert yaml.safe_load(Path("run.yaml").read_text())["system_prompt"] == "Hush."
    command = capsys.readouterr().out.rpartition("trl-feedback ")[2].split()
    assert main([*command, "--max_steps", "1", "--report_to", "none"]) == 0
    assert sum(row["turn"] == 1 for row in read_rollouts("trained-model")) == 6
