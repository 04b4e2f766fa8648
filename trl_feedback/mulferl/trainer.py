"""The MulFeRL trainer."""

import random
from functools import partial
from typing import Any

from ..engine.bridge.hub import Card
from ..engine.method import Method, Toolkit
from ..engine.run.checks import check_answer_column
from ..engine.trainer import FeedbackTrainer
from ..engine.update.objectives import PairLoss, PolicyLoss
from ..retry.critic import FeedbackSource, Provider
from ..retry.diagnosis import Diagnosis
from ..retry.measures import context_metrics, critic_metrics
from ..retry.providers import VerifierFeedback
from . import routing
from .config import MulFeRLConfig
from .context import SlotContexts
from .fco import fco
from .rescue import RescueGroups
from .slot import SlotTemplate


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

    config_class = MulFeRLConfig
    card = Card("MulFeRL", "mulferl", "MulFeRL", "2601.22900")
    takes_episodes = True
    args: MulFeRLConfig

    def __init__(self, *args: Any, feedback_provider: Provider | None = None, **kwargs: Any) -> None:
        self._source = FeedbackSource(VerifierFeedback() if feedback_provider is None else feedback_provider)
        self.stateful_parts = [self._source]
        super().__init__(*args, **kwargs)
        check_answer_column(self.args.answer_column, self.train_dataset)

    def method(self, kit: Toolkit) -> Method:
        args = self.args
        slot = SlotTemplate(args.thinking_tag, args.feedback_tag)
        contexts = SlotContexts(kit.prompts, kit.tokenizer, slot, args.feedback_placement, args.max_feedback_length)
        critic = kit.critic(self._source, args.max_provider_failures, args.answer_column)
        negatives = args.fco_negatives if args.fco_weight else None
        return Method(
            expander=RescueGroups(critic, contexts, args.max_turns),
            selection=partial(
                routing.route,
                negatives=negatives,
                mask_truncated=args.mask_truncated_completions,
                rng=random.Random(kit.seed),
            ),
            objectives=[
                PolicyLoss(),
                PairLoss(
                    partial(fco, weight=args.fco_weight, temperature=args.fco_temperature, margin=args.fco_margin)
                ),
            ],
            measures=[
                partial(critic_metrics, critic=critic),
                context_metrics,
                partial(routing.routing_metrics, turns=args.max_turns),
            ],
            diagnosis=self._diagnosis(),
        )

    def _diagnosis(self) -> Diagnosis:
        needs_feedback = isinstance(self._source.provider, VerifierFeedback) and self.args.max_turns > 1
        return Diagnosis(
            always_solved="no group fails, and MulFeRL has nothing to rescue",
            never_solved="every group counts as failed, and MulFeRL trains on none",
            no_feedback="no failed group is sampled again, unless you pass a feedback_provider"
            if needs_feedback
            else "",
        )
