"""Unbiased pass@k, and bootstrap intervals over tasks. Pure."""

import math
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 10_000


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """`1 - C(n - c, k) / C(n, k)`: the chance that `k` of the samples hold a correct one (arXiv 2107.03374)."""
    return 1.0 - math.comb(samples - correct, k) / math.comb(samples, k)


def mean_with_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean of one value per task, and its percentile bootstrap interval. The resamples are always the same."""
    distinct, counts = np.unique(np.asarray(values, dtype=np.float64), return_counts=True)
    rng, shares = np.random.default_rng(0), counts / len(values)
    means = [rng.multinomial(len(values), shares, 100) @ distinct / len(values) for _ in range(_RESAMPLES // 100)]
    low, high = np.quantile(means, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(np.mean(values)), float(low), float(high)
