"""Builds the context of a regeneration: the question and the latest feedback, within a token limit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..retry.contexts import with_account
from ..rollouts.tree import Attempt, Group
from ..text.prompts import Prompts, extended
from .slot import SlotTemplate

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_APPENDED = "\n\nFeedback on earlier attempts:\n{}\n"


@dataclass(frozen=True)
class SlotContexts:
    """Builds a regeneration's context, with the feedback in the reply's slot or after the prompt."""

    prompts: Prompts
    tokenizer: "PreTrainedTokenizerBase | None"  # an endpoint has none, and cannot be given the start of a reply
    slot: SlotTemplate
    placement: str
    max_feedback_length: int

    def after(self, parent: Attempt, feedback: str) -> tuple[Group, str] | None:
        """The new group, and the feedback as it is shown. `None` if the task leaves no room."""
        text = self.prompts.text
        feedback = with_account(parent.sample.completion, feedback, text, self.max_feedback_length)
        whole = text.defuse(self.slot._defuse(feedback))
        keep = self.max_feedback_length
        while keep > 0 and (shown := text.shorten(whole, keep)):
            group = self._placed(parent, shown)
            excess = len(group.prompt_ids) - self.prompts.limit
            if excess <= 0:
                group.shortened = shown != whole
                return group, shown
            keep = min(keep, text.length(shown)) - excess
        return None

    def _placed(self, parent: Attempt, feedback: str) -> Group:
        if self.placement == "slot" and self.tokenizer is not None:
            return self._in_slot(parent, feedback, self.tokenizer)
        return self._in_prompt(parent, feedback)

    def _in_slot(self, parent: Attempt, feedback: str, tokenizer: "PreTrainedTokenizerBase") -> Group:
        """A group whose replies start with the feedback. That is part of the context, and so never trained on."""
        root = parent.group.root
        ending = str(tokenizer.decode(root.prompt_ids[-16:].tolist()))
        prefill = self.slot._prefill(feedback, is_open=ending.rstrip().endswith(f"<{self.slot.thinking_tag}>"))
        ids = np.array(tokenizer(prefill, add_special_tokens=False)["input_ids"], np.int32)
        group = Group.retrying(parent, root.prompt, np.concatenate([root.prompt_ids, ids]), root.size)
        group.prefill = self.slot._prefill(feedback, is_open=False)
        return group

    def _in_prompt(self, parent: Attempt, feedback: str) -> Group:
        root = parent.group.root
        prompt = extended(root.prompt, _APPENDED.format(feedback))
        return Group.retrying(parent, prompt, self.prompts.render(prompt), root.size)
