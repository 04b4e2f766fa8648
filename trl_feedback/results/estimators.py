"""Unbiased pass@k, and intervals for a mean over tasks. Pure."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2
_BATCHES, _BATCH = 100, 100  # of resamples, which are always the same


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """`1 - C(n - c, k) / C(n, k)`: the chance that `k` of the samples hold a correct one (arXiv 2107.03374)."""
    return 1.0 - math.comb(samples - correct, k) / math.comb(samples, k)


def bounded_interval(values: Sequence[float], least: float, most: float) -> tuple[float, float]:
    """The interval for the mean of values between `least` and `most`. It is Clopper and Pearson's if all are at either.

    Each end is a quantile of the mean under flat Dirichlet weights, with one more value at that end of the range. So
    the interval has width even where all values are equal.
    """
    return _lower_end(values, least), -_lower_end([-value for value in values], -most)


def _lower_end(values: Sequence[float], least: float) -> float:
    distinct, counts = np.unique(np.asarray([least, *values], dtype=np.float64), return_counts=True)
    if len(distinct) == 1:
        return least
    if len(distinct) == 2:  # the weight of the greater has a beta distribution
        return float(least + (distinct[1] - least) * betaincinv(counts[1], counts[0], _TAIL))
    rng = np.random.default_rng(0)
    return float(np.quantile([rng.dirichlet(counts, _BATCH) @ distinct for _ in range(_BATCHES)], _TAIL))


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    """The percentile bootstrap interval for the mean of unbounded values. If all are equal, there is none."""
    distinct, counts = np.unique(np.asarray(values, dtype=np.float64), return_counts=True)
    if len(distinct) == 1:
        return None, None
    rng, shares = np.random.default_rng(0), counts / len(values)
    means = [rng.multinomial(len(values), shares, _BATCH) @ distinct / len(values) for _ in range(_BATCHES)]
    low, high = np.quantile(means, [_TAIL, 1 - _TAIL])
    return float(low), float(high)


def ratio_interval(counts: Sequence[float], totals: Sequence[float], least: float = 0.0) -> tuple[float, float]:
    """The interval for `sum(counts) / sum(totals)`, a share of attempts, from each task's two numbers.

    Attempts at one task are alike, so the tasks are weighted as in `bounded_interval`, with one more of average size
    at each end of the range. With `least=-1`, the counts may be differences.
    """
    pairs = np.array([pair for pair in zip(counts, totals, strict=True) if pair[1]], dtype=np.float64)
    if not len(pairs):
        return least, 1.0
    weights, size = np.random.default_rng(0).dirichlet(np.ones(len(pairs) + 1), _BATCHES * _BATCH), pairs[:, 1].mean()

    def end(extreme: float, quantile: float) -> float:
        above, below = (weights @ np.vstack([pairs, [extreme * size, size]])).T
        return float(np.quantile(above / below, quantile))

    return end(least, _TAIL), end(1.0, 1 - _TAIL)
