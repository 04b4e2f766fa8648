"""The expander that asks for feedback on a group in which every attempt failed, and samples the group again."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..retry.failures import NO_ROOM
from ..retry.measures import context_metrics, count_not_retried
from ..rewards.leaks import gives_away
from ..rollouts.tree import Attempt, Group, question_of
from . import routing
from .context import SlotContexts
from .feedback import Replies


@dataclass(frozen=True)
class RescueGroups:
    ask: Callable[[Sequence[Group]], Replies]
    contexts: SlotContexts
    max_turns: int
    answer_column: str
    counts: Counter[str] = field(default_factory=Counter)  # the requests, and what the provider logs

    def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        groups = dict.fromkeys(attempt.group for attempt in attempts)
        failed = [group for group in groups if group.turn < self.max_turns and routing.state(group) == routing.FAILED]
        if not failed:
            return []
        replies = self.ask(failed)
        self.counts.update(replies.metrics, **{"feedback/requested": len(failed)})
        return list(filter(None, map(self._regeneration, failed, replies.texts)))

    def _regeneration(self, group: Group, feedback: str | None) -> Group | None:
        """It hangs under the group's first failure, which also records why there is none."""
        parent = next(attempt for attempt in group.attempts if attempt.failed)
        if feedback is None:
            parent.not_retried = "missing"
        elif gives_away(feedback, group.task.get(self.answer_column), question_of(group.task["prompt"])):
            parent.not_retried = "leaked"
        elif (built := self.contexts.after(parent, feedback)) is None:
            parent.not_retried = NO_ROOM
        else:
            regeneration, shown = built
            for attempt in group.attempts:
                attempt.grade.feedback = shown
            return regeneration
        return None

    def metrics(self, trees: Sequence[Group]) -> dict[str, float]:
        logged = {"feedback/requested": 0.0} | {name: float(count) for name, count in self.counts.items()}
        dropped = {f"feedback/{reason}": count_not_retried(trees, reason) for reason in ("missing", "leaked")}
        return logged | dropped | context_metrics(trees)
