import pytest

from trl_feedback.rollouts.ranks import Ranks, split_evenly


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("size", [0, 1, 5, 16])
def test_parts_are_consecutive_and_even(size, count):
    items = list(range(size))
    shares = [Ranks(index, count).share(items) for index in range(count)]
    for parts in (shares, split_evenly(items, count)):
        assert [item for part in parts for item in part] == items
        assert max(map(len, parts)) == Ranks(0, count).largest_share(items) <= min(map(len, parts)) + 1
