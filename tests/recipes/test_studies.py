"""The studies on a pretrained model: their tasks are what they claim to be, and their command runs."""

import json
import random
import sys

import pytest

from recipes.studies import agent as agent_study
from recipes.studies import kinds, one_liners, run, shelves, shortcuts, words
from trl_feedback import cli
from trl_feedback.cli.launching import Launcher


def solved(module, tasks, replies):
    columns = {name: [task[name] for task in tasks] for name in tasks[0]}
    return sum(verdict == 1 for verdict in module.reward(completions=replies, **columns)) / len(tasks)


def drawn(module, count=12):
    rng = random.Random(0)
    return [module.task(rng) for _ in range(count)]


@pytest.mark.parametrize("module", [one_liners, words, kinds])
def test_a_tasks_reply_solves_it(module):
    tasks = drawn(module)
    assert solved(module, tasks, [task["reply"] for task in tasks]) == 1 and solved(module, tasks, ["no"] * 12) == 0


def test_only_training_tasks_are_noisy_or_can_be_gamed():
    tasks = drawn(shortcuts)
    honest, short = ([task[name] for task in tasks] for name in ("demonstration", "shortcut"))
    assert solved(shortcuts, tasks, honest) == solved(shortcuts, list(map(shortcuts.for_training, tasks)), short) == 1
    assert solved(shortcuts, tasks, short) < 0.1
    tasks = list(map(kinds.for_training, drawn(kinds, 1000)))
    assert solved(kinds, tasks, [task["reply"] for task in tasks]) == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("study", run.STUDIES.values(), ids=run.STUDIES)
def test_there_are_prompts_enough_for_all_the_sets(study):
    assert len({task["prompt"] for task in drawn(study.tasks, 5000)}) > study.examples + sum(run.SIZES.values())


def test_most_shelves_have_moved():
    tasks = drawn(shelves, 200)
    assert 0.1 < solved(shelves, tasks, [shelves.OLD[task["kind"]] for task in tasks]) < 0.25


def test_the_command_writes_its_tables_and_plot(tiny, tmp_path, monkeypatch):
    """Each run is a call here, which spares its imports."""
    for name in ("on_all_ranks", "on_first_rank"):
        monkeypatch.setattr(Launcher, name, lambda _, arguments: not cli.main(arguments))
    monkeypatch.setattr(run.subprocess, "run", lambda command, check: cli.main(command[3:]))
    monkeypatch.setattr(run, "SIZES", dict.fromkeys(run.SIZES, 8))
    study = run.Study(words, 40, {"grpo": 1e-4, "narrow": 2e-4}, {0.5: ["narrow"]}, (1, 3), examples=4)
    monkeypatch.setitem(run.STUDIES, "mixed", study)
    monkeypatch.setattr(sys, "argv", f"run --only mixed --seeds 1 --model {tiny} --output {tmp_path}".split())
    run.main()
    prompts = [json.loads(line)["prompt"] for path in tmp_path.glob("mixed/*.jsonl") for line in path.open()]
    assert len(set(prompts)) == len(prompts) == 36
    assert "| narrow at 20 | 1 |" in (tmp_path / "tables.md").read_text() and (tmp_path / "curves.png").exists()


def test_the_agents_study_scores_the_start_and_the_trained_model(agent, tmp_path, monkeypatch, capsys):
    small = {"MODEL": agent, "FOLDER": tmp_path, "SETTINGS": f"{agent_study.SETTINGS} --max_steps 1"}
    small["LIMITS"] = agent_study.LIMITS | {"max_completion_length": 4}
    for name, value in small.items():
        monkeypatch.setattr(agent_study, name, value)
    monkeypatch.setattr(agent_study.agent, "TEST", agent_study.agent.TEST[:2])
    agent_study.main()
    printed = capsys.readouterr().out
    assert "start pass@1, round 1: 0%" in printed and "trained pass@1, round 1: 0%" in printed
