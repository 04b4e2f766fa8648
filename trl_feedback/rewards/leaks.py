"""Reads a task's gold answer, and finds feedback that gives it away."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from ..rollouts.tree import Attempt, Task, question_of
from ..text.boxes import boxes_in
from .answers.choices import as_letter

Gold = str | int | float | None

DEFAULT_COLUMN = "answer"  # stands for every column that is named like a gold answer
_GOLD_NAME = re.compile(
    r"(?:^|[\W_])(?:answers?|gold|gt|truth|solutions?|references?|expected|labels?|targets?|correct)(?:$|[\W_])", re.I
)
_NUMBER = re.compile(r"(?<![\w.^])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_LABELS = re.compile(
    r"\b(?:step|attempt|line|turn|critique|part)s? #?\d+(?:(?:,| and| or|, and) \d+)*\b|^[ \t]*\(?\d{1,2}[.)] +(?=\S)",
    re.I | re.M,
)
_ANSWER_IS = r"\\boxed\s*\{|####|\b(?:answer|result|solution|option|choice)\s*(?:is|was|should be|must be|equals|:|=)"
_STATEMENT = re.compile(rf"(?:{_ANSWER_IS})(?=([^\n]{{0,200}}))", re.I)
_ANNOUNCEMENT = re.compile(
    rf"(?:{_ANSWER_IS}|\bshould (?:get|be|have (?:been|got(?:ten)?))|\b(?:expected|wanted)\b"
    r"|\b(?:choose|pick|select)\b(?: option)?)(?=([^\n]{0,200}))",
    re.I,
)
_SENTENCE_END = re.compile(r"(?<=\n)|(?<=[.!?] )")


def gold_text(answer: Gold) -> str:
    """A cell of the column `answer` as text. It is empty if the cell is missing."""
    if isinstance(answer, float):
        return format(Decimal(repr(answer)), "f").removesuffix(".0") if answer == answer else ""
    return str(answer).strip() if isinstance(answer, str | int) else ""


class Secrets(NamedTuple):
    """The values that the feedback on one task must not give away."""

    gold: list[str]
    others: list[str]  # the values of other columns, which count only where they are stated to be the answer
    known: str  # what the model has read or written already
    is_unnamed: bool = False  # whether the gold answer, if there is one, must be among `others`

    @classmethod
    def of(cls, attempt: Attempt, column: str = DEFAULT_COLUMN) -> "Secrets":
        """Collect the secrets of an attempt's task. `column` has the gold answer; with `""`, nothing is secret."""
        task = attempt.task
        known = f"{question_of(task['prompt'])}\n{attempt.text}"
        if column != DEFAULT_COLUMN:
            return cls(list(_values(task.get(column))), [], known)
        gold = list(_gold_values(task))
        others = [gold_text(value) for name, value in task.items() if name != "prompt"]
        tests = str(task.get("tests") or "")  # their grader decides which expected values may be shown
        secret = [value for value in gold if not _positions(value, tests)]
        return cls(secret, list(filter(None, others)), known, is_unnamed=not gold and not tests)

    def are_in(self, feedback: str) -> bool:
        if any(gives_away(feedback, value, self.known) for value in self.gold):
            return True
        statements = _announced(feedback, _ANNOUNCEMENT if self.is_unnamed else _STATEMENT)
        return any(0 in _positions(value[:200], text) for text in statements for value in self.others)

    def removed_from(self, feedback: str) -> str:
        """The feedback without the sentences that hold a secret, or nothing if one spans several."""
        if not self.are_in(feedback):
            return feedback
        kept = "".join(part for part in _SENTENCE_END.split(feedback) if part.isspace() or not self.are_in(part))
        return "" if self.are_in(kept) else kept.strip()


def withhold_gold(failures: Iterable[Attempt], column: str = DEFAULT_COLUMN) -> None:
    """Take the gold answer out of the reward functions' feedback, before a retry or a critic reads it."""
    for failure in failures:
        if feedback := failure.grade.feedback:
            failure.grade.feedback = Secrets.of(failure, column).removed_from(feedback)
            failure.leaked |= failure.grade.feedback != feedback


def _gold_values(columns: Task) -> Iterator[str]:
    for name, value in columns.items():
        if name == "target" and "numbers" in columns:  # Countdown's is part of the question
            continue
        if _GOLD_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)) and not name.endswith(
            ("_rtol", "_atol", "_type", "_id")
        ):
            yield from _values(value)
        elif isinstance(value, dict):  # as in verl's `reward_model.ground_truth`
            yield from _gold_values(value)


def _values(cell: object) -> Iterator[str]:
    """Each answer in a cell. A worked solution stands for itself, and for the answer that it ends with."""
    if isinstance(cell, list | tuple | dict):
        for item in cell.values() if isinstance(cell, dict) else cell:
            yield from _values(item)
    elif isinstance(cell, str | int | float) and (text := gold_text(cell)):
        yield text
        endings = [box.text for box in boxes_in(text) if box.text] or _announced(text, _STATEMENT)
        yield from filter(None, (ending.strip().rstrip(".$*") for ending in endings[-1:]))


def gives_away(feedback: str, answer: Gold, question: str) -> bool:
    """Whether the feedback states the answer.

    Any mention counts, unless the question contains the answer too, or the answer is a letter. Then it counts only
    where it is announced, as in "the answer is 12".
    """
    gold = gold_text(answer).rpartition("####")[2].strip()
    if not _plain(gold):
        return False
    if letter := as_letter(gold):
        is_praised = re.search(rf"\b{letter}\)? is (?:the )?(?:correct|right)\b", feedback)
        announced = _announced(feedback, _ANNOUNCEMENT)
        return bool(is_praised) or any(re.match(rf"(?:\\text\{{\(?)?{letter}\b", text) for text in announced)
    if not _positions(gold, _LABELS.sub("", feedback)):
        return False
    if _positions(gold, question):
        return any(0 in _positions(gold, text) for text in _announced(feedback, _ANNOUNCEMENT))
    return True


def _announced(text: str, pattern: re.Pattern[str]) -> list[str]:
    return [re.sub(r"""^[\s:$*({\['"`]*(?:\w+\s*=\s*)?""", "", match[1]) for match in pattern.finditer(text)]


def _positions(gold: str, text: str) -> list[int]:
    """Where `gold` stands in `text` as a whole value: 18 is in "$18.00", and not in "180" or "1.8"."""
    gold, text = _plain(gold), _plain(text)
    if _NUMBER.fullmatch(gold):
        value = Decimal(gold.replace(",", ""))
        return [match.start() for match in _NUMBER.finditer(text) if Decimal(match[0].replace(",", "")) == value]
    characters = "".join(gold.split())
    if not characters or characters.lower() not in "".join(text.split()).lower():  # spares compiling a long pattern
        return []
    pattern = r"\s*".join(map(re.escape, characters))
    return [match.start() for match in re.finditer(rf"(?<![\w.]){pattern}(?!\w|\.\d)", text, re.IGNORECASE)]


def _plain(latex: str) -> str:
    text = re.sub(r"\\(?:text|boxed|mathrm)\{([^{}]*)\}", r" \1 ", latex)
    text = re.sub(r"\\[dt]?frac\s*\{([^{}]*)\}\s*\{([^{}]*)\}", r"\1/\2", text)
    return re.sub(r"\\left|\\right|\\?[$%]|\\[!,]|\^\{?\\circ\}?", "", text).strip()
