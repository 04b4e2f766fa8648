"""The corrected advantages. Pure."""

from collections.abc import Sequence

import numpy as np

from ..rollouts.advantages import EPSILON, Array, centre, deviation, weighted_total
from .rates import Rates


def noise_variance(debiased: Array, rates: Sequence[Rates]) -> float:
    """What the flips add to the variance of `r^`. That is linear in the true rewards, so `r^` may stand in."""
    fp, fn = np.array(rates).T
    signal = np.array([own.signal for own in rates])
    return float(np.nanmean((debiased * fn * (1 - fn) + (1 - debiased) * fp * (1 - fp)) / signal**2))


def clean_variance(signals: Array, weights: Array, rates: Sequence[Rates]) -> float:
    """`Z = s2 - noise`, from (attempts, signals) with `r^` in column 0. Without shaping, `E[Z] = p(1 - p)`."""
    noise = weights[0] ** 2 * noise_variance(signals[:, 0], rates)
    return float(deviation(weighted_total(signals, weights)) ** 2 - noise)


def advantages(
    signals: Array,
    weights: Array,
    rates: Sequence[Rates],
    scaled: bool,
    floor: float | None,
    credit: Array | None = None,
) -> tuple[Array, bool]:
    """One group's advantages, of shape (attempts,), and whether its variance was below the floor.

    Dr.GRPO's form is `r^ - m`. GRPO's divides that by `sqrt(max(Z, floor)) + 1e-4`, the last term being TRL's.

    Args:
        signals: (attempts, signals): `r^`, which is NaN for an unscorable attempt, then any shaping rewards.
        rates: Each attempt's, or one for all. They differ where the lone retries of several tasks are compared.
        floor: If `None`, one over the number of scorable attempts, or none at all when both rates are 0.
        credit: Like `signals`, with what retries pass back. It is centred in their place, and scaled as they are.
    """
    centred = np.nan_to_num(centre(weighted_total(signals if credit is None else credit, weights)))
    if not scaled or not centred.any():
        return centred, False
    if floor is None:
        floor = 1 / np.count_nonzero(~np.isnan(signals[:, 0])) if np.any(rates) else 0.0
    variance, least = clean_variance(signals, weights, rates), floor * weights[0] ** 2
    return centred / (np.sqrt(max(variance, least)) + EPSILON), bool(variance < least)
