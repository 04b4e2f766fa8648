"""The signal and the advantages that take a verifier's error rates into account, and the audits that track them."""

import random
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from datasets import Dataset

from ..rewards.calling import RewardFunction
from ..rollouts.metrics import mean
from ..rollouts.tree import Attempt, Group, Task, attempts_of
from ..trainer.method import Comparison, State, Toolkit, Values, credit_matrix
from ..trl_compat.rewards import TrlRewards
from . import correction
from .calibrate import score
from .calibration import Calibration
from .examples import Labelled
from .rates import RATE_COLUMNS, Estimates, Rates, debias


class Audits(NamedTuple):
    """A trusted reward function, the share of attempts that it checks, and how fast earlier checks fade."""

    auditor: RewardFunction
    share: float
    decay: float


def has_rate_columns(task: Task) -> bool:
    return any(column in task for column in RATE_COLUMNS)


class Debiasing:
    """Turns verdicts into unbiased rewards, and those into advantages that ordinary scaling has not undone.

    Args:
        rewards: The trainer's. A calibration's threshold becomes their pass mark, since its rates hold for the score.
        threshold: The score that passes, if the user has given one.
    """

    def __init__(
        self,
        rewards: TrlRewards,
        rates: Rates,
        calibration: Calibration | None,
        threshold: float | None,
        stratum_column: str | None = None,
        variance_floor: float | None = None,
        audits: Audits | None = None,
    ) -> None:
        self._rewards, self._floor, self._audits = rewards, variance_floor, audits
        self._is_calibrated, self._usual_threshold = calibration is not None, rewards.threshold
        self.threshold, self._stratum_column, self.estimates = threshold, stratum_column, Estimates(rates)
        if calibration:
            self._adopt(calibration)
        elif stratum_column and not audits:
            raise ValueError("stratum_column needs counts to estimate from. Give a calibration or an auditor.")
        self._set_pass_mark()

    def _adopt(self, calibration: Calibration) -> None:
        for name, ours in {"threshold": self.threshold, "stratum_column": self._stratum_column}.items():
            if ours is not None and ours != getattr(calibration, name):
                raise ValueError(
                    f"The calibration was measured with {name}={getattr(calibration, name)!r}, so its rates do not "
                    f"hold for {ours!r}. Leave that option unset, or calibrate again."
                )
        self.threshold, self._stratum_column = calibration.threshold, calibration.stratum_column
        self.estimates = calibration._estimates()

    def _set_pass_mark(self) -> None:
        """Let the threshold decide what passes. Without measured rates or one of its own, a `Verdict` decides."""
        if self._is_calibrated or self.threshold not in (None, self._usual_threshold):
            self._rewards.pass_mark = 1.0 if self.threshold is None else self.threshold

    def check_datasets(self, datasets: Iterable[object]) -> None:
        for dataset in datasets:
            if isinstance(dataset, Dataset):
                self.estimates.check_tasks(dataset, self._stratum_column)

    def rates_for(self, task: Task) -> Rates:
        return self.estimates.rates_for(task, self._stratum_column)

    def _stratum(self, task: Task) -> str | None:
        return str(task[self._stratum_column]) if self._stratum_column else None

    def signal(self, trees: Sequence[Group], toolkit: Toolkit) -> Values:
        """Each attempt's `(verdict - fp) / (1 - fp - fn)`. Part marks have no error rates, and do not count."""
        rates = {tree: self.rates_for(tree.task) for tree in trees}
        signals = {}
        for attempt in attempts_of(trees):
            if attempt.reward is not None:
                signals[attempt] = float(debias(np.array(attempt.grade.solved), rates[attempt.group.root]))
        toolkit.record(
            {
                "noise/raw_reward": mean(attempt.grade.solved for attempt in signals),
                "noise/debiased_reward": mean(signals.values()),
                "noise/false_positive_rate": mean(own.false_positive for own in rates.values()),
                "noise/false_negative_rate": mean(own.false_negative for own in rates.values()),
            }
        )
        if self._audits and toolkit.is_training:
            with toolkit.timed("grading"):
                self._audit(self._audits, list(signals), toolkit)
        return signals

    def compare(
        self, groups: Iterable[Sequence[Attempt]], comparison: Comparison, toolkit: Toolkit
    ) -> dict[Attempt, float]:
        """Advantages within each list, scaled by the deviation that its true rewards would have."""
        advantages: dict[Attempt, float] = {}
        floored = []
        for attempts in filter(None, groups):
            credit, rates = credit_matrix(attempts), [self.rates_for(attempt.group.task) for attempt in attempts]
            signals = credit.copy()
            signals[:, 0] = np.array([attempt.signal for attempt in attempts], dtype=np.float64)
            is_scaled = comparison.scale != "none"
            values, is_floored = correction.advantages(
                signals, comparison.weights, rates, is_scaled, self._floor, credit
            )
            advantages.update(zip(attempts, values.tolist(), strict=True))
            floored.append(is_floored)
        toolkit.record({"noise/floor_share": mean(floored)})
        return advantages

    def _audit(self, audits: Audits, attempts: Sequence[Attempt], toolkit: Toolkit) -> None:
        rng = random.Random(f"audit-{toolkit.seed}")
        drawn = [attempt for attempt in attempts if rng.random() < audits.share]
        examples = [Labelled(a.task, a.completion, False, a.sample.ids.tolist()) for a in drawn]
        truths = toolkit.ranks.map(partial(score, audits.auditor, trainer_state=toolkit.state), examples)
        checks = []
        for attempt, truth in zip(drawn, truths, strict=True):
            if truth is not None:
                checks.append((self._stratum(attempt.task), attempt.grade.solved, truth >= 1))
        toolkit.defer(partial(self.estimates.observe, checks, audits.decay))
        toolkit.record({"noise/audited": float(len(checks))})

    def state_dict(self, checkpoint: Path) -> State:
        return {"estimates": self.estimates.state(), "threshold": self.threshold}

    def load_state_dict(self, state: State, checkpoint: Path) -> None:
        self.estimates, self.threshold = Estimates.from_state(state["estimates"]), state["threshold"]
        self._set_pass_mark()
