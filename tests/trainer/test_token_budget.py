"""`max_sampled_tokens`, and the baseline that it is compared on."""

import pytest
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

import trl_feedback
from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.trainer.baseline import BaselineConfig, BaselineTrainer

BUDGET = {"max_sampled_tokens": 500, "max_steps": -1, "lr_scheduler_type": "linear", "num_retries": 2}


def totals(folder):
    """The tokens sampled by the end of each step, from the rollout log."""
    rows = list(read_rollouts(folder))
    steps = sorted({row["step"] for row in rows})
    return [sum(len(row["completion_ids"]) for row in rows if row["step"] <= step) for step in steps]


def rates_of(trainer, **arguments):
    rates = []

    class Watch(TrainerCallback):
        def on_pre_optimizer_step(self, *_, optimizer, **__):
            rates.append(optimizer.param_groups[0]["lr"])

    trainer.add_callback(Watch())
    trainer.train(**arguments)
    return rates


@pytest.mark.parametrize("warmup", [0, 2])
def test_the_run_ends_at_the_budget_and_the_rate_follows_the_share_spent(tiny, tmp_path, capsys, warmup):
    trainer = kit.murphy(tiny, tmp_path, dataset=kit.tasks(2), warmup_steps=warmup, **BUDGET | {"disable_tqdm": False})
    rates, spent = rates_of(trainer), totals(tmp_path)
    assert spent[-2] < 500 <= spent[-1] and len(spent) > 3  # which is more than transformers' three epochs
    expected = [step / warmup if step < warmup else 1 - before / 500 for step, before in enumerate([0, *spent[:-1]])]
    assert rates == pytest.approx([0.01 * factor for factor in expected], rel=1e-3)
    assert [entry["sampled_tokens"] for entry in trainer.state.log_history if "loss" in entry] == spent
    assert "500/500" in capsys.readouterr().err


def test_a_resumed_run_spends_what_an_unbroken_one_does(tiny, tmp_path):
    settings = BUDGET | {"save_strategy": "steps", "save_steps": 2}
    whole = rates_of(kit.murphy(tiny, tmp_path / "whole", **settings))
    first = rates_of(kit.stop_at(kit.murphy(tiny, tmp_path / "broken", **settings), 2))
    rest = rates_of(kit.murphy(tiny, tmp_path / "broken", **settings), resume_from_checkpoint=True)
    assert first + rest == pytest.approx(whole) and totals(tmp_path / "broken") == totals(tmp_path / "whole")
    assert rates_of(kit.murphy(tiny, tmp_path / "broken", **settings), resume_from_checkpoint=True) == []


def test_evaluation_costs_nothing_and_max_steps_still_ends_a_run(tiny, tmp_path):
    settings = BUDGET | {"max_steps": 2, "max_sampled_tokens": 10**6, "eval_strategy": "steps", "eval_steps": 1}
    trainer = kit.murphy(tiny, tmp_path, trainer={"eval_dataset": kit.tasks(2, word="Test")}, **settings)
    assert rates_of(trainer) == pytest.approx([0.01, 0.005]) and trainer.token_budget.spent == totals(tmp_path)[-1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MulFeRL", {}),
        ("VARL", {"discriminator_warmup_steps": 1}),
        ("NoiseCorrectedGRPO", {"false_positive_rate": 0.1, "false_negative_rate": 0.1}),
        ("SelfDistillation", {}),
    ],
)
def test_it_ends_every_trainers_run(tiny, tmp_path, name, options):
    def coin(completion_ids, **_):
        return [trl_feedback.Verdict(kit.checksum(ids) % 2, "No.") for ids in completion_ids]

    args = getattr(trl_feedback, f"{name}Config")(
        **kit.options(tmp_path, max_steps=-1, max_sampled_tokens=100, **options)
    )
    getattr(trl_feedback, f"{name}Trainer")(tiny, coin, args, kit.tasks(2, demonstration=["a", "b"])).train()
    assert totals(tmp_path)[-2] < 100 <= totals(tmp_path)[-1]


def test_a_budget_that_varls_warm_up_uses_up_is_an_error(tiny, tmp_path):
    args = trl_feedback.VARLConfig(**kit.options(tmp_path, max_steps=-1, max_sampled_tokens=9))
    with pytest.raises(ValueError, match="would never train"):
        trl_feedback.VARLTrainer(tiny, kit.verifier, args, kit.tasks(2, demonstration=["a", "b"])).train()


@pytest.mark.parametrize("options", [{}, {"loss_type": "grpo", "scale_rewards": "batch", "reward_weights": [1, 0.3]}])
def test_the_baseline_has_stock_grpos_gradient(tiny, tmp_path, options):
    def sometimes(completion_ids, **_):
        return [None if kit.checksum(ids) % 5 == 0 else kit.checksum(ids) % 3 for ids in completion_ids]

    def length(completion_ids, **_):
        return [None if kit.checksum(ids) % 10 == 0 else len(ids) for ids in completion_ids]

    gradients = []
    for trainer, config in ((GRPOTrainer, GRPOConfig), (BaselineTrainer, BaselineConfig)):
        args = config(**kit.options(tmp_path / trainer.__name__, max_steps=2, **options))
        gradients.append(kit.flat(kit.train(trainer(tiny, [sometimes, length], args, kit.tasks()))))
    assert kit.relative_error(*gradients) < 1e-4
