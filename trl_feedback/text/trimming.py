"""Makes text from models and programs safe and short enough to put in a prompt."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CUT = "\n[...]\n"
_CHARACTERS_PER_TOKEN = 4
_COMMON_TOKENS = re.compile(
    r"""<(?=[|\uff5c] | \w+\|> | /?s> | (start|end)_of_\w+> | (bos|eos|pad)> | </?SYS>>)
    | \[(?=/?(INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS|gMASK)\])""",
    re.VERBOSE,
)
_COMMON_TAGS = re.compile(r"<(?=/?(think|tool_call|tool_response)>)")


def defuse_common(text: str, keep_markup: bool = False) -> str:
    """Break up the control tokens of the common families of models, for one whose tokenizer is not known."""
    text = _COMMON_TOKENS.sub(r"\g<0> ", text)
    return text if keep_markup else _COMMON_TAGS.sub("< ", text)


class Trimmer(Protocol):
    """Measures text in tokens, shortens it, and breaks up the control tokens in it."""

    def defuse(self, text: str, keep_markup: bool = False) -> str: ...

    def length(self, text: str) -> int: ...

    def shorten(self, text: str, max_tokens: int) -> str: ...


class CharacterTools:
    """A `Trimmer` that estimates tokens from characters, for a model whose tokenizer is not known."""

    def defuse(self, text: str, keep_markup: bool = False) -> str:
        return defuse_common(text, keep_markup)

    def length(self, text: str) -> int:
        return len(text) // _CHARACTERS_PER_TOKEN

    def shorten(self, text: str, max_tokens: int) -> str:
        return text[: _CHARACTERS_PER_TOKEN * max_tokens]


class TextTools:
    """A `Trimmer` that uses the model's tokenizer."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        special = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        self._special = _any_of(special)
        self._markup = _any_of(special | {token.content for token in added if token.content[:1] in "<["})

    def defuse(self, text: str, keep_markup: bool = False) -> str:
        """Break up the names of control tokens, so that they are tokenised as ordinary text.

        `keep_markup` spares tags that are not special, such as `<think>`, which a template reads in the model's reply.
        """
        return (self._special if keep_markup else self._markup).sub(r"\g<0> ", text)

    def length(self, text: str) -> int:
        return len(self._encode(text))

    def shorten(self, text: str, max_tokens: int) -> str:
        """Cut the middle out of `text` to leave about `max_tokens`. An error's cause is at its start or its end."""
        reach = 32 * max_tokens  # no need to tokenise megabytes that cannot be kept
        ids = self._encode(text if len(text) <= 2 * reach else text[:reach] + text[len(text) - reach :])
        if len(ids) <= max_tokens and len(text) <= 2 * reach:
            return text
        half = min(max_tokens - self.length(_CUT), len(ids)) // 2
        if half <= 0:
            return ""
        return f"{self._tokenizer.decode(ids[:half])}{_CUT}{self._tokenizer.decode(ids[-half:])}"

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Match the first character of any of the names."""
    tails: dict[str, list[str]] = {}
    for name in sorted(names):
        if len(name.strip()) > 1:
            tails.setdefault(name[0], []).append(re.escape(name[1:]))
    return re.compile("|".join(f"{re.escape(head)}(?={'|'.join(rest)})" for head, rest in tails.items()) or "(?!)")
