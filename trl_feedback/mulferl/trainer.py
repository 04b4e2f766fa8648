"""The MulFeRL trainer."""

import inspect
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from ..engine.run.diagnosis import Diagnosis
from ..engine.trainer import FeedbackTrainer
from ..rollouts.metrics import solve_rates, solved_within
from ..rollouts.tree import Attempt, Group, groups_of, question_of
from . import routing
from .config import MulFeRLConfig
from .context import ContextBuilder
from .feedback import FeedbackSource
from .leaks import gives_away
from .providers import VerifierFeedback
from .slot import SlotTemplate

_COUNTS = ("feedback/requested", "feedback/missing", "feedback/leaked", "contexts/shortened", "contexts/no_room")


class MulFeRLTrainer(FeedbackTrainer):
    """GRPO with verbal feedback for failed groups, from [MulFeRL](https://huggingface.co/papers/2601.22900).

    A group in which every attempt failed is sampled again with feedback. If the new group is mixed, GRPO trains on
    it; if it is all solved, FCO prefers its attempts to the failed ones. The arguments are those of
    [`~trl.GRPOTrainer`], and:

    Args:
        feedback_provider (`Callable`, *optional*):
            Called like a reward function, synchronous or not, with one item per failed group:
            `f(prompts=[...], completions=[[...], ...], **columns) -> list[str | None]`. If `None`, the feedback is
            the verifier's own.
    """

    _config_class = MulFeRLConfig
    _name = "MulFeRL"
    _tag_names: ClassVar[list[str]] = ["trl", "trl_feedback", "grpo", "mulferl"]
    _paper: ClassVar[dict[str, str]] = {"title": "MulFeRL", "id": "2601.22900"}

    def __init__(self, *args: Any, feedback_provider: Callable[..., Any] | None = None, **kwargs: Any) -> None:
        provider = VerifierFeedback() if feedback_provider is None else feedback_provider
        if not callable(provider):
            raise TypeError(f"feedback_provider must be callable, but got {provider!r:.100}.")
        if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(provider).parameters.values()):
            raise TypeError("feedback_provider must accept **kwargs, as a reward function does. Add **kwargs to it.")
        super().__init__(*args, **kwargs)
        columns = getattr(self.train_dataset, "column_names", None)
        if columns and self.args.answer_column not in ("answer", *columns):
            raise ValueError(
                f"answer_column={self.args.answer_column!r} is not among the dataset's columns, {columns}."
            )
        self._source = FeedbackSource(provider, self._ranks, self._ask_policy, self.args.max_provider_failures)

    __init__.__signature__ = FeedbackTrainer._signature_with(__init__)  # type: ignore[attr-defined]

    def _grow(self, trees: list[Group]) -> None:
        groups, counts = trees, Counter(dict.fromkeys(_COUNTS, 0))
        for _ in range(self.args.max_turns - 1):
            failed = [group for group in groups if routing.state(group) == routing.FAILED]
            groups = self._regenerations(failed, counts) if failed else []
            self._sample(groups, len(trees[0].attempts))
        self._record({name: float(count) for name, count in counts.items()})

    def _regenerations(self, failed: list[Group], counts: Counter[str]) -> list[Group]:
        args = self.args
        with self._timed("grading"):
            replies = self._source.ask(failed, self.state)
        counts.update(replies.metrics)
        counts["feedback/requested"] += len(failed)
        slot = SlotTemplate(args.thinking_tag, args.feedback_tag)
        limits = (args.max_feedback_length, self._context_limit)
        builder = ContextBuilder(
            self._tokenizer, self._sampler.tokenize, self._text, slot, args.feedback_placement, *limits
        )
        groups = []
        for group, feedback in zip(failed, replies.texts, strict=True):
            if feedback is None:
                counts["feedback/missing"] += 1
            elif gives_away(feedback, group.task.get(args.answer_column), question_of(group.task["prompt"])):
                counts["feedback/leaked"] += 1
            elif (built := builder.build(group, feedback)) is None:
                counts["contexts/no_room"] += 1
            else:
                regeneration, shown, shortened = built
                counts["contexts/shortened"] += shortened
                groups.append(regeneration)
                for attempt in group.attempts:
                    attempt.grade.feedback = shown
        return groups

    def _assign_credit(self, trees: list[Group]) -> None:
        args = self.args
        rng = random.Random(f"{args.seed}-{self._step}")
        for tree in trees:
            routing.route(tree, args.fco_negatives if args.fco_weight else None, self._can_pair, rng)
        self._compare([group.attempts for group in groups_of(trees) if routing.state(group) == routing.CONTRASTIVE])
        self._record(solve_rates(trees, args.max_turns) | routing.routing_metrics(trees, args.max_turns))
        self._record(solved_within(trees, args.max_turns, routing.regenerated))

    def _diagnosis(self) -> Diagnosis | None:
        uses_verifier = isinstance(self._source.provider, VerifierFeedback) and self.args.max_turns > 1
        return Diagnosis(
            always_solved="no group fails, and MulFeRL has nothing to rescue",
            never_solved="every group counts as failed, and MulFeRL trains on none",
            no_feedback="no failed group is sampled again, unless you pass a feedback_provider" * uses_verifier,
        )

    def _can_pair(self, attempt: Attempt) -> bool:
        return attempt.reward is not None and not attempt.sample.is_masked(self.mask_truncated_completions)

    def _pair_loss(self, preferred: Tensor, rival: Tensor) -> tuple[Tensor, dict[str, float]]:
        losses = routing.fco_losses(preferred, rival, self.args.fco_temperature, self.args.fco_margin)
        lead = (preferred - rival).detach()
        metrics = {
            "fco/loss": losses.detach().mean(),
            "fco/margin": lead.mean(),
            "fco/accuracy": (lead > 1e-5).float().mean(),  # at the reference, a lead is only rounding
        }
        return self.args.fco_weight * losses.mean(), {name: value.item() for name, value in metrics.items()}

    def _method_state(self, folder: Path) -> dict[str, Any]:
        return {"provider_failures_in_a_row": self._source.failures_in_a_row}

    def _load_method_state(self, state: dict[str, Any], folder: Path) -> None:
        self._source.failures_in_a_row = state["provider_failures_in_a_row"]
