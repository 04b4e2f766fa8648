"""A three-turn tree's gradient, worked out again from the log's tokens and rewards with plain transformers."""

from collections import defaultdict

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.trl_compat import patching


def expected_advantages(rows, method):
    children, groups = defaultdict(list), defaultdict(list)
    for row in rows:
        children[row["parent"]].append(row)
        groups[row["tree"], row["parent"]].append(row)

    def credit(row):
        later = [credit(child) for child in children[row["id"]]]
        if not later:
            return row["reward"]
        if method == "mers":
            return min(row["reward"] + 0.9 * sum(later) / len(later) / (3 - row["turn"] + 1), 1.0)
        return max(row["reward"], *later) if method == "mars" else later[0]

    assert [row["credit"] for row in rows] == pytest.approx([credit(row) for row in rows])
    advantages = {}
    for (_, parent), siblings in groups.items():
        if method == "trajectory" and parent is not None:
            advantages[siblings[0]["id"]] = advantages[parent]
        else:
            values = kit.standardised([credit(row) for row in siblings])
            advantages |= {row["id"]: value for row, value in zip(siblings, values, strict=True)}
    return advantages


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"share_prefixes": False, "max_tokens_per_pass": 500},
        {"loss_type": "grpo", "beta": 0.2, "max_tokens_per_pass": 400},
        {"credit": "mers", "loss_type": "dr_grpo", "gradient_accumulation_steps": 2},
        {"credit": "trajectory", "num_retries": None},
        {"pruning": "intra", "pruning_budget": 2, "loss_type": "grpo", "beta": 0.2},
        {"pruning": "inter", "pruning_budget": 2, "credit": "mers", "loss_type": "bnpo"},
    ],
    ids=str,
)
def test_three_turns(tiny, tmp_path, monkeypatch, options):
    monkeypatch.setattr(patching, "_CPU_TILE", 100)  # so that this vocabulary spans several tiles, as a real one does
    trainer = kit.murphy(tiny, tmp_path, **{"max_turns": 3, "num_retries": 3, "temperature": 0.8} | options)
    beta, loss_type = trainer.args.beta, trainer.args.loss_type
    (actual,) = kit.train(kit.move_reference(trainer) if beta else trainer)

    logged = read_rollouts(tmp_path)
    rows = [row for row in logged if row["objective"] == "grpo"]
    assert {row["turn"] for row in rows} == {1, 2, 3}
    assert (len(rows) < len(logged)) == ("pruning" in options)
    advantages = expected_advantages(rows, trainer.args.credit)
    model = AutoModelForCausalLM.from_pretrained(tiny)
    tokens = sum(len(row["completion_ids"]) for row in rows)
    for row in rows:
        logps = kit.logps(model, row, 0.8)
        ratio = (logps - logps.detach()).exp()
        loss = -advantages[row["id"]] * ratio
        if beta:
            with torch.no_grad():
                reference = kit.logps(trainer.ref_model, row, 0.8)
            loss = loss + beta * ratio * ((reference - logps).exp() - (reference - logps) - 1)
        divisor = {"grpo": len(rows) * len(logps), "dr_grpo": len(rows) * 8}.get(loss_type, tokens)
        (loss.sum() / divisor).backward()
    assert kit.relative_error(actual, kit.gradient_of(model)) < 1e-5
