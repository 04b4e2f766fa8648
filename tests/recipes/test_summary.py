from types import SimpleNamespace

import pytest
from datasets import Dataset

from trl_feedback.cli.recipes import summary

COLUMNS = ("step", "group", "solved", "credit", "completion")


@pytest.fixture
def contrast(monkeypatch, capsys):
    def contrast(*rows):
        log = Dataset.from_list([dict(zip(COLUMNS, row, strict=True), task=f"task {row[1]}") for row in rows])
        monkeypatch.setattr(summary, "read_rollouts", lambda folder: log)
        summary.print_a_contrast(SimpleNamespace(args=SimpleNamespace(folder="out")))
        return capsys.readouterr().out.strip().split("\n")

    return contrast


def test_the_contrast_is_the_widest_among_one_tasks_solved_attempts_in_the_last_step_that_has_one(contrast):
    early = [(1, 0, True, 1.0, "a"), (1, 0, True, 0.01, "b")]
    narrow = [(2, 0, True, 0.9, "c"), (2, 0, True, 0.8, "d"), (2, 0, False, 0.0, "failed")]
    wide = [(2, 1, True, 0.2, "long"), (2, 1, True, 0.7, "short"), (2, 1, True, 0.5, "e"), (2, 1, True, None, "f")]
    equal = [(3, 0, True, 0.6, "g"), (3, 0, True, 0.6, "g")]
    assert contrast(*early, *narrow, *wide, *equal) == [
        "Two solved attempts at one task, from step 2",
        "Task:",
        "    task 1",
        "More like the demonstrations, paid 0.70:",
        "    short",
        "Less like them, paid 0.20:",
        "    long",
    ]


def test_attempts_at_different_tasks_are_no_contrast(contrast):
    lines = contrast((1, 0, True, 0.9, "a"), (1, 1, True, 0.1, "b"))
    assert lines == ["No logged task has two solved attempts that were paid differently."]


def test_the_control_weighs_each_failure_alike_whichever_is_retried(monkeypatch, capsys):
    trees = [("0001", "11"), ("0111", "00"), ("1111", ""), ("0000", "01")]  # first attempts, and one's retries
    rows = [
        {"step": 1, "tree": tree, "turn": turn, "reward": float(mark), "solved": mark == "1"}
        for tree, turns in enumerate(trees)
        for turn, marks in enumerate(turns, 1)
        for mark in marks
    ]
    monkeypatch.setattr(summary, "read_rollouts", lambda folder: Dataset.from_list(rows))
    summary.print_the_control(SimpleNamespace(args=SimpleNamespace(folder="out")))
    retried, resampled = (3 * 1 + 1 * 0 + 4 * 0.5) / 8, (3 * 1 / 3 + 1 * 1 + 4 * 0) / 8
    assert capsys.readouterr().out.split("\n")[1:4] == [
        "One more try at each of 8 logged failures solves",
        f"    With its feedback: {retried:.0%}",
        f"    As a fresh sample, without feedback: {resampled:.0%}",
    ]
