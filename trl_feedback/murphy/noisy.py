"""The signal of a tree whose verifier is sometimes wrong."""

import warnings
from collections.abc import Sequence

import numpy as np

from ..engine.method import Toolkit, Values
from ..rollouts.metrics import mean
from ..rollouts.tree import Group, Task, attempts_of
from ..scores.calibration import Calibration
from ..scores.error_counts import Estimates
from ..scores.rates import Rates, debias
from .config import MurphyConfig


class NoisyVerdicts:
    def __init__(self, args: MurphyConfig) -> None:
        self._estimates = Estimates(Rates(args.false_positive_rate, args.false_negative_rate))
        self._stratum_column: str | None = None
        if args.calibration_file:
            calibration = Calibration.load(args.calibration_file)
            self._estimates, self._stratum_column = calibration._estimates(), calibration.stratum_column
            _adopt_threshold(args, calibration.threshold)
        if args.scale_rewards != "none":
            warnings.warn(
                f"scale_rewards={args.scale_rewards!r} divides by a deviation that has the noise in it, which cancels "
                "most of the correction for the verifier's errors. Set scale_rewards='none'.",
                stacklevel=3,
            )

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        self._estimates.check_tasks(tasks, self._stratum_column)

    def signal(self, trees: Sequence[Group], kit: Toolkit) -> Values:
        """`(verdict - fp) / (1 - fp - fn)`. Partial credit has no error rates, so only the verdict counts."""
        rates = {tree: self._estimates.rates_for(tree.task, self._stratum_column) for tree in trees}
        signals = {}
        for attempt in attempts_of(trees):
            if attempt.reward is not None:
                signals[attempt] = float(debias(np.array(attempt.grade.solved), rates[attempt.group.root]))
        kit.record(
            {
                "noise/raw_reward": mean(attempt.grade.solved for attempt in signals),
                "noise/debiased_reward": mean(signals.values()),
                "noise/false_positive_rate": mean(own.false_positive for own in rates.values()),
                "noise/false_negative_rate": mean(own.false_negative for own in rates.values()),
            }
        )
        return signals


def _adopt_threshold(args: MurphyConfig, threshold: float | None) -> None:
    if threshold is None:
        return
    if args.solved_threshold not in (1.0, threshold):
        raise ValueError(
            f"The calibration was measured with threshold={threshold}, so its rates do not hold for solved_threshold="
            f"{args.solved_threshold}. Leave that option unset, or calibrate again."
        )
    args.solved_threshold = threshold
