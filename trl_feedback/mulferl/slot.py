"""The reply's form: `<thinking><feedback>...</feedback> reasoning </thinking>`, then the answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..rollouts.tree import Text, as_text
from ..text.reasoning import reasoning_of


@dataclass(frozen=True)
class SlotTemplate:
    """Prompts that ask for the slot, and a reward for keeping to it. Use the same tags as in `MulFeRLConfig`."""

    thinking_tag: str = "thinking"
    feedback_tag: str = "feedback"

    def __post_init__(self) -> None:
        for name, tag in vars(self).items():
            if not re.fullmatch(r"\w[\w-]*", tag):
                raise ValueError(f"{name} must be a tag's name, with no brackets, but got {tag!r}.")
        if self.thinking_tag == self.feedback_tag:
            raise ValueError(f"thinking_tag and feedback_tag must differ, but both are {self.thinking_tag!r}.")

    @property
    def instructions(self) -> str:
        think, slot = self.thinking_tag, self.feedback_tag
        return (
            f"Begin your reply with <{think}><{slot}>, name the mistakes to avoid in this problem, and close with "
            f"</{slot}>. Then reason, close with </{think}>, and give your answer."
        )

    def for_chat_model(self, prompt: Text) -> Text:
        """The prompt as messages, with the instructions in the system message."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        own = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
        return [{"role": "system", "content": "\n\n".join([*own, self.instructions])}, *messages]

    def for_base_model(self, prompt: Text) -> str:
        """The prompt as plain text that a base model can continue."""
        question = prompt if isinstance(prompt, str) else "\n\n".join(message["content"] for message in prompt)
        return f"{self.instructions}\n\nProblem: {question}\n\nReply:\n"

    def format_reward(
        self, completions: Sequence[Text], prefill: Sequence[str] | None = None, **columns: object
    ) -> list[float]:
        """A shaping reward: 1 for a reply with one slot, inside one thinking block, and then an answer."""
        think, slot = self.thinking_tag, self.feedback_tag
        expected = [f"<{think}>", f"<{slot}>", f"</{slot}>", f"</{think}>"]
        rewards = []
        for completion, start in zip(completions, prefill or [""] * len(completions), strict=True):
            reply = as_text(completion)
            if reasoning := reasoning_of(completion):
                # The tokenizer has parsed the thinking out, and may have included the prefill in it.
                start, reply = "" if f"</{slot}>" in reasoning else start, f"{reasoning}</{think}>{reply}"
            whole = (start + reply).lstrip()
            whole = f"<{think}>{whole}" if whole.startswith(f"<{slot}>") and self._template_may_open else whole
            parts = re.split(f"(</?(?:{think}|{slot})>)", whole)
            in_form = parts[1::2] == expected and not (parts[0] + parts[2]).strip()
            rewards.append(float(in_form and bool(parts[-1].strip())))
        return rewards

    @property
    def _template_may_open(self) -> bool:
        """Whether the chat template may end with the opening tag, as reasoning models' do with `<think>`."""
        return self.thinking_tag == "think"

    def _prefill(self, feedback: str, is_open: bool) -> str:
        opening = "" if is_open else f"<{self.thinking_tag}>"
        return f"{opening}<{self.feedback_tag}>{feedback}</{self.feedback_tag}>"

    def _defuse(self, feedback: str) -> str:
        """Rewrite the tags in feedback, so that it cannot close or open the slot or the thinking."""
        tags = f"{self.thinking_tag}|{self.feedback_tag}|think|thinking"
        return re.sub(rf"<(\s*/?\s*(?:{tags})\s*)>", r"[\1]", feedback, flags=re.IGNORECASE)
