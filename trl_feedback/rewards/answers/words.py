"""Lists of the words that have a meaning in and around an answer."""

import re
from collections.abc import Callable, Iterable

Rule = tuple[str, str | Callable[[re.Match[str]], str]]  # a pattern, and what replaces it

CJK = r"[\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]"  # a letter of Chinese, Japanese or Korean
FUNCTIONS = frozenset(
    "sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan arccot ln log lg exp sqrt abs floor ceil".split()
)
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
).split()
# Beside one of these, a number is not the answer: "more than 5", "5 and a half".
CHANGE_THE_VALUE = frozenset(
    "not isn cannot never neither nor except but unless than least most above below over under beyond between up upto "
    "within half halves thirds fourths fifths tenths hundredths twice double triple doubled plus minus divided "
    "multiplied root power factorial reciprocal inverse opposite multiple multiples divisible mod modulo squared cubed "
    "ish wrong incorrect".split()
)
# Two letters are otherwise a product, and so are three without a vowel.
SHORT = frozenset("an as at be by if in is it no of on or so to up we he by my dry try why sky fly".split())
FILLERS = frozenset("a an the is are only exactly about approximately approx around roughly just".split())


def rewritten(text: str, rules: Iterable[Rule]) -> str:
    """`text` after each rule in turn."""
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text
