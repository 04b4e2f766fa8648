"""Puts untrusted text into a request to a language model, so that it stays apart from the instructions."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from .trimming import defuse_common

Conversation = list[dict[str, str]]
Replies = Sequence[str | None]
Chat = Callable[[Sequence[Conversation]], Replies | Awaitable[Replies]]  # a critic or a judge


class CutOff(str):
    """A reply that reached its token limit. It can serve as a critique, but is no verdict."""


def request(instruction: str, sections: Mapping[str, str], max_characters: int = 8000) -> Conversation:
    """Make a request of an instruction and sections of untrusted text.

    Each section is quoted line by line under its title, and loses its middle if it is too long.
    """
    quoted = (f"{title}:\n{_quote(text, max_characters)}" for title, text in sections.items())
    return [{"role": "user", "content": "\n\n".join([instruction, *quoted])}]


def _quote(text: str, max_characters: int) -> str:
    half = max_characters // 2
    text = text if len(text) <= max_characters else f"{text[:half]}\n[...]\n{text[-half:]}"
    return "\n".join(f"> {line}" for line in defuse_common(text).splitlines() or [""])
