"""Compares what a program printed with what it should have."""

import re
from decimal import Context, Decimal

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?")
_TOLERANCE = Decimal("1e-6")
_EXACT = Context(prec=60)


def same_output(actual: str, expected: str) -> bool:
    """Line by line and word by word, ignoring blank lines and spacing.

    A word that is expected as a decimal may be off by 1e-6, absolutely or relatively, but always by less than a half.
    An expected integer must be exact.
    """
    found, wanted = ([words for line in text.splitlines() if (words := line.split())] for text in (actual, expected))
    if found == wanted:
        return True
    if list(map(len, found)) != list(map(len, wanted)):
        return False
    return all(all(map(_same_word, line, other)) for line, other in zip(found, wanted, strict=True))


def _same_word(actual: str, expected: str) -> bool:
    if actual == expected:
        return True
    if max(len(actual), len(expected)) > 400 or not (_NUMBER.fullmatch(actual) and _NUMBER.fullmatch(expected)):
        return False
    if expected.lstrip("+-").isdigit():
        return not actual.lstrip("+-").isdigit() and Decimal(actual) == Decimal(expected)  # 3.0, but not 03
    error = abs(_EXACT.subtract(Decimal(actual), Decimal(expected)))
    return error <= _TOLERANCE * max(abs(Decimal(expected)), Decimal(1)) and error < Decimal("0.5")
