import itertools

import numpy as np
import pytest
from scipy import stats

from trl_feedback.results.estimators import bootstrap_interval, bounded_interval, pass_at_k


@pytest.mark.parametrize(("correct", "k"), list(itertools.product(range(7), (1, 2, 6))))
def test_pass_at_k_is_the_share_of_subsets_with_a_correct_sample(correct, k):
    subsets = list(itertools.combinations([True] * correct + [False] * (6 - correct), k))
    assert pass_at_k(6, correct, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_unbounded_values_get_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).integers(0, 5, 150) / 4
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    assert bootstrap_interval(values) == pytest.approx(expected, abs=0.004)
    assert bootstrap_interval([3, 3]) == (None, None)


@pytest.mark.parametrize(("right", "tasks"), [(4, 4), (0, 4), (1, 1), (3, 10), (120, 164)])
def test_right_and_wrong_tasks_get_the_exact_binomial_interval(right, tasks):
    expected = stats.binomtest(right, tasks).proportion_ci()
    assert bounded_interval([1] * right + [0] * (tasks - right), 0, 1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "chances", "least"), [([0, 0.5, 1], [0.05, 0.1, 0.85], 0), ([-1, 0, 1], [0.02, 0.88, 0.1], -1)]
)
def test_the_interval_of_shares_and_of_differences_holds_its_coverage_on_few_tasks(values, chances, least):
    tasks, mean, coverage = 8, np.dot(values, chances), 0
    for counts in itertools.product(range(tasks + 1), repeat=3):
        if sum(counts) == tasks:
            low, high = bounded_interval(np.repeat(values, counts).tolist(), least, 1)
            coverage += stats.multinomial.pmf(counts, tasks, chances) * (low <= mean <= high)
            assert least <= low < high <= 1
    assert coverage >= 0.95
