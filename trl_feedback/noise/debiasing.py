"""The signal and the advantages that take a verifier's error rates into account, and the audits that track them."""

import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from datasets import Dataset

from ..engine.method import Comparison, State, Toolkit, Values, credit_matrix
from ..rewards.calling import RewardFunction
from ..rollouts.metrics import mean, solved_within
from ..rollouts.tree import Attempt, Group, Task, attempts_of
from . import correction
from .calibrate import score
from .calibration import Calibration
from .config import NoiseCorrectedGRPOConfig
from .correction import Rates
from .estimates import Estimates
from .examples import Labelled


def given_threshold(args: NoiseCorrectedGRPOConfig) -> float | None:
    if args.reward_threshold is None and args.solved_threshold != 1.0:
        return args.solved_threshold
    return args.reward_threshold


class Debiasing:
    def __init__(
        self,
        args: NoiseCorrectedGRPOConfig,
        calibration: Calibration | None,
        auditor: RewardFunction | None,
        verifier: str,
    ) -> None:
        self._args, self._auditor, self._verifier = args, auditor, verifier
        self._is_calibrated = calibration is not None
        self._threshold, self._stratum_column = given_threshold(args), args.stratum_column
        self.estimates = Estimates(Rates(args.false_positive_rate, args.false_negative_rate))
        if calibration:
            self._adopt(calibration)
        elif self._stratum_column and not auditor:
            raise ValueError("stratum_column needs counts to estimate from. Give a calibration or an auditor.")

    def _adopt(self, calibration: Calibration) -> None:
        for name, ours in {"threshold": self._threshold, "stratum_column": self._stratum_column}.items():
            if ours is not None and ours != getattr(calibration, name):
                raise ValueError(
                    f"The calibration was measured with {name}={getattr(calibration, name)!r}, so its rates do not "
                    f"hold for {ours!r}. Leave that option unset, or calibrate again."
                )
        self._threshold, self._stratum_column = calibration.threshold, calibration.stratum_column
        self.estimates = calibration._estimates()

    @property
    def pass_mark(self) -> float:
        return 1.0 if self._threshold is None else self._threshold

    def require_threshold(self, evidence: str) -> None:
        if self._threshold is None:
            raise ValueError(
                f"The correction needs verdicts of 0 or 1, but the verifier {self._verifier!r} {evidence}. Set "
                "reward_threshold, or give a calibration that chooses one."
            )

    def check_dataset(self, dataset: Dataset) -> None:
        self.estimates.check_tasks(dataset, self._stratum_column)

    def rates_for(self, task: Task) -> Rates:
        return self.estimates.rates_for(task, self._stratum_column)

    def _stratum(self, task: Task) -> str | None:
        return str(task[self._stratum_column]) if self._stratum_column else None

    def signal(self, trees: Sequence[Group], kit: Toolkit) -> Values:
        """`(verdict - fp) / (1 - fp - fn)`."""
        rates = {tree: self.rates_for(tree.task) for tree in trees}
        signals = {}
        for attempt in attempts_of(trees):
            if attempt.reward is not None:
                attempt.grade.solved = self._passes(attempt.reward, attempt.grade.solved)
                signals[attempt] = float(correction.debias(np.array(attempt.grade.solved), rates[attempt.group.root]))
        kit.record(
            {
                **solved_within(trees, 1),
                "noise/raw_reward": mean(attempt.grade.solved for attempt in signals),
                "noise/debiased_reward": mean(signals.values()),
                "noise/false_positive_rate": mean(own.false_positive for own in rates.values()),
                "noise/false_negative_rate": mean(own.false_negative for own in rates.values()),
            }
        )
        if self._auditor and kit.is_training:
            with kit.timed("grading"):
                self._audit(self._auditor, list(signals), kit)
        return signals

    def _passes(self, reward: float, was_solved: bool) -> bool:
        """Measured rates hold for the score. Without them or a threshold of its own, a `Verdict`'s word stands."""
        if reward not in (0, 1):
            self.require_threshold(f"gave {reward}")
        if self._is_calibrated or self._threshold not in (None, self._args.solved_threshold):
            return reward >= self.pass_mark
        return was_solved

    def advantages(self, trees: Sequence[Group], comparison: Comparison, kit: Toolkit) -> dict[Attempt, float]:
        advantages: dict[Attempt, float] = {}
        floored = []
        for tree in trees:
            signals, rates = credit_matrix(tree.attempts), self.rates_for(tree.task)
            is_scaled = comparison.scale != "none"
            values, is_floored = correction.advantages(
                signals, comparison.weights, rates, is_scaled, self._args.variance_floor
            )
            advantages.update(zip(tree.attempts, values.tolist(), strict=True))
            floored.append(is_floored)
        kit.record({"noise/floor_share": mean(floored)})
        return advantages

    def _audit(self, auditor: RewardFunction, attempts: Sequence[Attempt], kit: Toolkit) -> None:
        rng = random.Random(f"audit-{kit.seed}")
        drawn = [attempt for attempt in attempts if rng.random() < self._args.audit_share]
        examples = [Labelled(a.task, a.sample.completion, False, a.sample.ids.tolist()) for a in drawn]
        truths = kit.ranks.map(partial(score, auditor, trainer_state=kit.state), examples)
        checks = []
        for attempt, truth in zip(drawn, truths, strict=True):
            if truth is not None:
                checks.append((self._stratum(attempt.task), attempt.grade.solved, truth >= 1))
        kit.defer(partial(self.estimates.observe, checks, self._args.audit_decay))
        kit.record({"noise/audited": float(len(checks))})

    def state_dict(self, checkpoint: Path) -> State:
        return {"estimates": self.estimates.state(), "threshold": self._threshold}

    def load_state_dict(self, state: State, checkpoint: Path) -> None:
        self.estimates, self._threshold = Estimates.from_state(state["estimates"]), state["threshold"]
