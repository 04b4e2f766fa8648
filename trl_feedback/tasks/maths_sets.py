"""Published sets of maths problems."""

import re

from .files import Row
from .format import Format, NotGradable, chat, text

BOX_THE_ANSWER = "Reason step by step, and put your final answer in \\boxed{}."


def _task(question: str, answer: str, solution: str = "") -> Row:
    if not answer.strip():
        raise NotGradable("it has no answer")
    return {"prompt": chat(question, BOX_THE_ANSWER), "answer": answer.strip(), "solution": solution}


def _gsm8k(row: Row) -> Row:
    """The answer follows `####`. A set with the same columns may give the bare answer."""
    working, marker, answer = text(row, "answer").rpartition("####")
    if not marker:
        return _task(text(row, "question"), answer)
    answer = re.sub(r"(?<=\d),(?=\d{3}\b)", "", answer.strip())
    return _task(text(row, "question"), answer, f"{re.sub(r'<<.*?>>', '', working)}The answer is \\boxed{{{answer}}}.")


def _math(row: Row) -> Row:
    task = _task(text(row, "problem"), text(row, "answer", required=False), text(row, "solution", required=False))
    return task | {column: row[column] for column in ("subject", "level", "problem_type", "source") if column in row}


GSM8K = Format("GSM8K", ("question", "answer"), _gsm8k)
MATH = Format("MATH-500 or OpenR1-Math", ("problem", "answer"), _math, ("solution",))
