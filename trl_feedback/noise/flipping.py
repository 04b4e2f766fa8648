"""A noisy verifier made from a clean one, for experiments."""

import os
import random
from collections.abc import Callable

from ..rewards.calling import Output, checked, name_of
from ..support.records import Column
from .correction import Rates


class FlippedVerifier:
    """Flips a synchronous verifier's verdicts at random. An attempt passes the clean one if its reward reaches 1.

    The flips depend on `seed`, the step, the rank and the batch, so a resumed run repeats them. Dataset columns named
    like the two rates override them per task.
    """

    def __init__(
        self, verifier: Callable[..., Output], false_positive_rate: float, false_negative_rate: float, *, seed: int = 0
    ) -> None:
        self.__name__ = f"flipped_{name_of(verifier)}"
        self._verifier, self._seed = verifier, seed
        self._rates = Rates(false_positive_rate, false_negative_rate).checked()
        self._calls = 0

    def __call__(self, **kwargs: Column) -> list[float | None]:
        state, self._calls = kwargs.get("trainer_state"), self._calls + 1
        moment = self._calls if state is None else (state.global_step, kwargs.get("prompts"), kwargs.get("completions"))
        rng = random.Random(ascii((self._seed, os.environ.get("RANK", "0"), moment)))
        flipped: list[float | None] = []
        for row, reward in enumerate(
            checked(name_of(self._verifier), self._verifier(**kwargs), len(kwargs["completions"]))
        ):
            if reward is None:
                flipped.append(None)
                continue
            name, rate = (
                ("false_negative_rate", self._rates[1]) if reward >= 1 else ("false_positive_rate", self._rates[0])
            )
            own = kwargs[name][row] if name in kwargs else None
            flipped.append(float((reward >= 1) != (rng.random() < (rate if own is None else own))))
        return flipped
