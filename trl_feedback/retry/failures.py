"""The expander that retries each failure on its own feedback."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..rollouts.tree import Attempt, Group
from ..support.peers import ALONE, Peers
from .budget import most_distinct
from .contexts import Context, Contexts

NO_ROOM = "no_room"


@dataclass(frozen=True)
class RetryFailures:
    """Shows each failed attempt its feedback, and samples it again.

    Args:
        contexts: Builds what a retry sees.
        max_turns: Attempts in the longest chain.
        retries: Attempts sampled from each failure. If `None`, as many as the first turn has.
        budget: Most failures that are retried in each tree and turn. If `None`, all.
        peers: The processes that share the work of building contexts.
    """

    contexts: Contexts
    max_turns: int
    retries: int | None = None
    budget: int | None = None
    peers: Peers = ALONE

    def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        failures = self._due(attempts)
        if not failures:
            return []
        groups = []
        for failure, context in zip(failures, self.peers.map(self._contexts_after, failures), strict=True):
            if context is None:
                failure.not_retried = NO_ROOM
                continue
            group = Group.retrying(failure, context.prompt, context.ids, self.retries or failure.group.root.size)
            group.shortened = context.shortened
            groups.append(group)
        return groups

    def _due(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        failures = [attempt for attempt in attempts if attempt.failed and attempt.group.turn < self.max_turns]
        if self.budget is None:
            return failures
        by_tree = defaultdict(list)
        for failure in failures:
            by_tree[failure.group.root].append(failure)
        return [failure for of_tree in by_tree.values() for failure in most_distinct(of_tree, self.budget)]

    def _contexts_after(self, failures: Sequence[Attempt]) -> list[Context | None]:
        return [self.contexts.after(failure) for failure in failures]
