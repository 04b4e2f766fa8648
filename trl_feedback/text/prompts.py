"""The one place that turns a prompt into the tokens that a model is given."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..records import Options
from ..rollouts.tree import NO_IDS, Ids, Text
from .quoting import Conversation
from .trimming import CharacterTools, TextTools, Trimmer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TEMPLATE_TOKENS = 64  # an allowance for what a chat template adds


@dataclass(frozen=True)
class Prompts:
    """One model's rules for prompts: how they are rendered, how text is fitted into them, and their length limit."""

    render: Callable[[Text], Ids]
    text: Trimmer
    limit: int = sys.maxsize
    is_chat: bool = True  # whether a request is put to the model as messages

    @classmethod
    def of(
        cls,
        tokenizer: "PreTrainedTokenizerBase",
        limit: int = sys.maxsize,
        template_options: Options | None = None,
    ) -> "Prompts":
        """Make the rules of a tokenizer, for use outside a trainer. Inside one, TRL renders."""
        render = cls.renderer(tokenizer, template_options or {})
        return cls(render, TextTools(tokenizer), limit, bool(tokenizer.chat_template))

    @staticmethod
    def renderer(tokenizer: "PreTrainedTokenizerBase", template_options: Options) -> Callable[[Text], Ids]:
        def render(prompt: Text) -> Ids:
            if isinstance(prompt, str):
                return np.asarray(tokenizer(prompt)["input_ids"], np.int32)
            if not tokenizer.chat_template:
                return render("".join(f"{message['content']}\n\n" for message in prompt))
            ids = tokenizer.apply_chat_template(
                prompt, add_generation_prompt=True, return_dict=False, **template_options
            )
            return np.asarray(ids, np.int32)

        return render

    @classmethod
    def untokenized(cls) -> "Prompts":
        """Make the rules of an endpoint, which renders prompts itself."""
        return cls(lambda _: NO_IDS, CharacterTools())

    def with_system(self, prompt: Text, system_prompt: str | None) -> Text:
        """Add a system prompt, after any of the prompt's own.

        Plain text becomes a chat, if the model has a template.
        """
        if not system_prompt:
            return prompt
        if isinstance(prompt, str) and not self.is_chat:
            return f"{system_prompt}\n\n{prompt}"
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        own = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
        content = own if system_prompt in own else f"{own}\n\n{system_prompt}".lstrip("\n")
        return [{"role": "system", "content": content}, *messages]

    def of_request(self, conversation: Conversation) -> Text:
        """A request made of untrusted text, as a prompt within about the limit."""
        share = max(self.limit - _TEMPLATE_TOKENS, 1) // len(conversation)
        messages = []
        for message in conversation:
            content = self.text.shorten(self.text.defuse(message["content"]), share)
            messages.append(message | {"content": content})
        if self.is_chat:
            return messages
        paragraphs = [message["content"] for message in messages]
        return "\n\n".join([*paragraphs, "Reply:\n"])


def extended(prompt: Text, addition: str) -> Text:
    """The prompt with more text at the end of its last message."""
    if isinstance(prompt, str):
        return prompt + addition
    content = prompt[-1]["content"]
    more = addition if isinstance(content, str) else [{"type": "text", "text": addition}]
    return [*prompt[:-1], prompt[-1] | {"content": content + more}]
