"""Reads the letter that a reply chooses in a multiple-choice question."""

import re

_MARKUP = re.compile(r"\\(?:text|textbf|mathrm|mathbf|left|right)\b|[*$]|\\[()\[\] ]")
_ALONE = re.compile(r"[\s{(\[]*([A-J])[\s})\].]*")
_SMALL_IN_A_BOX = re.compile(r"\\boxed\{[\s{(]*([a-j])[\s})]*\}")
_ANNOUNCED = re.compile(r"\\boxed|(?i:\b(?:answer|choice|option)\b\s*(?:is\b\s*:?|:))")
# A letter that is not the first word of a sentence, such as "A number" or "I think", and not one of several.
_CHOSEN = re.compile(
    r"[\s{(\[]*(?i:option\s+|choice\s+)?\(?([A-J])(?=[ \t]*(?:$|[\n).:,}\]])|(?<![AI]) | (?:because|since|as)\b)"
    r"(?![)\s}]*(?:,|/| |or\b|and\b)(?:\s*(?:maybe|perhaps|possibly))?[\s({]*(?:\\boxed[\s({]*)?[A-J]\b(?! [a-z]))"
)


def as_letter(text: str) -> str | None:
    """The letter, if that is all there is in `text`."""
    match = _ALONE.fullmatch(_MARKUP.sub("", text))
    return match[1] if match else None


def chosen_letter(reply: str) -> str | None:
    """The letter after the last `\\boxed` or "the answer is", or at the start of the reply, or on its last line."""
    plain = _SMALL_IN_A_BOX.sub(lambda box: f"\\boxed{{{box[1].upper()}}}", _MARKUP.sub("", reply).strip())
    announcements = list(_ANNOUNCED.finditer(plain))
    boxes = [match for match in announcements if match[0] == "\\boxed"]
    if len(boxes) > 1 and re.fullmatch(r"[\s{}()A-J,]*(?:or|and)?\s*", plain[boxes[-2].end() : boxes[-1].start()]):
        return None
    for announcement in reversed(boxes[-1:] or announcements):
        if match := _CHOSEN.match(plain, announcement.end()):
            return match[1]
    if boxes:
        return None
    leading = re.match(r"\(?([A-J])[).:] [^\n]*$", plain)
    return leading[1] if leading else as_letter(plain.rpartition("\n")[2])
