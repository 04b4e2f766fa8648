"""A noisy verifier made from a clean one, for experiments."""

import os
import random

from ..rewards.calling import RewardFunction, checked, name_of
from ..rollouts.verdict import Verdict
from ..support.awaiting import resolve
from ..support.records import Column
from .correction import Rates


class FlippedVerifier:
    """Flips a verifier's verdicts at random, and keeps its feedback. An attempt passes it if its reward reaches 1.

    The flips depend on `seed`, the step, the rank and the batch, so a resumed run repeats them. Dataset columns named
    like the two rates override them per task.
    """

    def __init__(
        self, verifier: RewardFunction, false_positive_rate: float, false_negative_rate: float, *, seed: int = 0
    ) -> None:
        self.__name__ = f"flipped_{name_of(verifier)}"
        self._verifier, self._seed = verifier, seed
        self._rates = Rates(false_positive_rate, false_negative_rate).checked()
        self._calls = 0

    def __call__(self, **kwargs: Column) -> list[float | None]:
        state, self._calls = kwargs.get("trainer_state"), self._calls + 1
        moment = self._calls if state is None else (state.global_step, kwargs.get("prompts"), kwargs.get("completions"))
        rng = random.Random(ascii((self._seed, os.environ.get("RANK", "0"), moment)))
        clean = checked(name_of(self._verifier), resolve(self._verifier(**kwargs)), len(kwargs["completions"]))
        flipped: list[float | None] = []
        for row, reward in enumerate(clean):
            if reward is None:
                flipped.append(None)
                continue
            passes = reward >= 1
            name = "false_negative_rate" if passes else "false_positive_rate"
            own = kwargs[name][row] if name in kwargs else None
            noisy = float(passes != (rng.random() < (self._rates[passes] if own is None else own)))
            flipped.append(Verdict(noisy, reward.feedback) if isinstance(reward, Verdict) else noisy)
        return flipped
