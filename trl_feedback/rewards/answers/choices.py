"""Reads the letter that a reply chooses in a multiple-choice question."""
# ruff: noqa: RUF001

import re

from ...text.boxes import boxes_in
from .finding import final_answer
from .prose import announcements_in

_MARKUP = re.compile(r"\\(?:text|textbf|mathrm|mathbf|left|right)\b|[*${}]|\\[()\[\]]")
_SPACE = re.compile(r"\\[ ,;:]|\\q?quad\b|~")
_ALONE = re.compile(r"[\s(\[]*+([A-J])[\s)\].]*")
_SMALL = re.compile(r"(?:option |choice )?(?:\(([a-j])\).*|([a-j])(?:\.|\).*)?)", re.IGNORECASE)
# A letter that is not the first word of a sentence, such as "A number" or "I think", and not one of several.
_CHOSEN = re.compile(
    r"[\s(\[]*+(?i:option\s+|choice\s+)?\(?([A-J])"
    r"(?=[ \t]*(?:$|[\n).:,\]])|(?<![AI]) (?![=+<>])| (?:because|since|as|is)\b| +[-–—(\d\\])"
)
_ANOTHER = re.compile(
    r"(?:^[)\s]*(?:,|/|&|\s|and\b)|\bor\b|[,;] (?=\(?[A-J][).]))(?:\s*(?:maybe|perhaps|possibly|option))*[\s(]*"
    r"([A-J])\b(?! (?!or\b|and\b|is (?:also )?correct)[a-z])"
)
_PICKED = re.compile(
    r"(?i:(?:\b(?:correct|right|best|final|my) |^)(?:option|choice)\s*(?:is\b\s*:?|:)|\bthe (?:option|choice) is\b"
    r"|\bI(?:'ll| will| would)? (?:choose|pick|select|go with))(?P<after>[^\n]{1,80})"
    r"|(?P<before>(?:\b[A-J]\)? (?:or|and) )?\(?\b[A-J]\)?) is (?:the )?(?:correct|right|best|answer)\b",
    re.MULTILINE,
)


def as_letter(text: str) -> str | None:
    """The letter, if that is all there is in `text`."""
    match = _ALONE.fullmatch(_plain(text))
    return match[1] if match else None


def chosen_letter(reply: str) -> str | None:
    """The letter in the final answer. If that is a formula or a value, the letter that the reply announces."""
    boxes, announcements = boxes_in(reply), announcements_in(reply)
    statements = [announcement.text for announcement in reversed(announcements)]
    if boxes or announcements:
        found = final_answer(reply)
        if found is None:
            return None
        statements.insert(0, found.text)
    plain = _plain(reply)
    statements += reversed([match["after"] or match["before"] for match in _PICKED.finditer(plain)])
    for statement in map(_plain, statements):
        if letters := _letters(statement):
            return letters.pop() if len(letters) == 1 else None
    if boxes:
        return None
    if re.fullmatch(r"\(?[A-J][).:] [^\n]*", plain) and len(letters := _letters(plain)) == 1:
        return letters.pop()
    bold = set(map(as_letter, re.findall(r"\*\*([^*\n]{1,5})\*\*", reply))) - {None}
    return as_letter(plain.rpartition("\n")[2]) or (bold.pop() if len(bold) == 1 else None)


def _letters(statement: str) -> set[str]:
    """The letter with which a statement starts, and any that it offers as well."""
    if chosen := _CHOSEN.match(statement):
        return {chosen[1], *_ANOTHER.findall(statement[chosen.end() : chosen.end() + 200])}
    small = _SMALL.fullmatch(statement)
    return (
        {letter.upper() for letter in [small[1] or small[2], *re.findall(r"\(([a-j])\)", statement)]}
        if small
        else set()
    )


def _plain(text: str) -> str:
    return _MARKUP.sub("", _SPACE.sub(" ", text)).strip()
