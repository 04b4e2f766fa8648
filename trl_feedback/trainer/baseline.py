"""Plain GRPO through this package's trainer, so that a baseline has the same budget, log and report as a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..config import FeedbackConfig
from ..rollouts.metrics import solve_rates, solved_within
from ..rollouts.tree import Group, attempts_of
from ..trl_compat.hub import Card
from .method import Method, Toolkit, Values
from .trainer import FeedbackTrainer


@dataclass
class BaselineConfig(FeedbackConfig):
    """The shared options alone."""

    def _needs_verifier(self) -> bool:
        return False


class BaselineTrainer(FeedbackTrainer):
    """GRPO with stock `GRPOTrainer`'s gradient."""

    config_class = BaselineConfig
    card = Card("GRPO", "grpo")
    takes_episodes = True

    def method(self, toolkit: Toolkit) -> Method:
        threshold = None if self.rewards.has_verifier else self.args.solved_threshold
        measures = [partial(solve_rates, turns=1), partial(solved_within, turns=1)]
        return Method(signal=partial(as_in_trl, threshold=threshold), measures=measures)


def as_in_trl(trees: Sequence[Group], threshold: float | None) -> Values:
    """TRL's signal: an attempt is unscorable only if every reward is `None`.

    Where no function is the verifier, an attempt is solved if all its rewards reach `threshold`.
    """
    signals = {}
    for attempt in attempts_of(trees):
        rewards = [reward for reward in attempt.grade.rewards if reward is not None]
        if threshold is not None:
            attempt.grade.solved = bool(rewards) and min(rewards) >= threshold
        signals[attempt] = (attempt.reward or 0.0) if rewards else None
    return signals
