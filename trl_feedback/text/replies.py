"""Reads a model's tokens as the completion that reward functions get."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from transformers import PreTrainedTokenizerBase
from trl.chat_template_utils import add_response_schema, get_chat_template_end_of_turn_token_id, parse_response

from ..records import Options
from ..rollouts.tree import Ids, Text, as_text
from .boxes import ANSWER_TAG
from .reasoning import REASONING_FIELDS, is_unfinished, reasoning_of

Tool: TypeAlias = Callable[..., object]
_TAGS = ("<think>", "</think>", "<thinking>", "</thinking>")


class Reply(NamedTuple):
    """A model's decoded reply."""

    completion: Text
    unfinished: str = ""  # the reasoning, if the reply is nothing else


class ReplyReader:
    """Decodes replies as TRL does, except where other text could then pass for the answer.

    That is so when the chat template opened the reasoning and the reply never closed it, and when the markers of the
    reasoning or of the answer are special tokens, which decoding drops.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat_template: str | None = None) -> None:
        self._tokenizer = tokenizer
        self._tools: Sequence[Tool] = ()
        self._parser = _parser(tokenizer, chat_template)
        special = {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special_tags = {index for index, name in special.items() if name in _TAGS or ANSWER_TAG.fullmatch(name)}
        self._hidden = {*special, *tokenizer.all_special_ids} - self._special_tags

    def offering(self, tools: Sequence[Tool]) -> "ReplyReader":
        """A reader that gives the arguments of calls the types that these tools take."""
        reader = copy.copy(self)
        reader._tools = tools
        return reader

    def read(self, context: Ids, ids: Sequence[int], is_chat: bool, truncated: bool, prefill: str = "") -> Reply:
        text = self._decode(ids)
        if self.is_unfinished(context, ids, truncated, prefill):
            return Reply([{"role": "assistant", "content": "", "reasoning_content": text}] if is_chat else "", text)
        if not is_chat:
            return Reply(text)
        if self._parser is None:
            return Reply([{"role": "assistant", "content": text}])
        tools: list[Options | Tool] | None = [*self._tools] if self._tools else None
        completion = [parse_response(self._parser, list(ids), prefix=context.tolist(), tools=tools)]
        return Reply(completion, "" if as_text(completion) else reasoning_of(completion))

    def is_unfinished(self, context: Ids, ids: Sequence[int], truncated: bool, prefill: str = "") -> bool:
        ending = str(self._tokenizer.decode(context[-16:].tolist()))
        return is_unfinished(ending, self._decode(ids), prefill, truncated)

    def _decode(self, ids: Sequence[int]) -> str:
        if self._special_tags:
            return str(self._tokenizer.decode([token for token in ids if token not in self._hidden]))
        return str(self._tokenizer.decode(list(ids), skip_special_tokens=True))


def _parser(tokenizer: PreTrainedTokenizerBase, chat_template: str | None) -> PreTrainedTokenizerBase | None:
    """The tokenizer if it has a response schema. Else a copy with TRL's, if that marks reasoning in its own way.

    Reasoning between `<think>` tags stays in the text, where TRL's format rewards look for it.
    """
    if getattr(tokenizer, "response_template", None) or getattr(tokenizer, "response_schema", None):
        return tokenizer
    parser = copy.copy(tokenizer)
    parser.chat_template = chat_template or tokenizer.chat_template
    try:
        fields = add_response_schema(parser).response_template["fields"]
    except ValueError:  # TRL does not know this template
        return None
    markers = [str(fields[name]) for name in REASONING_FIELDS if name in fields]
    return parser if any("</think>" not in marker for marker in markers) else None


def end_of_turn(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """The token with which the chat template ends a reply. A base model does not list it among its stop tokens."""
    return get_chat_template_end_of_turn_token_id(tokenizer) if tokenizer.chat_template else None


def stop_tokens(tokenizer: PreTrainedTokenizerBase, own: int | list[int] | None) -> list[int]:
    """The tokens that end a reply: the tokenizer's, the chat template's and the model's `own`, as in TRL."""
    tokens = [tokenizer.eos_token_id, end_of_turn(tokenizer), *(own if isinstance(own, list) else [own])]
    return sorted({token for token in tokens if token is not None})
