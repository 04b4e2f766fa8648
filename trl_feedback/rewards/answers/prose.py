"""Finds answers in running text: after "the answer is", in bold, or as the last expression."""
# ruff: noqa: RUF001

import re
from typing import NamedTuple

from . import units
from .words import CHANGE_THE_VALUE, CJK, FUNCTIONS, SCALES

_LONGEST = 1000  # characters of one answer
_MOST = 30  # announcements, from the end
ADVERBS = (
    r"(?:,? ?(?i:therefore|thus|hence|then|clearly|obviously|definitely|indeed|simply|actually|still|now|here"
    r"|of course|in fact|(?:most )?likely|probably|going to be|given by)\b,? ?){0,2}"
)
_ANNOUNCEMENT = re.compile(
    rf"(?i:\b(?:answers?|ans\.?|final result)(?: (?:to|for) (?:the|this|your) \w+)?{ADVERBS}[* ]{{0,3}}"
    rf"(?:(?:is|are|(?:would|should|must|will|has to|seems to|appears to) {ADVERBS}be)\b[* ]{{0,3}}{ADVERBS}:?"
    r"|[:=]|[-–—] (?=\(?[A-J]\b)|(?<=\*\*)(?=\n)))"
    r"|(?i:^#+ (?:final )?answer$)|^####(?= ?[-$\d][^\n]{0,40}$)(?! ?\d+\. )|^A:(?= [^\n]*\Z)",
    re.MULTILINE,
)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|suppose|assum\w+|unless|wrong|incorrect|tempting|(?:might|may|could) (?:think|say|guess)"
    r"|(?:some|many|others)(?: \w+)? (?:say|think|claim)|thought|(?:not|\w+n't) (?:think|believe|mean))\b[\w ]{0,25}$",
    re.IGNORECASE,
)
_REJECTS_WHAT_FOLLOWS = re.compile(
    r"(?:n't|\b(?:not|cannot|never|neither|nor|rul\w+ out|eliminat\w+|exclud\w+|reject\w*|discard\w*|whether"
    r"|(?<![a-z\d$] )if|(?:but|and|so) if|suppos\w+|assum\w+|tempting|false|rather than|instead of"
    r"|(?:might|may|could) (?:think|say|guess)))"
    r"(?:[ :]+(?:be|true|equal|to|that|the|it|is|were|think|choose|pick|option|choice|answer|possibly))*[\s:*$(]*\Z",
    re.IGNORECASE,
)
REJECTS_WHAT_PRECEDES = re.compile(
    r"[*$) ]*(?:\?|(?:, which )?(?:(?:is|was|would be|must be|seems) (?:clearly |also )?(?:wrong|incorrect|impossible"
    r"|ruled out|eliminated|excluded|rejected|not (?:correct|right|possible|valid|the answer|it))"
    r"|(?:isn't|can't be|cannot be) (?:correct|right|the answer|it)|does(?: not|n't) (?:work|fit)|fails)\b)"
)
_LABEL = re.compile(r"(?:\b(?:final|correct(?:ed)?|actual) |(?:^|\n)[*# ]*(?=answer\W*:))\Z", re.IGNORECASE)
_REMARK = re.compile(
    r"(?:also )?(?:correct|right|valid|consistent|reasonable|verified|unique|as follows)\b|正[确確し]|对的|合理"
)
_MATHS = r"\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<!\\)\$(?:\\.|[^$\n\\])+\$(?!\d)"
_ITS_END = (
    r"\n|\?|(?<=[a-zA-Z$*])!|(?<!\b[ap]\.m)(?<!^[A-J])(?<!approx)(?<!\bRs)\.(?=[\s*]|$)|\s[—–]\s?(?=[a-z]{2})"
    r"|\b(?:because|since|which|as|so|when|given|after|using|obtained|found|with|hence|and (?:it|this|that|we|I))\b"
    rf"|, (?:i\.e|the|in|by|from|not|[a-z]+(?:ing|ed))\b|, {CJK}"
)
_MATHS_OR_END = re.compile(rf"(?s:{_MATHS})|(?P<end>{_ITS_END})")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_HEADING = re.compile(r"\*\*(?:(?:step|case|part|method|note|check)\b|\d+\. |[^*]*(?::\*\*|\*\*:))", re.IGNORECASE)
_PIECE = re.compile(rf"(?s:{_MATHS})|\n|[^\s$]+|\$")
_IS_MATHS = re.compile(r"[\d\\π∞]|\$.+\$")
_PLAIN_WORD = re.compile(rf"[\"'(*]*([^\W\d_]{{2,}}(?:['’-][^\W\d_]+)*|[aAI]|{CJK})[\"')*.,:;!?]*")
_BELONG_TO_IT = {*"or maybe perhaps possibly negative positive pi".split(), *CHANGE_THE_VALUE, *SCALES, *FUNCTIONS}
# What stands outside the emphasis, and is part of the value all the same.
_BEFORE_BOLD = re.compile(
    r"(?:\b(?:not|than|least|most|negative|minus|root of|twice|half of"
    r"|(?:plus|positive|\d\S{0,20}) or(?: maybe)?) ){0,3}"
    r"(?:(?:(?<=\bis )|(?<== ))[-−] |(?<![a-zA-Z])[-−–±√]|\\pm ?|± |\d{1,20}[./^]?"
    r"|(?:\d|\b[a-z]|\d\*\*) ?[-−+×/^<>≤≥≠] ?){0,3}(?:\$|(?<=[-−√])\()?\Z"
)
_AFTER_BOLD = re.compile(
    rf"(?:[/^.]?[\dπ√²³][^\s,.)]*|[a-z]\b)?"
    rf"(?: (?:{'|'.join(SCALES)}|squared|cubed|ish|and a half|or (?:more|less|fewer|-?\d\S*))\b)?"
)
_UNIT_AFTER = re.compile(r" ((?:[平立]方 )?[^\W\d_]+)(?![\w/^]| (?:per|an?|each|every|squared|cubed)\b)")
_LARGER_PART = re.compile(r"\d+ ([^\W\d_]+) \Z")
_CONDITION = re.compile(
    r",?\s\(?(?:for|where|with|when)"
    r"(?: (?:all|any|every|each|some|an?|positive|real|integers?|numbers?|constant)){0,3} "
    rf"(?P<condition>(?:\$|\\\()? ?(?P<name>[a-zA-Z])"
    rf"(?: ?(?:\\(?:in|[gln]eq?|geqslant)(?![a-z])|[∈<>≤≥≠])[^\n]{{1,40}}?|\$|\\\)))"
    rf"(?: (?:is )?(?:[a-z]+|{CJK}+)){{0,4}}\)?[.\s]*\Z"
)


class Announcement(NamedTuple):
    """A phrase such as "the answer is 5", with its place in the reply and the answer that it states."""

    start: int
    end: int
    text: str
    is_label: bool  # as "Final answer:" is, and a passing "the answer is" is not


def announcements_in(reply: str) -> list[Announcement]:
    """Find the phrases that state an answer.

    If one says what the answer is, those that say what it is not are left out.
    """
    found = []
    for match in list(_ANNOUNCEMENT.finditer(reply))[-_MOST:]:
        before = reply[max(match.start() - 40, 0) : match.start()]
        rest = reply[match.end() : match.end() + _LONGEST]
        text = _first_clause(rest.lstrip(" \t\r\n*:"))
        end = match.end() + rest.index(text) + len(text)
        is_denied = REJECTS_WHAT_PRECEDES.match(reply, end)
        if _states_an_answer(text) and not _SUPPOSED.search(before) and not is_denied:
            is_label = bool(_LABEL.search(before)) or (match[0].endswith(":") and not before.rstrip("*# ")[-1:].strip())
            found.append(Announcement(match.start(), end, text, is_label))
    return [each for each in found if not each.text.startswith("not ")] or found


def is_rejected(text: str, start: int, end: int) -> bool:
    """Whether the words around `text[start:end]` deny it, doubt it or only suppose it."""
    before = text[max(start - 80, 0) : start]
    return bool(_REJECTS_WHAT_FOLLOWS.search(before) or REJECTS_WHAT_PRECEDES.match(text, end))


def last_expression(text: str) -> str | None:
    """The last value in bold, unless a calculation follows it, or else the last stretch of mathematics."""
    bold = [match for match in _BOLD.finditer(text) if _IS_MATHS.search(match[1])]
    bold = [match for match in bold if not _HEADING.match(text, match.start())]
    if bold and "=" not in text[bold[-1].end() :]:
        return _with_alternatives(bold)
    text = text[-4 * _LONGEST :]
    if condition := _CONDITION.search(text):
        head = _last_stretch(text[: condition.start()]) or ""
        formula = re.sub(r"\\[a-zA-Z]+", " ", head.rpartition("=")[2])
        if condition["name"] in formula and not re.search(r"[<>≤≥]|\\[gl]eq?(?![a-z])", head):
            is_only_a_name = len(condition["condition"].strip("$\\() ")) == 1
            is_idle = is_only_a_name and not re.search(r"\b(?:odd|even|prime)\b", condition[0])
            return head if is_idle else f"{head} for {condition['condition']}"
    return _last_stretch(text)


def _last_stretch(text: str) -> str | None:
    pieces = list(_PIECE.finditer(text))
    with_maths = [index for index, piece in enumerate(pieces) if _IS_MATHS.search(piece[0])]
    if not with_maths:
        return text.strip() if 0 < len(text.split()) <= 3 else None
    first = last = with_maths[-1]
    while first > 0 and _continues(pieces[first - 1][0], pieces[first][0]):
        first -= 1
    while last + 1 < len(pieces) and _continues(pieces[last][0], pieces[last + 1][0]):
        last += 1
    start, end = pieces[first].start(), pieces[last].end()
    larger, unit = _LARGER_PART.search(text, max(start - 40, 0), start), _UNIT_AFTER.match(text, end)
    if larger and unit and larger[1] != unit[1] and larger[1] in units.NAMES and unit[1] in units.NAMES:
        start, end = larger.start(), unit.end()  # as in "2 hours 30 minutes", whose last number is not its value
        return None if is_rejected(text, start, end) else text[start:end]
    working, _, result = text[start:end].rpartition("=")
    value = text[start:end] if re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", working) else result
    if text[end - 1] in ".,:;":
        return None if is_rejected(text, start, end - 1) else value.strip(" .,:;")
    return None if is_rejected(text, start, end) else value.strip(" .,:;") + _unit_after(text, end)


def _unit_after(text: str, end: int) -> str:
    """The unit that comes next, if it is not the start of a rate or a word that is more often something else."""
    match = _UNIT_AFTER.match(text, end)
    if not match or match[1].split()[-1] not in units.NAMES:
        return ""
    return "" if re.match("in$|dollar|second$|square|cubic", match[1]) else match[0]


def _first_clause(text: str) -> str:
    ends = (match.start() for match in _MATHS_OR_END.finditer(text) if match["end"])
    return text[: next(ends, len(text))].strip(" \r*,;")


def _states_an_answer(text: str) -> bool:
    if _IS_MATHS.search(text) or re.match(r"\(?[A-J]\b", text):
        return True
    return bool(re.search(r"\w", text)) and len(text.split()) <= 4 and not _REMARK.match(text)


def _with_alternatives(bold: list[re.Match[str]]) -> str | None:
    first = len(bold) - 1
    text = bold[first].string
    while first and re.fullmatch(
        r"[ ,]*(?:or|and|or maybe)? *[-−]?", text[bold[first - 1].end() : bold[first].start()]
    ):
        first -= 1
    start, end = bold[first].start(), bold[-1].end()
    lead, tail = _BEFORE_BOLD.search(text[max(start - 60, 0) : start]), _AFTER_BOLD.match(text, end)
    before, after = lead[0] if lead else "", tail[0] if tail else ""
    if is_rejected(text, start - len(before), end + len(after)):
        return None
    between = re.sub(r"\*\*[ ,]*(?:or maybe|or|and)? *([-−]?)\*\*", r", \1", text[start + 2 : end - 2])
    after += ")" * before.endswith("(")
    return before + between + (after or _unit_after(text, end))


def _continues(left: str, right: str) -> bool:
    """Whether two neighbouring pieces of a sentence are parts of one expression."""
    ends_a_clause = left.endswith((".", ":", ";", "?")) or (left.endswith(",") and left[:-1].isalpha())
    return not ends_a_clause and _is_part(left) and _is_part(right)


def _is_part(piece: str) -> bool:
    word = _PLAIN_WORD.fullmatch(piece)
    return word[1].lower() in _BELONG_TO_IT if word else piece != "\n"
