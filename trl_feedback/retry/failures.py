"""The expander that retries each failure on its own feedback."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..rewards.leaks import DEFAULT_COLUMN, withhold_gold
from ..rollouts.tree import Attempt, Group
from ..support.peers import ALONE, Peers
from .budget import most_distinct
from .contexts import Context, Contexts
from .critic import Critic, fault_in
from .streaming import Case, Scope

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
        critic: Is asked about each failure that is to be retried.
        answer_column: Holds the gold answer, which is withheld from all feedback.
    """

    contexts: Contexts
    max_turns: int
    retries: int | None = None
    budget: int | None = None
    peers: Peers = ALONE
    critic: Critic | None = None
    answer_column: str = DEFAULT_COLUMN

    @property
    def waits_for(self) -> Scope:
        return "attempt" if self.budget is None else "turn"

    def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        cases = self.cases(attempts)
        if not cases:
            return []
        if self.critic:
            for case, advice in zip(cases, self.critic.ask(cases), strict=True):
                self._hear(case, advice)
        failures = [failure for (failure,) in cases]
        return list(filter(None, map(self._retry, failures, self.peers.map(self._contexts_after, failures))))

    def cases(self, attempts: Sequence[Attempt]) -> list[Case]:
        failures = [attempt for attempt in attempts if attempt.failed and attempt.group.turn < self.max_turns]
        withhold_gold(failures, self.answer_column)
        if self.budget is not None:
            by_tree = defaultdict(list)
            for failure in failures:
                by_tree[failure.group.root].append(failure)
            failures = [failure for of_tree in by_tree.values() for failure in most_distinct(of_tree, self.budget)]
        return [[failure] for failure in failures]

    def retry(self, case: Case, advice: str | None) -> Group | None:
        self._hear(case, advice)
        return self._retry(case[0], self.contexts.after(case[0]))

    def _hear(self, case: Case, advice: str | None) -> None:
        """The advice follows the verifier's feedback. Without any that can be shown, the retry has that alone."""
        if not self.critic:
            return
        (failure,) = case
        failure.unadvised = fault_in(advice, failure, self.answer_column)
        if advice and not failure.unadvised:
            failure.critique = advice

    def _retry(self, failure: Attempt, context: Context | None) -> Group | None:
        if context is None:
            failure.not_retried = NO_ROOM
            return None
        group = Group.retrying(failure, context.prompt, context.ids, self.retries or failure.group.root.size)
        group.shortened = context.shortened
        return group

    def _contexts_after(self, failures: Sequence[Attempt]) -> list[Context | None]:
        return [self.contexts.after(failure) for failure in failures]
