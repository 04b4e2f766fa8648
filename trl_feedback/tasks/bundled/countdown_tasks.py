"""`countdown-code`: generated puzzles, with demonstrations written by a solver."""

import itertools
import json
import random
from collections.abc import Iterator, Sequence
from fractions import Fraction

from ...records import Record
from ..format import chat, fenced

_SIZES = {"train": 2000, "test": 200}
TEST_FILE = """import re
from solution import expr, numbers, target

used = sorted(int(number) for number in re.findall("[0-9]+", expr))
print(used == sorted(numbers) and abs(eval(expr) - target) < 1e-5)
"""


def expressions(terms: Sequence[tuple[Fraction, str]]) -> Iterator[tuple[Fraction, str]]:
    """Every way to combine all the terms, each a value with its text."""
    if len(terms) == 1:
        yield terms[0]
    for i, j in itertools.permutations(range(len(terms)), 2):
        (a, left), (b, right) = terms[i], terms[j]
        rest = [term for index, term in enumerate(terms) if index not in (i, j)]
        for sign, value in {"+": a + b, "-": a - b, "*": a * b, **({"/": a / b} if b else {})}.items():
            text = f"{left} {sign} {right}"
            yield from expressions([*rest, (value, f"({text})" if rest else text)])


def solve(numbers: Sequence[int], target: int) -> str | None:
    terms = [(Fraction(number), str(number)) for number in numbers]
    return next((text for value, text in expressions(terms) if value == target), None)


def generate(split: str) -> Iterator[Record]:
    """The splits share no set of numbers."""
    rng = random.Random("countdown")
    sets = rng.sample(list(itertools.combinations(range(1, 31), 3)), sum(_SIZES.values()))
    for chosen in sets[: _SIZES["train"]] if split == "train" else sets[_SIZES["train"] :]:
        numbers = a, b, c = rng.sample(chosen, 3)
        target = rng.choice([n for n in (a + b + c, a + b - c, a * b - c, a * b + c, (a - b) * c) if 0 < n < 200])
        stub = f"numbers = {sorted(numbers)}\ntarget = {target}\nexpr = "
        files = {"solution.py": f'{stub}"{solve(sorted(numbers), target)}"\n', "test.py": TEST_FILE}
        prompt = chat(
            "Set `expr` to an expression of + - * / that uses each number once and equals the target.",
            "solution.py:\n" + fenced(f'{stub}""'),
            f"test.py:\n{fenced(TEST_FILE)}",
            'Make test.py print True. Reply with both files as JSON: {"solution.py": "...", "test.py": "..."}',
        )
        yield {"prompt": prompt, "numbers": sorted(numbers), "target": target, "demonstration": json.dumps(files)}
