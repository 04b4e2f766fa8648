"""The expander that retries each failure on its own feedback."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..rewards.leaks import DEFAULT_COLUMN, withhold_gold
from ..rollouts.loop import Scope
from ..rollouts.ranks import ALONE, Ranks
from ..rollouts.scheduling import in_lockstep, on_caller
from ..rollouts.tree import Attempt, Group
from .budget import most_distinct
from .contexts import Context, Contexts
from .critic import Critic, fault_in

NO_ROOM = "no_room"


@dataclass(frozen=True)
class RetryFailures:
    """Shows each failed attempt its feedback, and samples it again.

    Args:
        contexts: Builds what a retry sees.
        max_turns: Attempts in the longest chain.
        retries: Attempts sampled from each failure. If `None`, as many as the first turn has.
        budget: Most failures that are retried in each tree and turn. If `None`, all.
        peers: The ranks, which in lockstep share the work of building contexts.
        critic: Is asked about each failure that is to be retried.
        answer_column: Holds the gold answer, which is withheld from all feedback.
    """

    contexts: Contexts
    max_turns: int
    retries: int | None = None
    budget: int | None = None
    peers: Ranks = ALONE
    critic: Critic | None = None
    answer_column: str = DEFAULT_COLUMN

    @property
    def waits_for(self) -> Scope:
        return "attempt" if self.budget is None else "turn"

    async def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        failures = self._chosen(failures_to_retry(attempts, self.max_turns, self.answer_column))
        if not failures:
            return []
        if self.critic:
            critiques = await self.critic.ask([[failure] for failure in failures])
            for failure, critique in zip(failures, critiques, strict=True):
                failure.no_critique = fault_in(critique, failure, self.answer_column)
                if critique and not failure.no_critique:  # without one, the retry has the verifier's feedback alone
                    failure.critique = critique
        if in_lockstep():
            contexts = on_caller(lambda: self.peers.map(self._contexts_after, failures))
        else:
            contexts = self._contexts_after(failures)
        return list(filter(None, map(self._retry, failures, contexts)))

    def _chosen(self, failures: list[Attempt]) -> list[Attempt]:
        if self.budget is None:
            return failures
        by_tree = defaultdict(list)
        for failure in failures:
            by_tree[failure.group.root].append(failure)
        return [failure for of_tree in by_tree.values() for failure in most_distinct(of_tree, self.budget)]

    def _contexts_after(self, failures: Sequence[Attempt]) -> list[Context | None]:
        return [self.contexts.after(failure) for failure in failures]

    def _retry(self, failure: Attempt, context: Context | None) -> Group | None:
        if context is None:
            failure.not_retried = NO_ROOM
            return None
        group = Group.retrying(failure, context.prompt, context.ids, self.retries or failure.group.root.size)
        group.shortened = context.shortened
        return group


def failures_to_retry(attempts: Sequence[Attempt], max_turns: int, answer_column: str) -> list[Attempt]:
    """The failures that have a turn left, with the gold answer taken out of their feedback."""
    failures = [attempt for attempt in attempts if attempt.failed and attempt.group.turn < max_turns]
    withhold_gold(failures, answer_column)
    return failures
