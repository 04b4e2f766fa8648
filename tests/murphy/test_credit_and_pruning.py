import itertools
from statistics import pvariance

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trl_feedback.murphy import pruning
from trl_feedback.rollouts import credit
from trl_feedback.rollouts.tree import Attempt, Grade, Group, Sample, attempts_of

seeded = settings(derandomize=True, deadline=None, max_examples=200)
IDS = np.zeros(1, np.int32)


def tree(nodes, parent=None):
    """A node is a reward, or (reward, [children])."""
    group = Group({}, "", IDS, parent)
    for node in nodes:
        reward, children = node if isinstance(node, tuple) else (node, None)
        attempt = Attempt(group, Sample(IDS, ""), Grade((reward,), solved=reward == 1))
        attempt.retry = tree(children, attempt) if children else None
        group.attempts.append(attempt)
    return group


def nodes(turns):
    leaf = st.sampled_from([0.0, 0.25, 0.5, 1.0, None])
    node = leaf if turns == 1 else leaf | st.tuples(st.sampled_from([0.0, 0.25, 0.5]), nodes(turns - 1))
    return st.lists(node, min_size=1, max_size=4)


def in_order(root, credits):
    return [credits.get(attempt) for attempt in attempts_of([root])]


def survivors(root):
    return [attempt.reward for attempt in attempts_of([root]) if attempt.objective]


# Walk order: the three roots, the first's children, that group's grandchildren, the second's children.
EXAMPLE = [(0.2, [(0.0, [1.0, 0.5]), 0.4, None]), (0.6, [0.1, 0.3]), 1.0]


def test_mars_by_hand():
    root = tree(EXAMPLE)
    assert in_order(root, credit.mars(root)) == [1.0, 0.6, 1.0, 1.0, 0.4, None, 1.0, 0.5, 0.1, 0.3]


def test_mers_by_hand():
    root = tree(EXAMPLE)
    # Turn 2: 0 + 0.9 * 0.75 / 2 = 0.3375. Turn 1: 0.2 + 0.9 * (0.3375 + 0.4) / 2 / 3, and 0.6 + 0.9 * 0.2 / 3.
    assert in_order(root, credit.mers(root, 3, 0.9, 1.0))[:4] == pytest.approx([0.310625, 0.66, 1.0, 0.3375])
    # (0.2 + 0.9 * 0.36875) / 3, and (0.6 + 0.9 * 0.2) / 3.
    whole_sum = credit.mers(root, 3, 0.9, 1.0, "sum")
    assert in_order(root, whole_sum)[:4] == pytest.approx([0.531875 / 3, 0.26, 1.0, 0.3375])


def test_mers_never_ranks_failing_above_solving():
    root = tree([(0.9, [1.0, 1.0]), 1.0])
    assert in_order(root, credit.mers(root, 2, 0.9, 1.0))[:2] == [1.0, 1.0]


def test_trajectory_by_hand():
    root = tree([(0.5, [(0.75, [0.25])]), (0.0, [1.0]), (0.5, [None]), None])
    assert in_order(root, credit.trajectory(root)) == [0.25, 1.0, 0.5, None, 0.25, 0.25, 1.0, None]


@seeded
@given(nodes(3))
def test_mars_is_the_best_reward_in_the_subtree(spec):
    root = tree(spec)
    for attempt, value in credit.mars(root).items():
        below = attempts_of([attempt.retry]) if attempt.retry else []
        assert value == max(a.reward for a in [attempt, *below] if a.reward is not None)


@seeded
@given(nodes(3), st.floats(0, 1))
def test_mers_lies_between_the_reward_and_the_cap_and_is_the_reward_without_discount(spec, gamma):
    root = tree(spec)
    assert all(attempt.reward <= value <= 1 for attempt, value in credit.mers(root, 3, gamma, 1.0).items())
    assert all(attempt.reward == value for attempt, value in credit.mers(root, 3, 0.0, 1.0).items())


def test_intra_by_hand_takes_subtrees_along_and_comes_before_the_backup():
    root = tree([(0.0, [0.1, 0.2, 0.9]), (0.5, [1.0, 0.0]), 0.8, None])
    pruning.prune_attempts(root, 2)
    assert survivors(root) == [0.0, 0.8, 0.1, 0.9]
    assert sorted(credit.mars(root).values()) == [0.1, 0.8, 0.9, 0.9]


def test_inter_by_hand_makes_a_leaf_of_a_pruned_groups_parent():
    root = tree([(0.1, [1.0, (0.5, [1.0, 0.0])]), (0.2, [(0.0, [0.3, 0.4]), 0.75]), (0.3, [0.75, 0.0])])
    pruning.prune_groups(root, 1)
    assert survivors(root) == [0.1, 0.2, 0.3, 0.0, 0.75, 0.3, 0.4]  # of two equal groups, the earlier stays
    assert in_order(root, credit.mars(root))[:3] == [0.1, 0.75, 0.3]


@seeded
@given(st.lists(st.floats(0, 1, width=16), min_size=2, max_size=8), st.integers(2, 8))
def test_the_scan_finds_the_subset_of_greatest_variance(rewards, budget):
    chosen = pruning.most_varied(rewards, budget)
    assert len(set(chosen)) == min(budget, len(rewards))
    best = max(map(pvariance, itertools.combinations(rewards, len(chosen))))
    assert pvariance([rewards[index] for index in chosen]) == best


@seeded
@given(nodes(3), st.integers(2, 3), st.sampled_from([pruning.prune_attempts, pruning.prune_groups]))
def test_pruning_keeps_to_its_budget_and_leaves_no_orphan(spec, budget, prune):
    root = tree(spec)
    prune(root, budget)
    kept = [attempt for attempt in attempts_of([root]) if attempt.objective]
    assert all(ancestor.objective for attempt in kept for ancestor in attempt.lineage())
    if prune is pruning.prune_attempts:
        assert all(sum(attempt.group is group for attempt in kept) <= budget for group in root.walk())
    else:
        assert all(len({a.group for a in kept if a.group.turn == turn}) <= budget for turn in (2, 3))
        assert all(attempt.objective for attempt in root.attempts)
