"""Exact enumeration over a group of 8, with the product's own functions."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom

from trl_feedback.noise import correction
from trl_feedback.noise.rates import Rates, debias

G, ONE = 8, np.ones(1)


def group(passes, rates):
    return debias(np.array([1.0] * passes + [0.0] * (G - passes)), rates)[:, None]


@pytest.mark.parametrize("rates", [Rates(0, 0), Rates(0.2, 0.3), Rates(0.53, 0.05)])
@pytest.mark.parametrize("p", [0.0, 0.1, 0.5, 0.93])
def test_the_reward_and_the_variance_are_unbiased(p, rates):
    chances = binom.pmf(range(G + 1), G, p * (1 - rates[1]) + (1 - p) * rates[0])
    assert chances @ [group(k, rates).mean() for k in range(G + 1)] == pytest.approx(p, abs=1e-12)
    variances = [correction.clean_variance(group(k, rates), ONE, [rates]) for k in range(G + 1)]
    assert chances @ variances == pytest.approx(p * (1 - p), abs=1e-12)


def settles_at(true, assumed):
    """A policy with two outcomes rests where a right answer's extra advantage balances the KL term."""

    def advantage(others, passed):
        return correction.advantages(group(others + passed, assumed), ONE, [assumed], True, None)[0][
            0 if passed else -1
        ]

    leads, p = [advantage(others, 1) - advantage(others, 0) for others in range(G)], 0.5
    for _ in range(500):
        lead = true.signal * binom.pmf(range(G), G - 1, p * (1 - true[1]) + (1 - p) * true[0]) @ leads
        p += 0.2 * (expit(logit(0.2) + lead / 0.5) - p)
    return p


def test_the_three_fixed_points():
    clean, noisy = Rates(0, 0), Rates(0.2, 0.3)
    points = [settles_at(clean, clean), settles_at(noisy, clean), settles_at(noisy, noisy)]
    assert points == pytest.approx([0.966, 0.586, 0.915], abs=1e-3)


def test_by_hand():
    rates = Rates(0.2, 0.3)  # r^ is 1.6 or -0.4
    signals = debias(np.array([1.0, 0.0, np.nan, 1.0, 0.0]), rates)[:, None]
    assert correction.advantages(signals, ONE, [rates], False, None)[0] == pytest.approx([1, -1, 0, 1, -1])
    values, floored = correction.advantages(signals, ONE, [rates], True, None)  # Z = 0.6 * 0.4 + (4 / 3) / 4
    assert values[0] == pytest.approx(1 / ((0.24 + 1 / 3) ** 0.5 + 1e-4)) and not floored
    values, floored = correction.advantages(group(1, rates), ONE, [rates], True, None)  # Z = -0.15 * 1.15 + 0.5 / 8 < 0
    assert values[0] == pytest.approx(1.75 / (0.125**0.5 + 1e-4)) and floored
    assert not correction.advantages(group(8, rates), ONE, [rates], True, None)[0].any()
