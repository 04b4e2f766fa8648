"""Informative selection of tasks, and the metric of the waste that it avoids."""

from collections import Counter

import pytest

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.trainer.task_selection import FLOOR, TaskSelector


def test_tasks_are_taken_by_whether_they_gave_a_gradient_and_none_is_given_up():
    selector, taken = TaskSelector(100, seed=0), []
    for generation in range(2000):
        rows = selector.choose(generation, 5)
        assert len(set(rows)) == 5 and selector.choose(generation, 5) == rows
        selector.observe(generation, [row < 20 if generation < 1000 else row >= 80 for row in rows])
        taken += rows
    assert sorted(taken[:100]) == list(range(100)) and set(taken[1000:5000]) == set(range(100))
    expected = 20 / (20 + 80 * FLOOR)
    assert sum(row < 20 for row in taken[1000:5000]) / 4000 == pytest.approx(expected, abs=0.02)
    assert sum(row >= 80 for row in taken[7000:]) / 3000 == pytest.approx(expected, abs=0.02)
    assert selector._visits <= len(taken) / FLOOR


def only_the_first_two_vary(completion_ids, number, **_):
    return [float(kit.checksum(ids) % 2 if n < 2 else n % 2) for ids, n in zip(completion_ids, number, strict=True)]


def selecting(tiny, folder, **options):
    options = {"task_selection": "informative", "shuffle_dataset": True, "credit": "own"} | options
    return kit.murphy(tiny, folder, only_the_first_two_vary, kit.tasks(8), **options)


def test_a_trainer_spends_less_on_tasks_that_teach_nothing(tiny, tmp_path):
    shares = {}
    for selection in ("uniform", "informative"):
        selecting(tiny, tmp_path / selection, task_selection=selection, max_steps=24).train()
        counts = Counter(row["task"][:6] for row in read_rollouts(tmp_path / selection) if row["turn"] == 1)
        shares[selection] = (counts["Task 0"] + counts["Task 1"]) / counts.total()
    assert shares["uniform"] == 0.25 and shares["informative"] > 0.4


@pytest.mark.parametrize("reuse", [1, 2])
def test_a_resumed_run_chooses_the_same_tasks(tiny, tmp_path, reuse):
    options = {"max_steps": 8 * reuse, "save_strategy": "steps", "save_steps": 5 * reuse, "num_iterations": reuse}
    selecting(tiny, tmp_path / "whole", **options).train()
    kit.stop_at(selecting(tiny, tmp_path / "parts", **options), 5 * reuse).train()
    selecting(tiny, tmp_path / "parts", **options).train(resume_from_checkpoint="auto")
    assert read_rollouts(tmp_path / "parts").to_list() == read_rollouts(tmp_path / "whole").to_list()


def test_a_stream_is_refused(tiny, tmp_path):
    with pytest.raises(ValueError, match="task_selection='informative' with a streamed dataset"):
        kit.murphy(tiny, tmp_path, dataset=kit.tasks().to_iterable_dataset(), task_selection="informative")


@pytest.mark.parametrize("beta", [0.0, 0.1])
def test_waste_is_the_share_of_tokens_with_no_advantage(tiny, tmp_path, beta):
    trainer = selecting(tiny, tmp_path, per_device_train_batch_size=32, beta=beta)
    trainer.train()
    rows = list(read_rollouts(tmp_path))
    for name, turns in {"": (1, 2), "/turn_1": (1,), "/turn_2": (2,)}.items():
        lengths = [(len(row["completion_ids"]), row["advantage"]) for row in rows if row["turn"] in turns]
        wasted = sum(length for length, advantage in lengths if not advantage) / sum(length for length, _ in lengths)
        assert 0 < wasted < 1 and kit.last_log(trainer)[f"wasted_tokens{name}"] == pytest.approx(wasted)
