"""The narrow tree that is the default, and the ways to the paper's."""

import json

import pytest
from transformers import AutoModelForCausalLM
from trl import GRPOConfig

from tests import kit
from trl_feedback import MurphyConfig, MurphyTrainer, Verdict, read_rollouts


def options(folder, **more):
    return {name: value for name, value in kit.options(folder).items() if name != "num_generations"} | more


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ({}, (4, 1, "own")),
        ({"num_generations": 8, "expansion_budget": 2}, (8, 2, "own")),
        ({"credit": "mars"}, (8, None, "mars")),
        ({"credit": "mars", "num_generations": 4, "expansion_budget": 1}, (4, 1, "mars")),
        ({"expansion_budget": None}, (8, None, "mars")),
        ({"num_retries": 1}, (4, None, "own")),
        ({"pruning": "intra"}, (8, None, "mars")),
        ({"credit": "trajectory"}, (8, None, "trajectory")),
    ],
)
def test_options_that_are_set_hold_and_the_others_follow(tmp_path, given, shape):
    args = MurphyConfig(**options(tmp_path, **given))
    assert (args.num_generations, args.expansion_budget, args.credit) == shape


def test_a_plain_config_keeps_its_groups(tmp_path):
    assert MurphyConfig._adopt(GRPOConfig(**options(tmp_path))).turn_widths(8) == [8, 8]


def test_each_attempt_is_compared_with_its_siblings_by_its_own_reward(tiny, tmp_path):
    trainer = MurphyTrainer(tiny, kit.verifier, MurphyConfig(**options(tmp_path)), kit.tasks())
    (actual,) = kit.train(trainer)
    rows, model = list(read_rollouts(tmp_path)), AutoModelForCausalLM.from_pretrained(tiny)
    assert sorted(row["turn"] for row in rows) == [1] * 8 + [2] * 8
    total = 0
    for group in {row["group"] for row in rows}:
        own = [row for row in rows if row["group"] == group]
        advantages = kit.standardised([row["reward"] for row in own])
        total -= sum(advantage * kit.logps(model, row).sum() for advantage, row in zip(advantages, own, strict=True))
    (total / sum(len(row["completion_ids"]) for row in rows)).backward()
    assert kit.relative_error(actual, kit.gradient_of(model)) < 1e-5


def test_failures_that_are_passed_over_do_not_count_as_beyond_repair(tiny, tmp_path):
    def reward(completions, **_):
        return [Verdict(float(text[0]["content"] == "Right."), "Wrong.") for text in completions]

    trainer = MurphyTrainer(tiny, reward, MurphyConfig(**options(tmp_path)), kit.tasks())
    kit.script(trainer, lambda context, count: "Right." if "Wrong." in context and count else f"Guess {count}.")
    trainer.train()
    assert (kit.last_log(trainer)["solved_within/turn_2"], kit.last_log(trainer)["chain_solve_rate/turn_2"]) == (
        1,
        0.75,
    )


def test_a_run_begun_when_the_papers_tree_was_the_default_resumes_with_it_every_time(tiny, tmp_path):
    def trainer(folder, **more):
        args = MurphyConfig(**options(tmp_path / folder, max_steps=3, save_strategy="steps", save_steps=1, **more))
        return MurphyTrainer(tiny, kit.verifier, args, kit.tasks())

    kit.stop_at(trainer("parts", credit="mars"), 1).train()
    with pytest.raises(ValueError, match=r"another run, which differs in .*credit"):
        trainer("parts").train(resume_from_checkpoint="auto")
    path = tmp_path / "parts" / "checkpoint-1" / "trl_feedback_state.json"  # as earlier releases wrote it
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in ("run", "chosen")}))
    resumed = [kit.train(kit.stop_at(trainer("parts"), step), resume_from_checkpoint="auto")[0] for step in (2, 3)]
    assert kit.flat(resumed).equal(kit.flat(kit.train(trainer("whole", credit="mars"))[1:]))
