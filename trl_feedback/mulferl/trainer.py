"""The MulFeRL trainer."""

import random
from functools import partial
from typing import Any

from ..retry.critic import FeedbackSource, Provider
from ..retry.diagnosis import Diagnosis
from ..retry.metrics import context_metrics
from ..retry.providers import VerifierFeedback
from ..trainer.method import Method, State, Toolkit
from ..trainer.trainer import FeedbackTrainer
from ..trainer.update.objectives import PairLoss, PolicyLoss
from ..trl_compat.hub import Card
from . import routing
from .config import MulFeRLConfig
from .context import SlotContexts
from .fco import fco
from .rescue import RescueGroups
from .slot import SlotTemplate


class MulFeRLTrainer(FeedbackTrainer):
    """GRPO with verbal feedback for failed groups, from [MulFeRL](https://huggingface.co/papers/2601.22900).

    A group in which every attempt failed is sampled again with feedback. If the new group is mixed, GRPO trains on
    it; if it is all solved, FCO prefers its attempts to the failed ones. It also takes the arguments
    of [`~trl.GRPOTrainer`].

    Each of the provider's lists has one item for each failed group: `completions` holds its attempts, and the column
    `verifier_feedback` what the verifier said of them. A group whose provider raises or gives nothing is not retried.
    On a retry in the slot, reward functions get only the sampled text, and the columns `prefill` and `truncated`.

    Its metrics add to [`FeedbackTrainer`]'s:

    - `groups/turn_N/failed`, `contrastive`, `solved`: groups in each state.
    - `transitions/failed_to_STATE`: the share of regenerated groups in each state.
    - `rescue_rate`: the share of groups that failed at turn 1 and ended contrastive or solved.
    - `fco/loss`, `margin`, `accuracy`: before the weight; the mean lead of a pair's solved side; how often it leads.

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
        self._adds_format_reward = False
        super().__init__(*args, **kwargs)

    def _choose(self, recorded: State | None) -> None:
        """Ask for the slot and reward its form, unless the user's own prompts and rewards do."""
        super()._choose(recorded)
        args, loader = self.args, self._task_loader
        slot = SlotTemplate(args.thinking_tag, args.feedback_tag)
        loader.system_prompt, loader.wrap = args.system_prompt, lambda prompt: prompt
        asking = self._chosen["slot_prompt"] = self._slot_prompt(recorded, slot)
        if asking == "chat" and slot.instructions not in (args.system_prompt or ""):
            loader.system_prompt = "\n\n".join(filter(None, [args.system_prompt, slot.instructions]))
        elif asking == "base":
            loader.as_chat, loader.wrap = False, slot.for_base_model
        if self._adds_format_reward:
            self.rewards.remove_last()
        has_own = any(isinstance(getattr(reward, "__self__", None), SlotTemplate) for reward in self.reward_funcs)
        self._adds_format_reward = asking != "none" and bool(args.slot_reward_weight) and not has_own
        if self._adds_format_reward:
            self.rewards.add(slot.format_reward, args.slot_reward_weight)

    def _slot_prompt(self, recorded: State | None, slot: SlotTemplate) -> str:
        args = self.args
        if args.slot_prompt != "auto":
            return args.slot_prompt
        if recorded is None:  # the run began when only the commands asked for the slot, and always in a chat
            return "chat" if args.prompt_format == "auto" else "none"
        if "slot_prompt" in recorded:
            return str(recorded["slot_prompt"])
        if args.feedback_placement != "slot" or args.max_turns == 1:
            return "none"
        if slot.instructions in str(self._first_task.get("prompt")):
            return "none"
        return "chat" if self._task_loader.is_chat(self._first_task) else "base"

    def method(self, toolkit: Toolkit) -> Method:
        args = self.args
        slot = SlotTemplate(args.thinking_tag, args.feedback_tag)
        contexts = SlotContexts(
            toolkit.prompts, toolkit.tokenizer, slot, args.feedback_placement, args.max_feedback_length
        )
        critic = toolkit.critic(self._source, args.max_provider_failures)
        negatives = args.fco_negatives if args.fco_weight else None
        return Method(
            expander=RescueGroups(critic, contexts, args.max_turns, args.answer_column),
            selection=partial(
                routing.route,
                negatives=negatives,
                mask_truncated=args.mask_truncated_completions,
                rng=random.Random(toolkit.seed),
            ),
            objectives=[
                PolicyLoss(),
                PairLoss(
                    partial(fco, weight=args.fco_weight, temperature=args.fco_temperature, margin=args.fco_margin),
                    summed=args.fco_score == "sum",
                ),
            ],
            measures=[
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
