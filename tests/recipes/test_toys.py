"""Each method on a toy problem. Each must pass with its method on, and fail with it switched off.

Most of these runs vary with a CPU's rounding, so each may use up to four seeds.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from unittest.mock import patch

import pytest

from recipes.studies.toys import __main__ as command
from recipes.studies.toys import combinations, murphy, varl
from trl_feedback.distillation.lessons import Lessons
from trl_feedback.varl.discriminator import Discriminator

from .largest import Largest

reading = cache(combinations.Reading)  # by seed, so that tests share a warm start


def with_options(study, **options):
    fit = study.fit
    return patch.object(study, "fit", lambda *args, **given: fit(*args, **given | options))


def needs_the_method(passes, switched_off, studies):
    study = next(filter(passes, studies), None)
    assert study, "the method did not pass"
    with switched_off(study):
        assert not passes(study), "it passes without the method"


class FewPrograms:
    warm_start_steps, budget = 250, 16_000

    def __init__(self, seed):
        super().__init__(seed)
        self.test_tasks = self.train_tasks * 10

    def problems(self):
        """Few programs, since each is run in the sandbox, and none that the description gives away."""
        return [[murphy.task_for((first, second, 0), (True, True, False))] for first in range(4) for second in (0, 1)]


def blind(study):
    return patch.object(Discriminator, "score", lambda self, examples: [1.0] * len(examples))


@pytest.mark.learning
def test_murphy_learns_to_use_feedback():
    class Short(FewPrograms, murphy.Picking):
        pass

    def repairs(study):
        return study.run("MaRS")["Solved in 3 rounds"] > max(study.run(None)["Solved in 3 rounds"] + 0.1, 0.45)

    needs_the_method(repairs, partial(with_options, max_turns=1), map(Short, range(3)))


@pytest.mark.learning
def test_mulferl_learns_from_groups_that_all_fail():
    def solved(study):
        assert study.run(None)["Solved"] < 0.2
        return study.run("MulFeRL")["Solved"] > 0.75

    needs_the_method(solved, partial(with_options, max_turns=1), map(reading, range(3)))


@pytest.mark.learning
def test_varl_does_not_hack_where_rlvr_does():
    class Short(varl.Countdown):
        warm_start_steps, budget = 400, 25_000

    study = Short(0)
    study.test_tasks = study.test_tasks[:60]
    warm = study.run(None)

    def is_honest(study):
        ours = study.run("VARL")
        return ours["Hacks"] < 0.1 and ours["True accuracy"] > warm["True accuracy"] + 0.1

    needs_the_method(is_honest, blind, [study])


@pytest.mark.learning
def test_varls_retries_do_not_hack():
    class Short(combinations.HonestRepairs):
        warm_start_steps, budget = 400, 25_000

    def is_honest(study):
        study.test_tasks = study.test_tasks[:60]
        warm, ours = study.run(None), study.run("VARL, MeRS")
        return ours["Hacks"] < 0.1 and ours["Truly solved in 2 rounds"] > warm["Truly solved in 2 rounds"] + 0.1

    needs_the_method(is_honest, blind, map(Short, range(3)))


@pytest.mark.learning
def test_the_correction_recovers_what_noise_costs_under_kl():
    study = Largest(0)
    assert study.solved_when_told(0.2, 0.3) > study.solved_when_told(0.0, 0.0) + 0.2


@pytest.mark.learning
def test_the_correction_lets_a_tree_pull_away_from_its_reference():
    """Both runs leave their advantages unscaled, so that only the rates differ."""

    class Short(FewPrograms, combinations.NoisyTree):
        budget = 48_000

        def fit(self, *args, **options):
            return super().fit(*args, **options | {"beta": 0.15})

    def repairs(study):
        return study.run("Noisy tree")["Solved in 3 rounds"] > 0.85

    without_rates = partial(with_options, false_positive_rate=0.0, false_negative_rate=0.0)
    needs_the_method(repairs, without_rates, map(Short, range(1, 5)))


@pytest.mark.learning
def test_self_distillation_learns_from_what_its_teacher_reads():
    def solved(study):
        with patch.object(study, "budget", 40_000):
            return study.run("Self-distillation")["Solved"] > 0.35

    needs_the_method(solved, lambda _: patch.object(Lessons, "_addition", lambda *_: ""), map(reading, range(3)))


@pytest.mark.learning
def test_a_tree_learns_to_use_its_critic():
    def repairs(study):
        return study.run("MURPHY with a critic")[combinations.TWO_ROUNDS] > 0.8

    def unheard(study):
        return patch("trl_feedback.retry.failures.fault_in", lambda *_: "missing")

    needs_the_method(repairs, unheard, map(reading, (201, 203, 204)))


def test_the_table_has_t_intervals():
    by_seed = [{"MaRS": {"Solved": share}} for share in (0.50, 0.52, 0.54)]
    assert combinations.table(by_seed) == "MaRS, Solved: 52.0 ± 5.0"  # 4.303 * 2 / sqrt(3)


def test_the_command_runs_every_arm_of_a_study(monkeypatch, capsys):
    class Short(combinations.Reading):
        warm_start_steps, budget = 1, 1

        def measure(self, model):
            self.test_tasks = self.test_tasks[:2]
            return super().measure(model)

    monkeypatch.setitem(combinations.STUDIES, "reading", Short)
    monkeypatch.setattr(command, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(sys, "argv", "toys --only reading --seeds 1 2".split())
    with patch.dict(os.environ):
        command.main()
    printed = capsys.readouterr().out
    assert all(f"{arm}, Solved: " in printed for arm in ("Warm start", *Short.rates))
