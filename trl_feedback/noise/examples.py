"""Calibration examples: labelled completions, or gold answers with corrupted copies."""

import os
import random
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ..rewards.answers.choices import as_letter
from ..rewards.gold import gold_text
from ..rollouts.tree import Task, Text, as_text

Source: TypeAlias = str | os.PathLike[str] | Iterable[Task]

_LABEL_COLUMNS = ("label", "is_correct", "correct")
_TEST_COLUMNS = ("tests", "hidden_tests", "test_setup", "entry_point", "starter_code")
_WORDS = {"true": True, "yes": True, "correct": True}
_WORDS |= {"false": False, "no": False, "incorrect": False, "wrong": False}


class Labelled(NamedTuple):
    task: Task
    completion: Text
    is_right: bool
    ids: list[int] | None = None  # known only for the policy's own attempts


def read_examples(dataset: Source, seed: int, split: str | None = None) -> tuple[list[Labelled], str]:
    """The examples, and where their truth comes from: "labelled" or "corrupted"."""
    rng, examples, source = random.Random(seed), [], ""
    for where, row in _rows(dataset, split):
        try:
            source = source or ("labelled" if "completion" in row else "corrupted")
            examples += [_labelled(row)] if source == "labelled" else _corrupted(row, rng)
        except ValueError as error:
            raise ValueError(f"Calibration data, {where}: {error}") from error
    return examples, source


def _rows(dataset: Source, split: str | None) -> Iterable[tuple[str, Task]]:
    if isinstance(dataset, str | os.PathLike):
        from ..tasks.files import canonical, read_rows
        from ..tasks.load import load_tasks

        def is_labelled(columns: Iterable[str]) -> bool:
            return "completion" in map(canonical, columns)

        def named(row: Task) -> Task:
            known = ("prompt", "completion", "answer", "answer_rtol", "answer_atol", *_TEST_COLUMNS, *_LABEL_COLUMNS)
            return {canonical(name) if canonical(name) in known else name: value for name, value in row.items()}

        path = Path(dataset)
        try:
            has_labels = path.is_file() and is_labelled(next(read_rows(path, is_labelled), ("", {}))[1])
        except ValueError:
            has_labels = path.suffix.lower() not in (".csv", ".tsv")  # a table may just have a title above its tasks
        if has_labels:
            return _of_split(path, [(where, named(row)) for where, row in read_rows(path, is_labelled)], split)
        return _numbered(load_tasks(dataset, split))
    return _numbered(dataset)


def _of_split(path: Path, rows: Iterable[tuple[str, Task]], split: str | None) -> list[tuple[str, Task]]:
    from ..tasks.cells import SplitFilter, is_total, split_cell

    splits = SplitFilter(str(path), split)
    kept = [
        (f"{path}, {where}", row) for where, row in rows if not is_total(row) and splits.keeps(where, split_cell(row))
    ]
    if not kept:
        raise ValueError(f"{path} has no examples{splits.others}.")
    return kept


def _numbered(rows: Iterable[Task]) -> list[tuple[str, Task]]:
    return [(f"row {number}", dict(row)) for number, row in enumerate(rows)]


def _labelled(row: Task) -> Labelled:
    from ..tasks.cells import structured
    from ..tasks.own import prompt_of

    column = next((name for name in _LABEL_COLUMNS if name in row), None)
    if column is None or "prompt" not in row or "completion" not in row:
        raise ValueError(f"a labelled row needs 'prompt', 'completion' and 'label', but the columns are {list(row)}.")
    if row["completion"] is None:
        raise ValueError("'completion' is missing.")
    if (is_right := _truth(str(row[column]).strip().lower())) is None:
        raise ValueError(f"{column!r} must be true or false, or 1 or 0, but got {row[column]!r}.")
    task = {name: value for name, value in row.items() if name not in ("completion", column)}
    task |= {name: structured(task[name]) for name in ("tests", "hidden_tests") if name in task}
    task["prompt"], completion = prompt_of(task), row["completion"]
    return Labelled(
        task, _like(task["prompt"], completion if isinstance(completion, list) else str(completion)), is_right
    )


def _truth(label: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(label))
    except ValueError:
        return _WORDS.get(label)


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
