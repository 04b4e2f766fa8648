"""The expander that asks for feedback on a group in which every attempt failed, and samples the group again."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..retry.critic import Critic, Failures, fault_in
from ..retry.failures import NO_ROOM
from ..rewards.leaks import withhold_gold
from ..rollouts.loop import Scope
from ..rollouts.tree import Attempt, Group
from . import routing
from .context import SlotContexts


@dataclass(frozen=True)
class RescueGroups:
    """Samples a failed group again, with one piece of feedback on all of it."""

    critic: Critic
    contexts: SlotContexts
    max_turns: int
    answer_column: str
    waits_for: Scope = "group"

    async def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        groups = dict.fromkeys(attempt.group for attempt in attempts)
        failed = [group for group in groups if group.turn < self.max_turns and routing.state(group) == routing.FAILED]
        for group in failed:
            withhold_gold(group.attempts, self.answer_column)
        cases = [[attempt for attempt in group.attempts if attempt.failed] for group in failed]
        return list(filter(None, map(self._regeneration, cases, await self.critic.ask(cases))))

    def _regeneration(self, failures: Failures, feedback: str | None) -> Group | None:
        """The new group. It hangs under the old one's first failure, which also records why there is none."""
        parent = failures[0]
        if fault := fault_in(feedback, parent, self.answer_column):
            parent.not_retried = fault
            return None
        if (built := self.contexts.after(parent, feedback or "")) is None:
            parent.not_retried = NO_ROOM
            return None
        regeneration, shown = built
        for attempt in parent.group.attempts:
            attempt.grade.feedback = shown
        return regeneration
