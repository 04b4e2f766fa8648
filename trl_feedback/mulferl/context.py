"""Builds the context of a regeneration: the question and the latest feedback, within a token limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..rollouts.tree import Group, Ids, Text
from ..text.tools import TextTools
from .slot import SlotTemplate

_APPENDED = "\n\nFeedback on earlier attempts:\n{}\n"


@dataclass(frozen=True)
class ContextBuilder:
    tokenizer: Any
    tokenize: Callable[[Sequence[Text]], list[Ids]]
    text: TextTools
    slot: SlotTemplate
    placement: str
    max_feedback_length: int
    max_length: int

    def build(self, failed: Group, feedback: str) -> tuple[Group, str, bool] | None:
        """The new group, the feedback as it is shown, and whether it was cut. `None` if the task leaves no room."""
        parent = next(attempt for attempt in failed.attempts if attempt.failed)
        root = parent.lineage()[0].group
        whole = self.text.defuse(self.slot._defuse(feedback))
        keep = self.max_feedback_length
        while keep > 0 and (shown := self.text.shorten(whole, keep)):
            group = self._in_slot(root, shown) if self.placement == "slot" else self._in_prompt(root, shown)
            if len(group.prompt_ids) <= self.max_length:
                group.parent = parent
                return group, shown, shown != whole
            keep = min(keep, self.text.length(shown)) - (len(group.prompt_ids) - self.max_length)
        return None

    def _in_slot(self, root: Group, feedback: str) -> Group:
        """The prefill is part of the context, so it is attended to and never trained on."""
        ending = self.tokenizer.decode(root.prompt_ids[-16:].tolist())
        prefill = self.slot._prefill(feedback, is_open=ending.rstrip().endswith(f"<{self.slot.thinking_tag}>"))
        ids = np.array(self.tokenizer(prefill, add_special_tokens=False)["input_ids"], np.int32)
        whole = self.slot._prefill(feedback, is_open=False)
        return Group(root.task, root.prompt, np.concatenate([root.prompt_ids, ids]), prefill=whole)

    def _in_prompt(self, root: Group, feedback: str) -> Group:
        prompt, addition = root.prompt, _APPENDED.format(feedback)
        if isinstance(prompt, str):
            prompt += addition
        else:
            prompt = [*prompt[:-1], prompt[-1] | {"content": prompt[-1]["content"] + addition}]
        return Group(root.task, prompt, self.tokenize([prompt])[0])
