"""Decides which attempts are distilled, and what the teacher reads before each."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..rollouts.metrics import mean, solve_rates, solved_within
from ..rollouts.tree import Attempt, Group, Ids, attempts_of
from ..text.prompts import Prompts, extended
from ..text.reasoning import without_reasoning
from ..trainer.method import Comparison
from .config import SelfDistillationConfig

DISTILLED = "distillation"


@dataclass
class Lessons:
    """One batch's distilled attempts, each with the context that the teacher reads before it."""

    prompts: Prompts
    args: SelfDistillationConfig
    is_shaped: bool  # whether any reward but the verifier's has a weight
    contexts: dict[Attempt, Ids] = field(default_factory=dict)  # the teacher's
    _no_room: int = 0

    def select(self, tree: Group) -> None:
        """Choose a tree's attempts to distil.

        One about which the teacher knows nothing more is left to GRPO if routed, or else to shaping.
        """
        for attempt in tree.attempts:
            is_due = attempt.failed if self.args.routed else attempt.reward is not None
            context = self._context(attempt) if is_due else None
            if context is not None:
                attempt.objective, self.contexts[attempt] = DISTILLED, context
            elif not (self.args.routed or (self.is_shaped and is_due)):
                attempt.objective = None

    def advantages(self, trees: Sequence[Group], comparison: Comparison) -> dict[Attempt, float]:
        """The shaping rewards' part of GRPO's advantages, since the teacher takes the verifier's place."""
        groups = [tree.attempts for tree in trees]
        advantages = comparison.within(groups, shaping_only=True)
        if self.args.routed:
            advantages |= {a: value for a, value in comparison.within(groups).items() if a.objective == "grpo"}
        return advantages

    def metrics(self, trees: Sequence[Group]) -> dict[str, float]:
        share = mean(attempt in self.contexts for attempt in attempts_of(trees))
        own = {"distillation/share": share, "contexts/no_room": float(self._no_room)}
        return own | solve_rates(trees, 1) | solved_within(trees, 1)

    def _context(self, attempt: Attempt) -> Ids | None:
        """The teacher's context, if it has anything to add. To fit, the longer addition is cut first."""
        text = self.prompts.text
        whole = [text.defuse(_solution_for(attempt)), text.defuse(attempt.feedback)]
        whole[1] = text.shorten(whole[1], self.args.max_feedback_length)
        parts, keep = whole, max(map(text.length, whole))
        while any(parts):
            ids = self.prompts.render(extended(attempt.prompt, self._addition(*parts)))
            excess = len(ids) - self.prompts.limit
            if excess <= 0:
                return ids
            keep = max(keep - -(-excess // 2), 0)
            parts = [text.shorten(part, keep) for part in whole]
        self._no_room += any(whole)
        return None

    def _addition(self, solution: str, feedback: str) -> str:
        shown = self.args.teacher_solution_template.replace("{solution}", solution) if solution else ""
        return shown + (self.args.teacher_feedback_template.replace("{feedback}", feedback) if feedback else "")


def _solution_for(attempt: Attempt) -> str:
    """The answer of the group's first other solved attempt."""
    others = (other for other in attempt.group.attempts if other is not attempt and other.grade.solved)
    return next(filter(None, (without_reasoning(other.sample.completion).strip() for other in others)), "")
