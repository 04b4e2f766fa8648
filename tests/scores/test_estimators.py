import itertools

import numpy as np
import pytest
from scipy import stats

from trl_feedback.scores.estimators import mean_with_interval, pass_at_k


@pytest.mark.parametrize(("correct", "k"), list(itertools.product(range(7), (1, 2, 6))))
def test_pass_at_k_is_the_share_of_subsets_with_a_correct_sample(correct, k):
    subsets = list(itertools.combinations([True] * correct + [False] * (6 - correct), k))
    assert pass_at_k(6, correct, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_the_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).integers(0, 5, 150) / 4
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert mean_with_interval(values) == pytest.approx((values.mean(), *expected), abs=0.004)
