"""A critic, a noisy verifier or a discriminator in a tree."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import MurphyConfig, VARLConfig, VARLTrainer, read_rollouts
from trl_feedback.noise import Calibration
from trl_feedback.noise.rates import Counts
from trl_feedback.rollouts.tree import NO_IDS, Attempt, Grade, Group, Sample

NOISE = {"false_positive_rate": 0.2, "false_negative_rate": 0.3, "scale_rewards": "none"}


def check_gradient(actual, tiny, rows, signal, backup, scaled=False, by_chain=False):
    children, groups = defaultdict(list), defaultdict(list)
    for row in rows:
        children[row["parent"]].append(row)
        groups[row["group"]].append(row)

    def credit(row):
        later = [credit(child) for child in children[row["id"]]]
        return backup(signal(row), later) if later else signal(row)

    assert [row["credit"] for row in rows] == pytest.approx([credit(row) for row in rows])
    assert any(row["solved"] and row["turn"] == 2 for row in rows)
    model, advantages = AutoModelForCausalLM.from_pretrained(tiny), {}
    for siblings in groups.values():
        values = [credit(row) for row in siblings]
        values = kit.standardised(values) if scaled else [value - sum(values) / len(values) for value in values]
        for row, value in zip(siblings, values, strict=True):
            advantages[row["id"]] = advantages[row["parent"]] if by_chain and row["turn"] > 1 else value
    total = sum(-advantages[row["id"]] * kit.logps(model, row).sum() for row in rows)
    (total / sum(len(row["completion_ids"]) for row in rows)).backward()
    assert kit.relative_error(actual, kit.gradient_of(model)) < 1e-5


def best(own, later):
    return max(own, *later)


def test_a_critic_is_asked_about_each_retried_failure_and_leaks_are_dropped(tiny, tmp_path):
    def critic(completions, verifier_feedback, number, **_):
        assert {len(group) for group in completions} == {1}
        return [
            "The answer is 4711." if n else f"About {said[0]}"
            for said, n in zip(verifier_feedback, number, strict=True)
        ]

    tasks = kit.tasks(answer=["4711"] * 4)
    trainer = kit.murphy(tiny, tmp_path, dataset=tasks, trainer={"feedback_provider": critic}, num_retries=3)
    (actual,) = kit.train(trainer)
    rows, log = list(read_rollouts(tmp_path)), kit.last_log(trainer)
    for row in (row for row in rows if row["turn"] == 2):
        parent, context = rows[row["parent"]], kit.tokenizer().decode(row["prompt_ids"])
        hint = kit.verifier([parent["completion_ids"]])[0].feedback
        assert parent["feedback"] == (hint if row["tree"] else f"{hint}\n\nAbout {hint}")
        assert parent["feedback"] in context and "4711" not in context
    failures = [row["tree"] for row in rows if row["turn"] == 1 and not row["solved"]]
    assert (log["feedback/requested"], log["feedback/leaked"]) == (len(failures), sum(failures))
    assert 0 < sum(failures) < len(failures)
    check_gradient(actual, tiny, rows, lambda row: row["reward"], best, scaled=True)


@pytest.mark.parametrize("credit", ["mers", "trajectory", "calibrated"])
def test_verdicts_are_debiased_before_the_backup_and_not_capped(tiny, tmp_path, credit):
    options, threshold = NOISE | {"credit": credit, "per_device_train_batch_size": 16}, 1.0
    if credit == "calibrated":
        Calibration(Counts(20, 100, 30, 100), threshold := 0.5).save(tmp_path / "calibration.json")
        options = {"credit": "mers", "scale_rewards": "none", "calibration_file": str(tmp_path / "calibration.json")}
    (actual,) = kit.train(kit.murphy(tiny, tmp_path, **options))

    def backup(own, later):
        return later[0] if credit == "trajectory" else own + 0.9 * sum(later) / len(later) / 2

    def signal(row):
        return 1.6 if row["reward"] >= threshold else -0.4

    check_gradient(actual, tiny, list(read_rollouts(tmp_path)), signal, backup, by_chain=credit == "trajectory")


def expected_credit(args, is_right, q, fp, fn, debiased):
    """Of a first attempt, over every outcome of its verdict and of its retries', each right with the chance `q`."""

    def attempt(group, passed):
        made = Attempt(group, Sample(NO_IDS, ""), Grade((float(passed),), passed))
        made.signal = (passed - fp) / (1 - fp - fn) if debiased else float(passed)
        group.attempts.append(made)
        return made

    passes, retry_passes, total = 1 - fn if is_right else fp, q * (1 - fn) + (1 - q) * fp, 0.0
    for passed, *later in itertools.product((False, True), repeat=1 + args._retries):
        first = attempt(tree := Group({}, "", NO_IDS), passed)
        if not passed:
            first.retry = Group.retrying(first, "", NO_IDS, len(later))
            for outcome in later:
                attempt(first.retry, outcome)
        chance = (passes if passed else 1 - passes) * math.prod(retry_passes if x else 1 - retry_passes for x in later)
        total += chance * args.credit_rule()(tree)[first]
    return total


@pytest.mark.parametrize(
    ("options", "share", "gaps"),
    [
        ({"credit": "mers", "num_retries": 8}, 0.45, (0.775, 0.399, 0.888)),
        ({"credit": "trajectory"}, None, (0.5, 0.275, 0.55)),
    ],
)
def test_the_bias_that_remains(tmp_path, options, share, gaps):
    """The manual's figures: how far a right first attempt leads a wrong one, clean, uncorrected and corrected."""
    args = MurphyConfig(**kit.options(tmp_path, **options))

    def lead(*noise):
        return expected_credit(args, True, 0.5, *noise) - expected_credit(args, False, 0.5, *noise)

    assert [lead(0, 0, False), lead(0.2, 0.3, False), lead(0.2, 0.3, True)] == pytest.approx(gaps, abs=1e-3)
    for q, fp, fn in itertools.product((0.1, 0.8), (0.0, 0.3), (0.05, 0.4)) if share else ():
        assert expected_credit(args, True, q, fp, fn, True) == pytest.approx(1 + fn * share * q)
        assert expected_credit(args, False, q, fp, fn, True) == pytest.approx((1 - fp) * share * q)


@pytest.mark.parametrize("credit", ["mars", "mers"])
def test_varl_holds_repairs_to_the_demonstrations(tiny, tmp_path, credit):
    def score(features):
        return (1 + len(features) % 7) / 10

    def scores(examples):
        seen.extend(examples)
        return [score(example.features) for example in examples]

    config = VARLConfig(**kit.options(tmp_path, max_turns=2, credit=credit, discriminator_warmup_steps=0))
    trainer, seen = VARLTrainer(tiny, kit.verifier, config, kit.tasks(demonstration=["Dear reader."] * 4)), []
    kit.script(trainer, lambda context, count: f"{kit.checksum([*context.encode(), count]):x}"[: 2 + count])
    trainer._discriminator.score = scores
    (actual,) = kit.train(trainer)
    rows = list(read_rollouts(tmp_path))
    backup = best if credit == "mars" else lambda own, later: own + 0.45 * sum(later) / len(later)
    check_gradient(actual, tiny, rows, lambda row: row["solved"] * score(row["completion"]), backup)
    assert {example[0] for example in seen} == {row["task"] for row in rows}
    assert len(trainer._gate.replay.recent) == sum(row["solved"] for row in rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (NOISE, "credit='mars' with a noisy verifier.* 83% of the time"),
        (NOISE | {"credit": "mers", "pruning": "inter"}, "pruning='inter' with a noisy verifier"),
        (NOISE | {"credit": "mers", "calibration_file": "x.json"}, "not both"),
        ({"credit": "mers", "false_positive_rate": 1.0}, "no usable signal"),
        ({"max_turns": 1, "trainer": {"feedback_provider": lambda **_: []}}, "no retry would read"),
    ],
)
def test_refusals(tiny, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        kit.murphy(tiny, tmp_path, **options)


def test_varl_refuses_its_ablations_with_retries(tmp_path):
    with pytest.raises(ValueError, match="reward_mode='additive' with max_turns above 1"):
        VARLConfig(**kit.options(tmp_path, max_turns=2, reward_mode="additive"))


def test_lone_retries_of_several_tasks_are_scaled_by_each_ones_own_rates(tiny, tmp_path):
    """Each task has one failure. Its one retry is compared with the other tasks', which have other rates."""
    false_positives, passes = [0.0, 0.1, 0.2, 0.3], [1, 0, 1, 0]

    def reward(completions, number, **_):
        if len(completions) == 4:
            return [float(passes[task]) for task in number]
        return [kit.Verdict(float(row % 2), "No.") for row in range(len(completions))]

    tasks = kit.tasks(false_positive_rate=false_positives)
    kit.murphy(tiny, tmp_path, reward, tasks, credit="own", num_generations=2, num_retries=1).train()
    debiased = np.array([(passed - fp) / (1 - fp) for passed, fp in zip(passes, false_positives, strict=True)])
    noise = np.mean([(1 - value) * fp / (1 - fp) for value, fp in zip(debiased, false_positives, strict=True)])
    assert debiased.var(ddof=1) - noise > 1 / 4  # the floor
    expected = (debiased - debiased.mean()) / (np.sqrt(debiased.var(ddof=1) - noise) + 1e-4)
    assert [row["advantage"] for row in read_rollouts(tmp_path) if row["turn"] == 2] == pytest.approx(expected)
