"""Finds answers in running text: after "the answer is", in bold, or as the last expression."""
# ruff: noqa: RUF001

import re
from typing import NamedTuple

from .words import CHANGE_THE_VALUE, FUNCTIONS, SCALES

_LONGEST = 1000  # characters of one answer
_MOST = 30  # announcements, from the end
_ANNOUNCEMENT = re.compile(
    r"(?i:\b(?:answers?|final result)\b(?: (?:to|for) (?:the|this|your) \w+)?[* ]{0,3}"
    r"(?:(?:is|are|(?:would|should|must|will) be)\b[* ]{0,3}:?|[:=]|(?<=\*\*)(?=\n)))"
    r"|(?i:^#+ (?:final )?answer$)|^####(?= ?[-$\d][^\n]{0,40}$)(?! ?\d+\. )|^A:(?= [^\n]*\Z)"
    r"|答案(?:[是为][:：]?|[:：])",
    re.MULTILINE,
)
_SUPPOSED = re.compile(r"\b(?:if|whether|suppose|assum\w+|unless|wrong|incorrect|tempting)\b[\w ]{0,25}$", re.I)
_LABEL = re.compile(r"(?:\b(?:final|correct(?:ed)?|actual) |(?:^|\n)[*# ]*(?=answer\W*:))\Z", re.IGNORECASE)
_REMARK = re.compile(r"(?:indeed |also )?(?:correct|right|valid|consistent|reasonable|verified|unique|as follows)\b")
_MATHS = r"\$\$[^$]+\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<!\\)\$(?:\\.|[^$\n\\])+\$(?!\d)"
_ITS_END = (
    r"\n|(?<=[a-zA-Z$*])!|。|(?<!\b[ap]\.m)(?<!^[A-J])(?<!approx)(?<!\bRs)\.(?=[\s*]|$)|\s[—–]\s?(?=[a-z]{2})"
    r"|\b(?:because|since|which|as|so|when|given|after|using|obtained|found|with|hence|and (?:it|this|that|we|I))\b"
    r"|, (?:i\.e|the|in|by|from|not|[a-z]+(?:ing|ed))\b"
)
_MATHS_OR_END = re.compile(rf"(?s:{_MATHS})|(?P<end>{_ITS_END})")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_HEADING = re.compile(r"\*\*(?:(?:step|case|part|method|note|check)\b|\d+\. |[^*]*(?::\*\*|\*\*:))", re.IGNORECASE)
_PIECE = re.compile(rf"(?s:{_MATHS})|\n|[^\s$]+|\$")
_IS_MATHS = re.compile(r"[\d\\π∞]|\$.+\$")
_PLAIN_WORD = re.compile(r"[\"'(*]*([^\W\d_]{2,}(?:['’-][^\W\d_]+)*|[aAI])[\"')*.,:;!?]*")
_BELONG_TO_IT = {"or", "maybe", "perhaps", "possibly", "negative", "pi", *CHANGE_THE_VALUE, *SCALES, *FUNCTIONS}


class Announcement(NamedTuple):
    start: int
    end: int
    text: str
    is_label: bool  # as "Final answer:" is, and a passing "the answer is" is not


def announcements_in(reply: str) -> list[Announcement]:
    """Those that state an answer. If one says what the answer is, those that say what it is not are left out."""
    found = []
    for match in list(_ANNOUNCEMENT.finditer(reply))[-_MOST:]:
        before = reply[max(match.start() - 40, 0) : match.start()]
        rest = reply[match.end() : match.end() + _LONGEST]
        text = _first_clause(rest.lstrip(" \t\r\n*:"))
        if _states_an_answer(text) and not _SUPPOSED.search(before):
            is_label = bool(_LABEL.search(before)) or (match[0].endswith(":") and not before.rstrip("*# ")[-1:].strip())
            found.append(Announcement(match.start(), match.end() + rest.index(text) + len(text), text, is_label))
    return [each for each in found if not each.text.startswith("not ")] or found


def last_expression(text: str) -> str | None:
    """What is in bold, unless a calculation follows it. Otherwise the last stretch of mathematics, whole."""
    bold = [match for match in _BOLD.finditer(text) if _IS_MATHS.search(match[1])]
    bold = [match for match in bold if not _HEADING.match(text, match.start())]
    if bold and "=" not in text[bold[-1].end() :]:
        return _with_alternatives(bold)
    pieces = list(_PIECE.finditer(text[-4 * _LONGEST :]))
    with_maths = [index for index, piece in enumerate(pieces) if _IS_MATHS.search(piece[0])]
    if not with_maths:
        return text.strip() if 0 < len(text.split()) <= 3 else None
    first = last = with_maths[-1]
    while first > 0 and _continues(pieces[first - 1][0], pieces[first][0]):
        first -= 1
    while last + 1 < len(pieces) and _continues(pieces[last][0], pieces[last + 1][0]):
        last += 1
    stretch = pieces[first].string[pieces[first].start() : pieces[last].end()]
    working, _, result = stretch.rpartition("=")
    return (stretch if re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", working) else result).strip(" .,:;")


def _first_clause(text: str) -> str:
    ends = (match.start() for match in _MATHS_OR_END.finditer(text) if match["end"])
    return text[: next(ends, len(text))].strip(" \r*,;")


def _states_an_answer(text: str) -> bool:
    if _IS_MATHS.search(text) or re.match(r"\(?[A-J]\b", text):
        return True
    return bool(re.search(r"\w", text)) and len(text.split()) <= 4 and not _REMARK.match(text)


def _with_alternatives(bold: list[re.Match[str]]) -> str:
    first = len(bold) - 1
    text = bold[first].string
    while first and re.fullmatch(r"[ ,]*(?:or|and|or maybe)? *", text[bold[first - 1].end() : bold[first].start()]):
        first -= 1
    is_denied = text[: bold[first].start()].endswith("not ")
    return "not " * is_denied + ", ".join(match[1] for match in bold[first:])


def _continues(left: str, right: str) -> bool:
    """Whether two neighbouring pieces of a sentence are parts of one expression."""
    ends_a_clause = left.endswith((".", ":", ";", "?")) or (left.endswith(",") and left[:-1].isalpha())
    return not ends_a_clause and _is_part(left) and _is_part(right)


def _is_part(piece: str) -> bool:
    word = _PLAIN_WORD.fullmatch(piece)
    return word[1].lower() in _BELONG_TO_IT if word else piece != "\n"
