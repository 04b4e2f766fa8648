"""The expander that asks for feedback on a group in which every attempt failed, and samples the group again."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..retry.critic import Critic, fault_in
from ..retry.failures import NO_ROOM
from ..retry.streaming import Case, Scope
from ..rewards.leaks import withhold_gold
from ..rollouts.tree import Attempt, Group
from . import routing
from .context import SlotContexts


@dataclass(frozen=True)
class RescueGroups:
    critic: Critic
    contexts: SlotContexts
    max_turns: int
    answer_column: str
    waits_for: Scope = "group"

    def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        cases = self.cases(attempts)
        return list(filter(None, map(self.retry, cases, self.critic.ask(cases)))) if cases else []

    def cases(self, attempts: Sequence[Attempt]) -> list[Case]:
        groups = dict.fromkeys(attempt.group for attempt in attempts)
        failed = [group for group in groups if group.turn < self.max_turns and routing.state(group) == routing.FAILED]
        for group in failed:
            withhold_gold(group.attempts, self.answer_column)
        return [[attempt for attempt in group.attempts if attempt.failed] for group in failed]

    def retry(self, case: Case, advice: str | None) -> Group | None:
        """It hangs under the group's first failure, which also records why there is none."""
        parent = case[0]
        if fault := fault_in(advice, parent, self.answer_column):
            parent.not_retried = fault
            return None
        if (built := self.contexts.after(parent, advice or "")) is None:
            parent.not_retried = NO_ROOM
            return None
        regeneration, shown = built
        for attempt in parent.group.attempts:
            attempt.grade.feedback = shown
        return regeneration
