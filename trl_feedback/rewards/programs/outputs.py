"""Compares what a program printed with what it should have."""

import re
from decimal import Context, Decimal

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?")
_TOLERANCE = Decimal("1e-6")
_FEWEST_PLACES = 5
_EXACT = Context(prec=60)


def same_output(actual: str, expected: str) -> bool:
    """Line by line and word by word, ignoring blank lines and spacing.

    A word that is expected as a decimal may be off by 1e-6, absolutely or relatively, but always by less than a half.
    Either of the two may also be the other one rounded to five decimals or more. An expected integer must be exact,
    unless the program prints a decimal.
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
    error = abs(_EXACT.subtract(Decimal(actual), Decimal(expected)))
    if expected.lstrip("+-").isdigit():
        return not actual.lstrip("+-").isdigit() and error <= _TOLERANCE  # 3.0, but not 03
    places = max(min(-int(Decimal(word).as_tuple().exponent) for word in (actual, expected)), _FEWEST_PLACES)
    is_rounded = error <= Decimal("0.5").scaleb(-places)
    return is_rounded or (error <= _TOLERANCE * max(abs(Decimal(expected)), Decimal(1)) and error < Decimal("0.5"))
