"""A noisy verifier made from a clean one, for experiments."""

import os
import random
from collections import Counter

from ..records import Record
from ..rewards.calling import RewardFunction, checked, name_of
from ..rollouts.awaiting import resolve
from ..rollouts.verdict import Verdict
from .rates import Rates


class FlippedVerifier:
    """Flips a verifier's verdicts at random, and keeps its feedback. An attempt passes it if its reward reaches 1.

    Each flip depends only on `seed`, the step and the attempt, so neither a resume nor the way that a batch is split
    changes it. Dataset columns named like the two rates override them per task.
    """

    def __init__(
        self, verifier: RewardFunction, false_positive_rate: float, false_negative_rate: float, *, seed: int = 0
    ) -> None:
        self.__name__ = f"flipped_{name_of(verifier)}"
        self._verifier, self._seed = verifier, seed
        self._rates = Rates(false_positive_rate, false_negative_rate).checked()
        self._rows_seen = 0

    def __call__(self, **kwargs: object) -> list[float | None]:
        columns: Record = kwargs
        seeds = self._seeds(columns)
        clean = checked(name_of(self._verifier), resolve(self._verifier(**kwargs)), len(seeds))
        flipped: list[float | None] = []
        for row, reward in enumerate(clean):
            if reward is None:
                flipped.append(None)
                continue
            passes = reward >= 1
            name = "false_negative_rate" if passes else "false_positive_rate"
            own = columns[name][row] if name in columns else None
            rate = self._rates[passes] if own is None else own
            is_flipped = random.Random(seeds[row]).random() < rate
            noisy = float(passes != is_flipped)
            flipped.append(Verdict(noisy, reward.feedback) if isinstance(reward, Verdict) else noisy)
        return flipped

    def _seeds(self, columns: Record) -> list[str]:
        """A seed for each attempt. Equal attempts must flip independently, as the correction assumes."""
        completions, state = columns["completions"], columns.get("trainer_state")
        if state is None:
            first, self._rows_seen = self._rows_seen, self._rows_seen + len(completions)
            return [f"{self._seed} {row}" for row in range(first, self._rows_seen)]
        texts = list(map(ascii, zip(columns.get("prompts") or completions, completions, strict=True)))
        places = getattr(completions, "places", None)
        if not places:  # stock TRL gives none
            places, repeats = [], Counter[str]()
            for text in texts:
                places.append(f"{os.environ.get('RANK', 0)} {repeats[text]}")
                repeats[text] += 1
        return [f"{self._seed} {state.global_step} {place} {text}" for place, text in zip(places, texts, strict=True)]
