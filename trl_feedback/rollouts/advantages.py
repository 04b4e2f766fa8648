"""GRPO's advantages over groups of any size."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]

EPSILON = 1e-4  # what TRL adds to a deviation before it divides


def centre(values: Array) -> Array:
    """Subtract the mean of the values that are not NaN. Equal values give exactly 0, and NaN stays NaN."""
    known = values[~np.isnan(values)]
    if known.size == 0:
        return values
    return values - (known[0] if known.min() == known.max() else known.mean())


def deviation(values: Array) -> float:
    """The sample deviation of the values that are not NaN, or 0 for fewer than two."""
    known = centre(values[~np.isnan(values)])
    return float(np.sqrt(np.square(known).sum() / (known.size - 1))) if known.size > 1 else 0.0


def weighted_total(signals: Array, weights: Array) -> Array:
    """Sum (attempts, signals) to (attempts,). A missing first signal gives NaN; any other counts as 0."""
    return np.where(np.isnan(signals[:, 0]), np.nan, np.nansum(signals * weights, axis=1))


def group_advantages(
    groups: Sequence[Array],
    weights: Array,
    scale: str = "group",
    aggregation: str = "sum_then_normalize",
    shaping_only: bool = False,
) -> list[Array]:
    """Compute `A = (R - mean(R)) / (std(R) + 1e-4)` in each group (DeepSeekMath, arXiv 2402.03300).

    Args:
        groups: One (attempts, signals) array per group. Column 0 is the method's credit and the others are shaping
            rewards. An attempt whose credit is NaN enters no statistic and gets 0.
        weights: (signals,), as TRL's `reward_weights`.
        scale: Where the deviation comes from, as TRL's `scale_rewards`.
        aggregation: As TRL's `multi_objective_aggregation`.
        shaping_only: Whether to leave the credit out of the numerator. The deviation is still that of the total.

    Returns:
        One (attempts,) array per group.
    """
    if not groups:
        return []
    if aggregation == "normalize_then_sum":
        groups, scale = [_standardise(signals) for signals in groups], "batch"
    totals = [weighted_total(signals, weights) for signals in groups]
    batch_deviation = deviation(np.concatenate(totals))
    advantages = []
    counted = np.concatenate([[0.0], weights[1:]]) if shaping_only else weights
    for signals, total in zip(groups, totals, strict=True):
        spread = batch_deviation if scale == "batch" else deviation(total)
        centred = centre(weighted_total(signals, counted))
        advantages.append(np.nan_to_num(centred / (1.0 if scale == "none" else spread + EPSILON)))
    return advantages


def _standardise(signals: Array) -> Array:
    scorable = np.where(np.isnan(signals[:, :1]), np.nan, signals)
    return np.stack([centre(column) / (deviation(column) + EPSILON) for column in scorable.T], axis=1)
