"""Decides which text in a reply is its final answer. It never sees the gold answer."""
# ruff: noqa: RUF001

import re
from itertools import pairwise
from typing import NamedTuple

from ...text.boxes import Box, boxes_in
from .prose import REJECTS_WHAT_PRECEDES, Announcement, announcements_in, last_expression

_DELIMITERS = re.compile(r"\$|\\[()\[\],; ]|\\q?quad|\\text|[{}*]")
RETRACTION = re.compile(
    r"\b(?:(?:that|this|which)(?:'s| is| was) (?:wrong|incorrect|not right|a slip|a mistake|an error)|correction\b"
    r"|but (?:it|this|that) (?:fails|is wrong|is(?: not|n't)(?=\.|$| right| correct))"
    r"|I made (?:a mistake|an error)|(?:wait|oops|sorry)\W+no\b|scratch that|I mean\b"
    r"|(?:actually|no|wait|oops|sorry),? it(?:'s| is| should be)(?= [-$\d\\]))",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(
    r"\b(?:wait|actually|oops|sorry|mistake|error|wrong|incorrect|slip|instead|rather|correct(?:ion|ed|ing)|re-?check\w*)\b",
    re.IGNORECASE,
)
_JOINS = re.compile(r"[\s,;/&]*(?:and\b\s*)?(?:\w{1,3}\s*=\s*)?")
_HEDGES = re.compile(r"\b(?:or|alternatively|maybe|perhaps|possibly|might|could|otherwise)\b", re.IGNORECASE)
_OR = r"[\s$,(]{0,4}(?:\\[()][\s,(]{0,2})?or (?:maybe |perhaps |possibly )?[\s$]{0,2}(?:\\[()])?"
_VALUE = r"-?(?:\\[a-z]+|\d)(?:[^\s$,)]|,\d)*(?<![.\\])|[A-J]\b(?! [a-z])"
_ALTERNATIVE_AFTER = re.compile(rf"{_OR}({_VALUE})")
_ALTERNATIVE_BEFORE = re.compile(rf"(?:answer is|either) \$?({_VALUE}){_OR}\Z")
# A sign before a box, which is no dash, no bullet and no subtraction.
_SIGN = re.compile(
    r"(?:(?:^|(?<=[=$(\[:])|(?<=[a-z] ))\s*(?P<sign>[-−±]|\\pm ?)|[=$] ?- |\b(?:negative|minus) )(?:\$|\\\()?\Z"
)
_LONGEST_HEDGE = 50  # characters between two boxes


class Found(NamedTuple):
    """The final answer that was found in a reply.

    Attributes:
        text: The final answer. Several that are given side by side are joined by commas.
        boxes: Every box since the last correction, for a question in several parts.
    """

    text: str
    boxes: tuple[str, ...] = ()


def final_answer(reply: str) -> Found | None:
    """Find a reply's answer: in a box, else after a phrase that announces it, else as its last expression."""
    if boxes := boxes_in(reply):
        return _boxed(reply, boxes)
    if announcements := announcements_in(reply):
        last = announcements[-1]
        return _unless_retracted(Found(last.text), reply[last.end :])
    return _unmarked(reply)


def _boxed(reply: str, boxes: list[Box]) -> Found | None:
    if boxes[-1].text is None:
        return None
    after = reply[boxes[-1].end :]
    for announcement in reversed(announcements_in(after)):
        if _replaces_the_box(announcement, after):
            return Found(announcement.text)
    # "B is wrong" may well answer "Which is wrong?", unless the reply goes on to something else.
    if REJECTS_WHAT_PRECEDES.match(after) and re.search(r"\b(?:so|instead|must|should|answer)\b", after):
        return None
    gaps = [reply[left.end : right.start] for left, right in pairwise(boxes)]
    texts = [_signed(reply, box) for box in boxes]
    together = len(boxes) - _count_last([_joins(gap) for gap in gaps]) - 1
    standing = len(boxes) - _count_last([not _SECOND_THOUGHT.search(gap) for gap in gaps]) - 1
    before = reply[: boxes[together].start][-_LONGEST_HEDGE:]
    unboxed = [match[1] for match in (_ALTERNATIVE_BEFORE.search(before), _ALTERNATIVE_AFTER.match(after)) if match]
    answers = dict.fromkeys(texts[together:] + unboxed)
    return _unless_retracted(Found(", ".join(answers), tuple(texts[standing:])), after)


def _signed(reply: str, box: Box) -> str:
    """The answer in a box, with any sign that stands before it."""
    text, before = box.text or "", reply[max(box.start - 20, 0) : box.start]
    if reply[box.start] != "\\" and (announcements := announcements_in(text)):  # tags may hold whole sentences
        text = announcements[-1].text
    if not (match := _SIGN.search(before)) or re.search(r"\d\$? ?(?:minus|\$)? ?\Z", before[: match.start() + 1]):
        return text
    sign = "±" if match["sign"] not in (None, "-", "−") or before[: match.start()].endswith("or ") else "-"
    return f"{sign}({text})" if re.search("[-+]", text) else sign + text


def _replaces_the_box(announcement: Announcement, after: str) -> bool:
    """Whether an announcement after the last box corrects it, and does not just repeat it in looser words."""
    is_terse = len(re.findall(r"(?<![\\a-zA-Z])[a-zA-Z]{2,}", announcement.text)) <= 1
    return (announcement.is_label and is_terse) or bool(_SECOND_THOUGHT.search(after, 0, announcement.start))


def _joins(gap: str) -> bool:
    """Whether the text between two boxes makes them one list, or one hedge."""
    plain = _DELIMITERS.sub("", gap).strip()
    if len(plain) > _LONGEST_HEDGE or _SECOND_THOUGHT.search(plain):
        return False
    return bool(_JOINS.fullmatch(plain) or _HEDGES.search(plain))


def _count_last(flags: list[bool]) -> int:
    """How many at the end are true."""
    return [*reversed(flags), False].index(False)


def _unless_retracted(found: Found, after: str) -> Found | None:
    """`found`, or what the reply gives instead if it retracts it.

    A retraction is about the answer only if no other number has come up since.
    """
    retraction = RETRACTION.search(after)
    if not retraction or re.search(r"\d|\b[B-H]\b", after[: retraction.start()]):
        return found
    return _unmarked(after[retraction.end() :].lstrip(".,:! "))


def _unmarked(text: str) -> Found | None:
    expression = last_expression(text)
    return Found(expression) if expression else None
