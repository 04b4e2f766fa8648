import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from trl_feedback.packing.trie import Trie
from trl_feedback.rollouts.tree import Attempt, Grade, Group, Sample
from trl_feedback.trainer.update.planning import plan_micro_batches, sequence_of

seeded = settings(derandomize=True, deadline=None, max_examples=200)
tokens = st.lists(st.sampled_from([0, 1, 256]), min_size=1, max_size=7).map(lambda ids: np.array(ids, np.int32))
rows = st.builds(lambda prompt, ids: Attempt(Group({}, "", prompt), Sample(ids, ""), Grade((0.0,))), tokens, tokens)


def distinct_prefixes(attempts):
    return len({tuple(ids[:stop]) for ids in map(sequence_of, attempts) for stop in range(2, len(ids) + 1)})


@seeded
@given(st.lists(rows, min_size=1, max_size=12))
def test_a_trie_holds_each_prefix_once_and_each_node_sees_exactly_its_own(attempts):
    sequences = [sequence_of(attempt) for attempt in attempts]
    trie = Trie.of(sequences)
    assert len(trie.tokens) == distinct_prefixes(attempts)
    for sequence, path in zip(sequences, trie.paths, strict=True):
        assert trie.tokens[path].tolist() == sequence[:-1].tolist()
        assert trie.labels[path].tolist() == sequence[1:].tolist()
        for position, node in enumerate(path):
            assert trie.positions[node] == position
            assert trie.visible(node, node + 1).tolist() == path[: position + 1].tolist()


@seeded
@given(st.lists(rows, max_size=20), st.integers(2, 60), st.booleans(), st.integers(1, 4), st.integers(1, 3))
def test_every_row_is_planned_once_within_the_budget_and_ranks_run_equal_passes(attempts, budget, packed, ranks, least):
    plan = plan_micro_batches([[(attempt,) for attempt in attempts]], budget, packed, ranks, least)
    assert len(plan) == ranks and len({len(passes) for passes in plan}) == 1 and len(plan[0]) >= least
    passes = [[attempt for (attempt,) in planned.units] for mine in plan for planned in mine]
    assert sorted(id(attempt) for rows in passes for attempt in rows) == sorted(map(id, attempts))
    for rows in passes:
        if len(rows) > 1:
            width = max(len(a.group.prompt_ids) for a in rows) + max(len(a.sample.ids) for a in rows)
            assert (distinct_prefixes(rows) if packed else len(rows) * width) <= budget
