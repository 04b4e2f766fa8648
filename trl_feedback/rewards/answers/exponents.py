"""Numbers such as `4e33`, which math-verify reads as 4, or as a product with Euler's number."""

import re
from decimal import Decimal

_NUMERIC = re.compile(r"-?[\d.]+([eE][-+]?\d+|\s*\\(times|cdot)\s*10\^\{?-?\d+\}?)?")
_WITH_EXPONENT = re.compile(r"(?<![\d.])(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}(?!\d)")


def written_out(reply: str, gold: str) -> tuple[str, dict[str, str]]:
    """The reply with such numbers as plain decimals, and how each was written.

    Unless the gold answer is a number, `2e-1` may well mean Euler's, and the reply stays as it is.
    """
    originals: dict[str, str] = {}

    def expand(number: re.Match[str]) -> str:
        plain = format(Decimal(number[0]), "f")
        originals[plain] = number[0]
        return plain

    return _WITH_EXPONENT.sub(expand, reply) if _NUMERIC.fullmatch(gold.strip("$ ")) else reply, originals


def as_written(answer: str, originals: dict[str, str]) -> str:
    return re.sub(r"[\d.]*\d", lambda number: originals.get(number[0], number[0]), answer)
