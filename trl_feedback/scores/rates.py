"""A verifier's error rates, and the reward that undoes them. Pure."""

from typing import NamedTuple

from ..rollouts.advantages import Array


class Rates(NamedTuple):
    false_positive: float
    false_negative: float

    @property
    def signal(self) -> float:
        """`J = 1 - fp - fn`: how much more often a right answer passes than a wrong one."""
        return 1.0 - self.false_positive - self.false_negative

    def checked(self) -> "Rates":
        if not (self.false_positive >= 0 and self.false_negative >= 0 and self.signal > 1e-9):
            raise ValueError(
                f"false_positive_rate={self.false_positive} and false_negative_rate={self.false_negative} must be at "
                "least 0 and sum to less than 1. A verifier whose rates sum to 1 or more carries no usable signal."
            )
        return self


def debias(verdicts: Array, rates: Rates) -> Array:
    """`r^ = (r - fp) / J`, whose expectation is the true reward."""
    return (verdicts - rates.false_positive) / rates.signal
