"""Finds feedback that gives the gold answer away."""

import re
from decimal import Decimal

from .answers.choices import as_letter
from .gold import Gold, gold_text

_NUMBER = re.compile(r"(?<![\w.^])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_LABELS = re.compile(
    r"\b(?:step|attempt|line|turn|critique|part)s? #?\d+(?:(?:,| and| or|, and) \d+)*\b|^\s*\(?\d{1,2}[.)] +(?=\S)",
    re.I | re.M,
)
_ANNOUNCEMENT = re.compile(
    r"(?:\\boxed\s*\{|####|\b(?:answer|result|solution|option|choice)\s*(?:is|should be|must be|equals|:|=)"
    r"|\bshould (?:get|have got(?:ten)?)|\b(?:choose|pick|select)\b(?: option)?)(?=([^\n]{0,200}))",
    re.IGNORECASE,
)


def gives_away(feedback: str, answer: Gold, question: str) -> bool:
    """Whether the feedback states the answer.

    Any mention counts, unless the question contains the answer too, or the answer is a letter. Then it counts only
    where it is announced, as in "the answer is 12".
    """
    gold = gold_text(answer).rpartition("####")[2].strip()
    if not gold:
        return False
    announced = [re.sub(r"^[\s:$*({\[]*(?:\w+\s*=\s*)?", "", match[1]) for match in _ANNOUNCEMENT.finditer(feedback)]
    if letter := as_letter(gold):
        is_praised = re.search(rf"\b{letter}\)? is (?:the )?(?:correct|right)\b", feedback)
        return bool(is_praised) or any(re.match(rf"(?:\\text\{{\(?)?{letter}\b", text) for text in announced)
    if _positions(gold, question):
        return any(0 in _positions(gold, text) for text in announced)
    return bool(_positions(gold, _LABELS.sub("", feedback)))


def _positions(gold: str, text: str) -> list[int]:
    """Where `gold` stands in `text` as a whole value: 18 is in "$18.00", and not in "180" or "1.8"."""
    gold, text = _plain(gold), _plain(text)
    if _NUMBER.fullmatch(gold):
        value = Decimal(gold.replace(",", ""))
        return [match.start() for match in _NUMBER.finditer(text) if Decimal(match[0].replace(",", "")) == value]
    pattern = r"\s*".join(map(re.escape, "".join(gold.split())))
    return [match.start() for match in re.finditer(rf"(?<![\w.]){pattern}(?!\w|\.\d)", text, re.IGNORECASE)]


def _plain(latex: str) -> str:
    text = re.sub(r"\\(?:text|boxed|mathrm)\{([^{}]*)\}", r" \1 ", latex)
    text = re.sub(r"\\[dt]?frac\s*\{([^{}]*)\}\s*\{([^{}]*)\}", r"\1/\2", text)
    return re.sub(r"\\left|\\right|\\?[$%]|\\[!,]|\^\{?\\circ\}?", "", text).strip()
