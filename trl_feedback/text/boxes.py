"""Finds what a reply marks as an answer: `\\boxed{}`, `\\fbox{}`, `<answer>` and its like."""

import re
from typing import NamedTuple

_NAME = r"(?:final[_ ]?)?(?:answer|box)"
_STARTS = rf"<\|?(?:{_NAME}|(?:begin|start)_(?:of_)?{_NAME}|{_NAME}_(?:begin|start))\|?>|\[ANSWER\](?=[^\[]*\[/)"
_ENDS = rf"<\|?(?:/{_NAME}|end_(?:of_)?{_NAME}|{_NAME}_end)\|?>|\[/ANSWER\]"
ANSWER_TAG = re.compile(rf"{_STARTS}|{_ENDS}", re.IGNORECASE)
_OPENING = re.compile(rf"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*|{_STARTS}", re.IGNORECASE)
_BRACE = re.compile(r"\\.|[{}]")
_UNBRACED = re.compile(r"[-\d][^\s$]*")  # as in `\boxed 5`
_PLACEHOLDER = re.compile(r"(?:\\(?:text|[lc]?dots|quad|square)|your|final|answer|here|[^\w∞])*+", re.IGNORECASE)


class Box(NamedTuple):
    """A marked answer, and its place in the reply."""

    start: int
    end: int
    text: str | None  # None if the reply ends inside it


def closing_braces(text: str) -> dict[int, int]:
    """The position of each `{` that is closed, and that of its `}`."""
    pairs, pending = {}, []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            pending.append(brace.start())
        elif brace[0] == "}" and pending:
            pairs[pending.pop()] = brace.start()
    return pairs


def boxes_in(reply: str) -> list[Box]:
    """Find the boxes in a reply; of nested ones, the innermost.

    An empty one is left out, since it may repeat the instruction.
    """
    closing, boxes = closing_braces(reply), []
    openings = list(_OPENING.finditer(reply))
    next_starts = [opening.start() for opening in openings[1:]] + [len(reply) + 1]
    for opening, next_start in zip(openings, next_starts, strict=False):
        box = _box_at(opening, closing)
        if box and box.end <= next_start and (box.text is None or not _PLACEHOLDER.fullmatch(box.text)):
            boxes.append(box)
    return boxes


def _box_at(opening: re.Match[str], closing: dict[int, int]) -> Box | None:
    reply, (start, inside) = opening.string, opening.span()
    if not opening[0].startswith("\\"):
        tag = ANSWER_TAG.search(reply, inside)
        return Box(start, tag.end(), reply[inside : tag.start()].strip()) if tag else Box(start, len(reply), None)
    if inside in closing:
        return Box(start, closing[inside] + 1, reply[inside + 1 : closing[inside]].strip())
    if reply[inside : inside + 1] in ("{", ""):
        return Box(start, len(reply), None)
    unbraced = _UNBRACED.match(reply, inside)
    return Box(start, unbraced.end(), unbraced[0]) if unbraced else None
