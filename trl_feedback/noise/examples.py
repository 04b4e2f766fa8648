"""Calibration examples: labelled completions, or gold answers with corrupted copies."""

import math
import os
import random
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..rewards.answers.choices import as_letter
from ..rewards.leaks import gold_text
from ..rollouts.tree import Task, Text, as_text
from ..tasks import own
from ..tasks.cells import SplitFilter, is_blank, keyword, split_cell, structured
from ..tasks.files import TABLES, Located, canonical, read_rows, suffix_of
from ..tasks.layouts import is_header
from ..tasks.load import load_split

Source: TypeAlias = str | os.PathLike[str] | Iterable[Task]

_PROMPTS = ("prompt", "question", "problem")
_REPLIES = "completion response reply generation prediction model_output model_answer model_response".split()
_REPLIES_IF_LABELLED = ("output", "candidate", "attempt")  # in a file of tasks, these mean other things
_LABELS = "label is_correct correct is_right correctness human_label labels grade verdict passed".split()
_GRADED_COLUMNS = (*own.CODE.columns, *own.CODE.optional, *own.MATHS.columns, *own.MATHS.optional)
_PAIRS = """true/false t/f yes/no y/n correct/incorrect right/wrong pass/fail passed/failed good/bad valid/invalid
    positive/negative accept/reject accepted/rejected \u2713/\u2717 \u2714/\u2718 \u2705/\u274c""".split()
_WORDS = {word: place == 0 for pair in _PAIRS for place, word in enumerate(pair.split("/"))}


class Labelled(NamedTuple):
    """A completion of which it is known whether it is right."""

    task: Task
    completion: Text
    is_right: bool
    ids: list[int] | None = None  # known only for the policy's own attempts


def read_examples(
    dataset: Source, seed: int, split: str | None = None, own_reward: bool = True
) -> tuple[list[Labelled], str]:
    """The examples, and where their truth comes from: "labelled" or "corrupted"."""
    rng, examples, rows = random.Random(seed), [], _rows(dataset, split, own_reward)
    is_labelled, numbers = any(_has_labels(row) for _, row in rows), set[float]()
    for where, row in rows:
        try:
            examples += [_labelled(row, numbers)] if is_labelled else _corrupted(row, rng)
        except ValueError as error:
            raise ValueError(f"Calibration data, {where}: {str(error).rstrip('.')}.") from error
    return examples, "labelled" if is_labelled else "corrupted"


def _rows(dataset: Source, split: str | None, own_reward: bool) -> list[Located]:
    if not isinstance(dataset, str | os.PathLike):
        return [(f"row {number}", dict(row)) for number, row in enumerate(dataset)]
    path = Path(dataset).expanduser()
    if path.is_file() and _has_labels(next(read_rows(path, _is_header), ("", {}))[1]):
        return _rows_of_file(path, split, own_reward)
    return _rows(load_split(dataset, split, None, None, own_reward=False, must_split=True), None, own_reward)


def _is_header(columns: Collection[str]) -> bool:
    return is_header(columns) or (len(columns) > 1 and _column(columns, _REPLIES) is not None)


def _rows_of_file(path: Path, split: str | None, own_reward: bool) -> list[Located]:
    splits, is_table = SplitFilter(str(path), split), suffix_of(path) in TABLES
    kept = []
    for where, row in read_rows(path, _is_header):
        if splits.keeps(where, split_cell(row)):
            named = {canonical(name) if canonical(name) in _GRADED_COLUMNS else name: row[name] for name in row}
            kept.append((f"{path}, {where}", named))
    splits.require_some()
    if not kept:
        raise ValueError(f"{path} has no examples{splits.others}.")
    for name in kept[0][1] if is_table else ():
        cells = [row[name] for _, row in kept]
        is_reply = canonical(name) in (*_REPLIES, *_REPLIES_IF_LABELLED)
        values = [cell or "" for cell in cells] if is_reply else own.from_cells(name, cells, not own_reward)
        for (_, row), value in zip(kept, values, strict=True):
            row[name] = value
    for where, row in kept if is_table and not own_reward else ():
        try:
            own.check_figure(row.get("answer"))
        except ValueError as error:
            raise ValueError(f"{where}: {error}.") from error
    return kept


def _column(columns: Collection[str], names: Iterable[str]) -> str | None:
    """The first of `names` that is among the columns, as they spell it."""
    spelt = {canonical(column): column for column in columns}
    return next((spelt[name] for name in names if name in spelt), None)


def _has_labels(row: Task) -> bool:
    """Whether it has a reply or a verdict, and so is not just a task. Half of such a pair is an error later."""
    label = _column(row, _LABELS[:5])
    has_verdict = label is not None and _truth(row[label]) is not None
    is_paired = _column(row, _LABELS) is not None and _column(row, _REPLIES_IF_LABELLED) is not None
    return has_verdict or is_paired or _column(row, _REPLIES) is not None


def _labelled(row: Task, numbers: set[float]) -> Labelled:
    """Read a row that has a completion and its label. `numbers` gathers the labels that are numbers."""
    prompt, label = _column(row, _PROMPTS), _column(row, _LABELS)
    replies = [name for name in row if canonical(name) in _REPLIES]
    reply = _column(row, [*_REPLIES, *_REPLIES_IF_LABELLED])
    if prompt is None or reply is None or label is None or (len(replies) > 1 and canonical(reply) != "completion"):
        raise ValueError(
            f"a labelled row needs 'prompt', 'completion' and 'label', but the columns are {list(row)}. Rename them "
            "or, to measure on corrupted gold answers, keep only 'prompt' and 'answer'."
        )
    if row[reply] is None:
        raise ValueError(f"{reply!r} is missing.")
    if (is_right := _truth(row[label])) is None:
        raise ValueError(
            f"{label!r} must be true or false, yes or no, right or wrong, or 1 or 0, but got {row[label]!r}."
        )
    numbers.add(_number(row[label]))
    if {0, -1} <= numbers:
        raise ValueError(f"{label!r} has both 0 and -1, so one may mean no label. Give every wrong answer the same.")
    task = {name: value for name, value in row.items() if name not in (reply, label)}
    task |= {name: structured(task[name]) for name in ("tests", "hidden_tests") if name in task}
    task["prompt"], completion = own.text_or_chat(row, prompt), row[reply]
    if isinstance(completion, dict):
        completion = [completion]
    elif not is_blank(completion):
        completion = own.text_or_chat(row, reply)
    return Labelled(task, _like(task["prompt"], completion), is_right)


def _truth(label: object) -> bool | None:
    return {1.0: True, 0.0: False, -1.0: False}.get(_number(label), _WORDS.get(keyword(label).rstrip("\ufe0f")))


def _number(label: object) -> float:
    try:
        return float(str(label).replace("\u2212", "-"))
    except ValueError:
        return math.nan


def _corrupted(row: Task, rng: random.Random) -> list[Labelled]:
    """A right and a wrong completion that differ only in the answer."""
    gold = gold_text(row.get("answer"))
    if not gold or "prompt" not in row:
        raise ValueError(
            "a row needs 'prompt', and either 'completion' with 'label' or a gold 'answer', but it has "
            f"{[name for name, value in row.items() if value is not None]}."
        )
    box, solution = f"\\boxed{{{gold}}}", row.get("solution") or ""
    right, wrong = solution if box in solution else f"The answer is {box}.", corrupt(gold, rng)
    # The answer changes wherever it stands, as it would after a real slip.
    changed = re.sub(rf"(?<![\w.]){re.escape(gold)}(?!\w|\.\d)", lambda _: wrong, right)
    return [Labelled(row, _like(row["prompt"], right), True), Labelled(row, _like(row["prompt"], changed), False)]


def corrupt(gold: str, rng: random.Random) -> str:
    """A plausible wrong answer: another letter, or one of its numbers slightly off, doubled or with a digit more."""
    if letter := as_letter(gold):
        return rng.choice([other for other in "ABCD" if other != letter])
    gold = re.sub(r"frac ?(\d)(\d)", r"frac{\1}{\2}", gold)  # or doubling its digits would leave its value alone
    numbers = list(re.finditer(r"\d+", gold))
    if not numbers:
        return f"2{gold}" if re.fullmatch(r"\\\w+|[a-z]", gold) else "\\text{none of these}"
    chosen = rng.choice(numbers)
    value = int(chosen[0])
    slips = [value + 1, value - 1, value + 2, value + 10, value * 2, value // 2, value * 10 + 5]
    slip = rng.choice([number for number in slips if number >= 0 and str(number).rstrip("0") != str(value).rstrip("0")])
    return f"{gold[: chosen.start()]}{slip}{gold[chosen.end() :]}"


def _like(prompt: Text, completion: Text) -> Text:
    """The completion in the form that TRL would give it for this prompt."""
    if isinstance(prompt, str):
        return as_text(completion)
    return [{"role": "assistant", "content": completion}] if isinstance(completion, str) else completion
