"""The one place that turns a prompt into the tokens that a model is given."""

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ..records import Options
from ..rollouts.tree import NO_IDS, Ids, Text
from .quoting import Conversation
from .trimming import CharacterTools, TextTools, Trimmer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase, ProcessorMixin

Tools = TypeVar("Tools")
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
        """Make the rules of a tokenizer, with these options for its chat template."""

        def render(prompt: Text) -> Ids:
            if not isinstance(prompt, str) and not tokenizer.chat_template:
                prompt = "".join(f"{message['content']}\n\n" for message in prompt)
            return token_ids(tokenizer, template_options or {}, prompt)

        return cls(render, TextTools(tokenizer), limit, bool(tokenizer.chat_template))

    @classmethod
    def untokenized(cls) -> "Prompts":
        """Make the rules of an endpoint, which renders prompts itself."""
        return cls(lambda _: NO_IDS, CharacterTools())

    def offering(self, render: Callable[[Text, Tools], Ids], offered: Collection[Tools]) -> "Prompts":
        """These rules, with the longest of the `offered` lists of tools, since that decides what fits."""
        return replace(self, render=lambda prompt: max((render(prompt, tools) for tools in offered), key=len))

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


def token_ids(processor: "PreTrainedTokenizerBase | ProcessorMixin", template_options: Options, prompt: Text) -> Ids:
    """A prompt's tokens, as in TRL. A chat ends where the model's reply begins."""
    if isinstance(prompt, str):
        encoded = processor(text=[prompt], return_tensors=None)
    else:
        options: Options = {"return_tensors": None, **template_options}  # some processors give tensors by default
        encoded = processor.apply_chat_template(
            [prompt], add_generation_prompt=True, tokenize=True, return_dict=True, **options
        )
    return np.asarray(encoded["input_ids"][0], np.int32)


def extended(prompt: Text, addition: str) -> Text:
    """The prompt with more text at the end of its last message."""
    if isinstance(prompt, str):
        return prompt + addition
    content = prompt[-1]["content"]
    more = addition if isinstance(content, str) else [{"type": "text", "text": addition}]
    return [*prompt[:-1], prompt[-1] | {"content": content + more}]
