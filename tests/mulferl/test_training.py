import inspect

import pytest
import torch
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import GRPOTrainer

from tests import kit
from trl_feedback import MulFeRLTrainer, read_rollouts

from .common import counting_pairs, mulferl, planned


@pytest.mark.parametrize(
    ("plan", "options", "objectives"),
    [
        ("C", {}, ["grpo"]),
        ("S", {}, [None]),
        ("U", {}, [None]),
        ("FC", {}, [None, "grpo"]),
        ("FS", {}, ["fco", "fco"]),
        ("FU", {}, [None, None]),
        ("FFC", {}, [None, None, "grpo"]),
        ("FFS", {}, [None, "fco", "fco"]),
        ("FFF", {}, [None, None, None]),
        ("FFS", {"fco_negatives": "first"}, ["fco", None, "fco"]),
        ("FS", {"fco_weight": 0.0}, [None, None]),
        ("FS", {"max_turns": 1}, [None]),
    ],
    ids=str,
)
def test_each_route(tiny, tmp_path, plan, options, objectives):
    trainer = mulferl(tiny, tmp_path, planned(plan), **options)
    (gradient,) = kit.train(trainer)
    assert read_rollouts(tmp_path)["objective"] == [objective for objective in objectives for _ in range(6)]
    assert (gradient.norm() > 0) == any(objectives)
    assert (trainer.ref_model is None) == (options.get("fco_weight") == 0 or "max_turns" in options)


def pairs_in(trainer):
    def logged(attempt):
        return {"prompt_ids": attempt.group.prompt_ids.tolist(), "completion_ids": attempt.sample.ids.tolist()}

    return [tuple(map(logged, unit)) for unit in trainer._generation.units[1]]


def score(model, reference, row, reduce=torch.mean):
    return reduce(kit.logps(model, row) - kit.logps(reference, row).detach())


@pytest.mark.parametrize("plans", [("C", "FC"), ("FS", "FFS"), ("C", "FFS", "FC", "FS", "S", "F"), ("S", "F")], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta": 0.2, "loss_type": "grpo", "max_tokens_per_pass": 200, "share_prefixes": False},
        {"gradient_accumulation_steps": 2, "max_tokens_per_pass": 150, "fco_score": "sum"},
    ],
    ids=str,
)
def test_the_gradient_equals_one_written_out(tiny, tmp_path, plans, options):
    rows_per_batch = 6 * len(plans) // options.get("gradient_accumulation_steps", 1)
    fco = {"fco_weight": 0.7, "fco_temperature": 2.0, "fco_margin": 0.1, "per_device_train_batch_size": rows_per_batch}
    trainer = kit.move_reference(mulferl(tiny, tmp_path, planned(*plans), **fco | options))
    (actual,) = kit.train(trainer)

    model, reference, logged = AutoModelForCausalLM.from_pretrained(tiny), trainer.ref_model, read_rollouts(tmp_path)
    rows, pairs = [row for row in logged if row["objective"] == "grpo"], pairs_in(trainer)
    assert (len(rows), len(pairs)) == (6 * "".join(plans).count("C"), 6 * sum(p.endswith("FS") for p in plans))
    for side, solved in enumerate((True, False)):  # one to one
        wanted = [
            (r["prompt_ids"], r["completion_ids"]) for r in logged if r["objective"] == "fco" and r["solved"] == solved
        ]
        assert sorted((pair[side]["prompt_ids"], pair[side]["completion_ids"]) for pair in pairs) == sorted(wanted)
    assert all(good["prompt_ids"][:14] == bad["prompt_ids"][:14] for good, bad in pairs)  # of one task
    for row in rows:
        siblings = [other for other in rows if other["group"] == row["group"]]
        advantage = kit.standardised([other["reward"] for other in siblings])[siblings.index(row)]
        logps = kit.logps(model, row)
        gap, ratio = kit.logps(reference, row).detach() - logps, (logps - logps.detach()).exp()
        loss = ratio * (-advantage + trainer.args.beta * (gap.exp() - gap - 1))
        tokens = sum(len(other["completion_ids"]) for other in rows)
        (loss.mean() / len(rows) if "loss_type" in options else loss.sum() / tokens).backward()
    for good, bad in pairs:
        reduce = getattr(torch, options.get("fco_score", "mean"))
        lead = score(model, reference, good, reduce) - score(model, reference, bad, reduce)
        (-0.7 * torch.sigmoid(2.0 * (lead - 0.1)).log() / len(pairs)).backward()
    if rows or pairs:
        assert kit.relative_error(actual, kit.gradient_of(model)) < 1e-5
    else:
        assert actual.norm() == 0


@pytest.mark.parametrize("lora", [False, True])
def test_one_fco_step_raises_the_solved_side(tiny, tmp_path, lora):
    peft = {"peft_config": LoraConfig(r=4, target_modules="all-linear")} if lora else {}
    trainer = mulferl(
        tiny, tmp_path, planned("FS", "FS"), trainer=peft, num_iterations=2, max_steps=2, learning_rate=0.1
    )
    trainer.train()
    first, second = trainer.state.log_history[:2]
    assert (first["fco/margin"], first["fco/loss"]) == pytest.approx((0, 0.693147), abs=1e-5)
    assert second["fco/margin"] > 1e-3 and second["fco/accuracy"] > 0.8 and "kl" not in second
    start = AutoModelForCausalLM.from_pretrained(tiny)
    assert sum(score(trainer.model, start, a) - score(trainer.model, start, b) for a, b in pairs_in(trainer)) > 0.01


def test_pairs_stay_whole_across_optimizer_steps_and_only_they_get_reference_scores(tiny, tmp_path):
    options = {"per_device_train_batch_size": 3, "steps_per_generation": 4, "max_steps": 4}
    trainer = mulferl(tiny, tmp_path, planned("FS", "C"), **options)
    with counting_pairs(trainer) as seen:
        trainer.train()
    assert seen == [0, 1, 2, 2, 3, 3]
    for unit in (unit for units in trainer._generation.units for unit in units):
        assert all(("ref_per_token_logps" in row.scores) == (len(unit) == 2) for row in unit)


def test_masked_attempts_are_not_paired(tiny, tmp_path):
    trainer = mulferl(tiny, tmp_path, planned("FS"), mask_truncated_completions=True)
    kit.script(trainer, lambda context, count: [50, 51] if count < 2 and "Look" not in context else str(count))
    assert kit.train(trainer)[0].isfinite().all() and len(pairs_in(trainer)) == 4


def test_metrics_in_training_and_evaluation(tiny, tmp_path):
    dataset = planned("C", "S", "FS", "FFC", "FFF")
    trainer = mulferl(tiny, tmp_path, dataset, per_device_eval_batch_size=30)
    kit.script(trainer, lambda _, count: "x" * count)
    trainer.train()
    expected = {"groups/turn_1/failed": 3, "groups/turn_1/solved": 1, "groups/turn_2/solved": 1, "rescue_rate": 2 / 3}
    expected |= {"groups/turn_3/contrastive": 1, "transitions/failed_to_failed": 3 / 5, "feedback/requested": 5}
    training, evaluation = kit.last_log(trainer), trainer.evaluate(dataset)
    for name, value in expected.items():
        assert training[name] == evaluation[f"eval_{name}"] == pytest.approx(value)
    assert evaluation["eval_fco/margin"] > 0


def test_the_signature_is_trls_and_then_the_provider():
    ours, theirs = (list(inspect.signature(cls).parameters) for cls in (MulFeRLTrainer, GRPOTrainer))
    assert ours == [*theirs, "feedback_provider"]
