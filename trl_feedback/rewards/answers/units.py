"""Units of measurement: which words are units, and how two of them convert."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

_PREFIXES = {"f": -15, "p": -12, "n": -9, "μ": -6, "u": -6, "m": -3, "c": -2, "d": -1, "h": 2, "k": 3, "M": 6, "G": 9}
_SPELLED = dict(
    zip("femto pico nano micro micro milli centi deci hecto kilo mega giga".split(), _PREFIXES.values(), strict=True)
)
# Each metric unit: its size in the first of its kind, the prefixes that its symbol takes, and its names.
_METRIC = {
    "m": ("length", "1", "fnμumcdk", "meter metre"),
    "g": ("mass", "1", "nμumk", "gram"),
    "s": ("time", "1", "pnμm", "second"),
    "L": ("length^3", "0.001", "μumd", "liter litre"),
    "Hz": ("time^-1", "1", "kMG", "hertz"),
    "N": ("mass length time^-2", "1000", "μmkM", "newton"),
    "Pa": ("mass length^-1 time^-2", "1000", "mhkMG", "pascal"),
    "J": ("mass length^2 time^-2", "1000", "nμmkMG", "joule"),
    "Wh": ("mass length^2 time^-2", "3.6e6", "kMG", ""),
    "W": ("mass length^2 time^-3", "1000", "μmkMG", "watt"),
    "eV": ("electronvolt", "1", "mkMG", "electronvolt"),
    "cal": ("calorie", "1", "k", ""),
    "A": ("current", "1", "nμumk", "ampere amp"),
    "V": ("voltage", "1", "μumkM", "volt"),
    "Ω": ("voltage current^-1", "1", "μmkMG", "ohm"),
    "F": ("F", "1", "pnμum", "farad"),  # or Fahrenheit
    "C": ("C", "1", "pnμum", "coulomb"),  # or Celsius
    "H": ("inductance", "1", "nμum", "henry"),
    "T": ("field", "1", "nμm", "tesla"),
    "Wb": ("flux", "1", "μm", "weber"),
    "mol": ("amount", "1", "nμmk", "mole"),
    "M": ("amount length^-3", "1000", "nμm", "molar"),
    "K": ("kelvin", "1", "", "kelvin"),
}
# For each kind of quantity, the size of other units and their names. A name of four letters or more also takes an "s".
_OTHERS = {
    "length": {
        "1e-6": "micron",
        "1e-10": "Å angstrom",
        "0.001": "毫米 ミリメートル 밀리미터",
        "0.01": "厘米 センチ センチメートル 센티미터",
        "0.1": "分米",
        "1": "米 メートル 미터",
        "1000": "千米 公里 キロメートル 킬로미터",
        "0.0254": "in inch inches",
        "0.3048": "ft foot feet",
        "0.9144": "yd yard",
        "1609.344": "mi mile",
    },
    "mass": {
        "1": "克 グラム 그램",
        "1000": "千克 公斤 キログラム 킬로그램",
        "1e6": "tonne 吨",
        "453.59237": "lb lbs",
        "28.349523125": "oz ounce",
    },
    "time": {
        "1": "sec secs 秒 초",
        "60": "min mins minute 分钟 分間",
        "3600": "h hr hrs hour 小时 時間 시간",
        "86400": "day days 天",
        "604800": "week",
    },
    "calendar": {"1": "month", "12": "yr year 年"},
    "length^3": {"1e-6": "ml 毫升", "0.001": "l 升 リットル 리터"},
    "money": {"0.01": "cent", "1": "dollar"},
    "mass length^-1 time^-2": {"101325000": "atm", "1e8": "bar", "101325000/760": "mmHg torr", "6894757": "psi"},
    "turn time^-1": {"1/60": "rpm"},
    "voltage current^-1": {"1": "ohms"},
    "C": {"1": "celsius"},
    "F": {"1": "fahrenheit"},
    "morning": {"1": "a.m AM"},
    "afternoon": {"1": "p.m PM pm"},
}


def _named_units() -> Iterator[tuple[str, str, Fraction]]:
    """Each name, with its kind and its size."""
    for symbol, (kind, size, prefixes, names) in _METRIC.items():
        powers = {symbol: 0} | {prefix + symbol: _PREFIXES[prefix] for prefix in prefixes}
        powers |= {prefix + name: power for name in names.split() for prefix, power in (_SPELLED | {"": 0}).items()}
        yield from ((name, kind, Fraction(size) * Fraction(10) ** power) for name, power in powers.items())
    for kind, sizes in _OTHERS.items():
        yield from ((name, kind, Fraction(size)) for size, names in sizes.items() for name in names.split())


_UNITS = {
    name + plural: (kind, size)
    for name, kind, size in _named_units()
    for plural in (("", "s") if len(name) >= 4 else ("",))
}
# A unit that is not listed equals only itself.
_SYMBOL = re.compile(rf"μ\w+|[{''.join(_PREFIXES)}T](?:[A-Z][a-z]?|bps|bar)|[MG][gms]|S")
_POWER_BEFORE = {"square": 2, "sq": 2, "cubic": 3, "平方": 2, "立方": 3}
_POWER_AFTER = {"squared": 2, "cubed": 3}
NAMES = frozenset({*_UNITS, *_POWER_BEFORE, "mph", "kph", "rad", "deg", "dB"})


class Unit(NamedTuple):
    """A unit of measurement, as its dimensions and its size in their base units."""

    kinds: frozenset[tuple[str, int]]  # each with its power
    size: Fraction


def read_unit(words: Sequence[str]) -> Unit | None:
    """The unit with which `words` start, such as `m / s ^2`. A noun such as "apples" is none."""
    factors: list[tuple[str, Fraction, int]] = []
    sign = power = 1
    for word in words:
        if named := _UNITS.get(word) or (len(word) > 3 and _UNITS.get(word.lower())):
            factors.append((*named, sign * power))
            power = 1
        elif word.startswith("_") or _SYMBOL.fullmatch(word):  # the base of a numeral, or a unit of unknown size
            factors.append((word, Fraction(1), sign))
        elif word in ("/", "per"):
            sign = -1
        elif word in _POWER_BEFORE:
            power = _POWER_BEFORE[word]
        elif factors and (word in _POWER_AFTER or word.startswith("^")):
            kind, size, so_far = factors.pop()
            factors.append((kind, size, so_far * (_POWER_AFTER.get(word) or int(word[1:]))))
        elif word not in ("*", "°", "rad"):
            break
    return _product(factors) if factors else None


def _product(factors: list[tuple[str, Fraction, int]]) -> Unit:
    kinds: Counter[str] = Counter()
    total = Fraction(1)
    for kind, size, power in factors:
        for base, _, exponent in (part.partition("^") for part in kind.split()):
            kinds[base] += power * int(exponent or 1)
        total *= size**power
    return Unit(frozenset(item for item in kinds.items() if item[1]), total)
