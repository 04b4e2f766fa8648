"""Decides what in a reply is reasoning, and what is its answer. Pure.

A model's own markers are resolved when its tokens are read (see `replies`). What is left by then is a message with
its reasoning in a field of its own, or text in which the reasoning stands between `<think>` and `</think>`.
"""

import re
from collections.abc import Mapping, Sequence

from ..rollouts.tree import Text, as_text

_START = re.compile(r"\s*<think(?:ing)?>")
_END = re.compile(r"</think(?:ing)?>")
_LEFT_OPEN = re.compile(r"<think(?:ing)?>\s*$")
REASONING_FIELDS = ("reasoning_content", "thinking")


def is_unfinished(context: str, reply: str, prefill: str = "", truncated: bool = False) -> bool:
    """Whether a reply never closes the reasoning that its context opened. It then has no answer.

    A model may ignore a `prefill` that it was never trained on, so there this needs a reply that was cut short.
    """
    if _END.search(reply):
        return False
    if prefill:
        return bool(truncated and _START.match(prefill))
    return bool(_LEFT_OPEN.search(context[-64:]))


def without_reasoning(completion: Text) -> str:
    """The last reply, after its thinking. A reply that was cut short while thinking has no answer."""
    answer = _END.split(as_text(completion))[-1]
    return "" if _START.match(answer) else answer


def reasoning_of(completion: Text) -> str:
    """The reasoning that a parser took out of the last reply."""
    message = {} if isinstance(completion, str) or not completion else completion[-1]
    return "".join(message.get(name) or "" for name in REASONING_FIELDS)


def as_earlier_turn(completion: Text, truncated: bool) -> str:
    """A reply as a later turn of a chat shows it: without its reasoning, as chat templates have it.

    A reply that ends its turn with its own `<think>` still open is malformed, and is shown as it was written.
    """
    text, answer = as_text(completion), without_reasoning(completion)
    is_malformed = not truncated and not _END.search(text)
    return text if is_malformed else answer.lstrip("\n")


def finished(prompts: Sequence[Text] | None, completions: Sequence[Text], columns: Mapping[str, object]) -> list[Text]:
    """A reward function's completions, with those that are all reasoning made empty.

    This package's trainers have done that already. Other callers may give plain prompts that end in `<think>`.
    """
    blanks = [""] * len(completions)

    def optional(name: str) -> Sequence[object]:
        cells = columns.get(name)
        return cells if isinstance(cells, Sequence) and cells else blanks

    rows = zip(prompts or blanks, completions, optional("prefill"), optional("truncated"), strict=True)
    kept = []
    for prompt, completion, prefill, truncated in rows:
        context = prompt if isinstance(prompt, str) else ""
        is_open = is_unfinished(context, as_text(completion), str(prefill or ""), bool(truncated))
        kept.append("" if is_open and not reasoning_of(completion) else completion)
    return kept
