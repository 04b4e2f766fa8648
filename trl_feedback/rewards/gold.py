"""The column `answer` as text."""

from decimal import Decimal

Gold = str | int | float | None


def gold_text(answer: Gold) -> str:
    if isinstance(answer, float):
        return format(Decimal(repr(answer)), "f").removesuffix(".0") if answer == answer else ""
    return str(answer).strip() if isinstance(answer, str | int) else ""
