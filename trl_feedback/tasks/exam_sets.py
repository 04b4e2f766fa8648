"""Published sets of questions with a final answer: maths problems, multiple choice and science exams."""

import random
import re
from collections.abc import Sequence

from ..records import Record
from .cells import structured
from .format import Format, NotGradable, chat, text

_BOX_THE_ANSWER = "Reason step by step, and put your final answer in \\boxed{}."

_LETTERS = "ABCDEFGHIJ"
_NEEDS_PICTURE = "it needs a picture"
_THEOREM_HINTS = {
    "bool": "The answer is True or False.",
    "option": "The answer is the capital letter of one option.",
    "integer": "The answer is an integer.",
    "float": "The answer is a number, with no unit.",
    "list of integer": "The answer is a list of integers, such as [1, 2, 3].",
    "list of float": "The answer is a list of numbers, such as [1.5, 2.0, 3.25].",
}


def _maths_task(question: str, answer: str, solution: str = "") -> Record:
    if not answer.strip():
        raise NotGradable("it has no answer")
    return {"prompt": chat(question, _BOX_THE_ANSWER), "answer": answer.strip(), "solution": solution}


def _gsm8k(row: Record) -> Record:
    """Convert a GSM8K row, whose answer follows `####`. A set with the same columns may give the bare answer."""
    working, marker, answer = text(row, "answer").rpartition("####")
    if not marker:
        return _maths_task(text(row, "question"), answer)
    answer = re.sub(r"(?<=\d),(?=\d{3}\b)", "", answer.strip())
    return _maths_task(
        text(row, "question"), answer, f"{re.sub(r'<<.*?>>', '', working)}The answer is \\boxed{{{answer}}}."
    )


def _math(row: Record) -> Record:
    task = _maths_task(text(row, "problem"), text(row, "answer", required=False), text(row, "solution", required=False))
    return task | {column: row[column] for column in ("subject", "level", "problem_type", "source") if column in row}


def _choice(question: str, choices: Sequence[str], right: int) -> Record:
    listed = "\n".join(
        f"{letter}. {choice.strip()}" for letter, choice in zip(_LETTERS, choices, strict=False) if choice
    )
    instruction = "Reason step by step, and put the letter of your answer in \\boxed{}."
    return {"prompt": chat(question, listed, instruction), "answer": _LETTERS[right]}


def _mmlu_pro(row: Record) -> Record:
    choices, right = structured(row["options"]), int(text(row, "answer_index"))
    if not (isinstance(choices, list) and 0 <= right < len(choices) <= len(_LETTERS)):
        raise ValueError(f"'options' must be a list of up to 10 with an item {right}, but got {choices!r:.100}")
    task = _choice(text(row, "question"), ["" if choice == "N/A" else str(choice) for choice in choices], right)
    return task | {"task_id": text(row, "question_id", required=False), "category": row.get("category")}


def _gpqa(row: Record) -> Record:
    """Convert a GPQA row.

    The right answer is always stored first, so the choices are shuffled, the same way at every load.
    """
    question, choices = text(row, "question"), [text(row, column) for column in GPQA.columns[1:]]
    order = random.Random(question).sample(range(4), 4)
    task = _choice(question, [choices[index] for index in order], order.index(0))
    return task | {"task_id": text(row, "record_id", required=False), "category": row.get("high_level_domain")}


def _olympiadbench(row: Record) -> Record:
    question, answers = [text(row, "context", required=False), text(row, "question")], structured(row["final_answer"])
    if re.search(r"<img_\d+>", "".join(question)) or row.get("modality") == "Multimodal":
        raise NotGradable(_NEEDS_PICTURE)
    if not answers:
        raise NotGradable("it asks for a proof")
    answer = ", ".join(
        str(part).replace("$", "").strip() for part in (answers if isinstance(answers, list) else [answers])
    )
    unit, errors = text(row, "unit", required=False), re.findall(r"[^,\s]+", text(row, "error", required=False))
    hints = [f"Give the answer in {unit}, without the unit."] if unit else []
    if str(row["is_multiple_answer"]).lower() == "true":
        hints.append("Separate the answers with commas.")
    return {
        "task_id": text(row, "id", required=False),
        "prompt": chat(*question, " ".join([_BOX_THE_ANSWER, *hints])),
        "answer": answer.removesuffix("."),
        "answer_atol": min(map(float, errors), default=None),
        "category": row.get("subfield"),
    }


def _theoremqa(row: Record) -> Record:
    """Convert a TheoremQA row.

    The tolerances are those of its authors' grader: 4% for a real number, and rounding for an integer.
    """
    kind, answer = text(row, "answer_type", required=False), row["answer"]
    if kind not in _THEOREM_HINTS:  # another set that happens to have these columns
        return _gsm8k(row)
    if row.get("picture") not in (None, "", "NONE"):
        raise NotGradable(_NEEDS_PICTURE)
    answer = str(answer) if isinstance(answer, list | bool) else text(row, "answer").strip()
    return {
        "prompt": chat(text(row, "question"), f"{_BOX_THE_ANSWER} {_THEOREM_HINTS[kind]}"),
        "answer": answer.strip("()").upper() if kind == "option" else answer,
        "answer_rtol": 0.04 if kind.endswith("float") else None,
        "answer_atol": 0.499 if kind.endswith("integer") else None,
        "category": kind,
    }


GSM8K = Format(("question", "answer"), _gsm8k)
MATH = Format(("problem", "answer"), _math, ("solution",))
MMLU_PRO = Format(("question", "options", "answer_index"), _mmlu_pro, ("question_id", "category"))
GPQA = Format(
    ("question", "correct_answer", "incorrect_answer_1", "incorrect_answer_2", "incorrect_answer_3"),
    _gpqa,
    ("record_id", "high_level_domain"),
)
OLYMPIADBENCH = Format(
    ("question", "final_answer", "is_multiple_answer"),
    _olympiadbench,
    ("id", "context", "unit", "error", "subfield", "modality"),
)
THEOREMQA = Format(("question", "answer", "answer_type"), _theoremqa, ("picture", "solution"))
