"""Evaluation during training."""

from statistics import fmean

import pytest

from tests import kit, methods
from tests.mulferl.common import mulferl, planned
from tests.stack.setting import fix_samples
from trl_feedback import Verdict, read_rollouts


def by_number(completions, number, **_):
    return [Verdict(n == 4, "No.") for n in number]


@pytest.mark.parametrize("name", methods.NAMES)
def test_each_set_has_its_own_metrics_and_can_choose_the_best_model(tiny, tmp_path, name):
    tasks = kit.tasks(5, word="Test", demonstration=["Hi."] * 5, plan=["C"] * 5, hidden_tests=[["-"]] * 5)
    sets = {"eval_dataset": {"easy": tasks.select([4]), "hard": tasks.select([0, 1])}}
    options = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1, "max_steps": 1}
    trainer = methods.build(name, tiny, tmp_path, sets, metric_for_best_model="easy_reward", **options)
    trainer.reward_funcs = [
        lambda completions, number=None, **_: by_number(completions, number or [0] * len(completions))
    ]
    trainer.train()
    logged = {name: value for entry in trainer.state.log_history for name, value in entry.items()}
    assert (logged["eval_easy_reward"], logged["eval_hard_reward"], trainer.state.best_metric) == (1, 0, 1)
    assert (logged["eval_easy_solved_within/turn_1"], logged["eval_hard_solved_within/turn_1"]) == (1, 0)
    assert "eval_reward" not in logged


@pytest.mark.parametrize("streamed", [False, True])
def test_metrics_do_not_depend_on_how_the_tasks_fall_into_batches(tiny, tmp_path, streamed):
    def evaluate(batch):
        options = {"per_device_eval_batch_size": batch, "num_retries": 2, "beta": 0.1, "skip_zero_advantage": False}
        trainer = kit.move_reference(fix_samples(kit.murphy(tiny, tmp_path, **options)))
        return trainer.evaluate(kit.tasks(5).to_iterable_dataset() if streamed else kit.tasks(5))

    whole, ragged = evaluate(20), evaluate(16)
    names = [name for name in whole if not any(word in name for word in ("time", "second", "eval_loss"))]
    assert len(names) > 25 and {name: ragged[name] for name in names} == pytest.approx({n: whole[n] for n in names})
    assert ragged["eval_loss"] == pytest.approx(whole["eval_loss"], rel=1e-4)


def test_a_last_batch_of_one_task_weighs_as_one_task(tiny, tmp_path):
    metrics = kit.murphy(tiny, tmp_path, by_number, max_turns=1, per_device_eval_batch_size=16).evaluate(kit.tasks(5))
    assert metrics["eval_reward"] == metrics["eval_solved_within/turn_1"] == pytest.approx(1 / 5)


def test_solved_within_and_the_chain_rate_follow_from_the_log(tiny, tmp_path):
    trainer = kit.murphy(tiny, tmp_path, max_turns=3, num_retries=2, per_device_train_batch_size=16)
    trainer.train()
    rows, metrics = read_rollouts(tmp_path).to_list(), kit.last_log(trainer)

    def outcome(row, turn, combine):
        retries = [outcome(other, turn, combine) for other in rows if other["parent"] == row["id"]]
        return row["solved"] or (row["turn"] < turn and combine(retries))

    firsts = [row for row in rows if row["turn"] == 1]
    within = [fmean(outcome(row, turn, any) for row in firsts) for turn in (1, 2, 3)]
    assert [metrics[f"solved_within/turn_{turn}"] for turn in (1, 2, 3)] == within == sorted(set(within))
    for turn in (2, 3):
        assert metrics[f"chain_solve_rate/turn_{turn}"] == pytest.approx(fmean(outcome(r, turn, fmean) for r in firsts))


def test_in_mulferl_a_rescue_counts_for_the_whole_group(tiny, tmp_path):
    trainer = mulferl(tiny, tmp_path, planned("S", "FS", "FFS", "F"))
    trainer.train()
    assert [kit.last_log(trainer)[f"solved_within/turn_{turn}"] for turn in (1, 2, 3)] == [0.25, 0.5, 0.75]


def test_no_task_that_is_trained_on_is_evaluated(tiny, tmp_path):
    assert list(kit.murphy(tiny, tmp_path, trainer={"eval_dataset": kit.tasks(6)}).eval_dataset["number"]) == [4, 5]
    with pytest.raises(ValueError, match="Every task of eval_dataset is in train_dataset"):
        kit.murphy(tiny, tmp_path, trainer={"eval_dataset": kit.tasks(2)})
