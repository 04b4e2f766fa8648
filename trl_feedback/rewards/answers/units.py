"""Units of measurement: which words are units, and how two of them convert."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

# For each kind of quantity, the size of a unit and its names. A name of four letters or more also takes an "s".
_TABLE = {
    "length": {
        "1e-9": "nm nanometer nanometre",
        "1e-6": "μm micrometer micrometre micron",
        "1e-10": "Å angstrom",
        "0.001": "mm millimeter millimetre 毫米",
        "0.01": "cm centimeter centimetre 厘米",
        "0.1": "dm decimeter decimetre 分米",
        "1": "m meter metre 米",
        "1000": "km kilometer kilometre 千米 公里",
        "0.0254": "in inch inches",
        "0.3048": "ft foot feet",
        "0.9144": "yd yard",
        "1609.344": "mi mile",
    },
    "mass": {
        "0.001": "mg milligram",
        "1": "g gram 克",
        "1000": "kg kilogram 千克 公斤",
        "453.59237": "lb lbs",
        "28.349523125": "oz ounce",
    },
    "time": {
        "1e-9": "ns nanosecond",
        "1e-6": "μs microsecond",
        "0.001": "ms millisecond",
        "1": "s sec secs second 秒",
        "60": "min mins minute 分钟",
        "3600": "h hr hrs hour 小时",
        "86400": "day days 天",
        "604800": "week",
    },
    "calendar": {"1": "month", "12": "yr year 年"},
    "volume": {"0.001": "ml mL milliliter millilitre", "1": "l L liter litre"},
    "money": {"0.01": "cent", "1": "dollar"},
    "energy": {"1": "J joule", "1000": "kJ"},
    "particle energy": {"1": "eV", "1e3": "keV", "1e6": "MeV", "1e9": "GeV"},
    "force": {"1": "N newton", "1000": "kN"},
    "power": {"1": "W watt", "1000": "kW", "1e6": "MW"},
    "pressure": {"1": "Pa pascal", "1000": "kPa", "1e6": "MPa", "101325": "atm"},
    "frequency": {"1": "Hz hertz", "1e3": "kHz", "1e6": "MHz", "1e9": "GHz"},
    "voltage": {"0.001": "mV", "1": "V volt", "1000": "kV"},
    "current": {"0.001": "mA", "1": "A ampere"},
    "resistance": {"1": "Ω ohm ohms"},
    "amount": {"1": "mol mole"},
    "kelvin": {"1": "K kelvin"},
    "celsius": {"1": "C celsius"},
    "fahrenheit": {"1": "F fahrenheit"},
    "morning": {"1": "a.m"},
    "afternoon": {"1": "p.m"},
}
_UNITS = {
    name + plural: (kind, Fraction(size))
    for kind, sizes in _TABLE.items()
    for size, names in sizes.items()
    for name in names.split()
    for plural in (("", "s") if len(name) >= 4 else ("",))
}
_POWER_BEFORE = {"square": 2, "sq": 2, "cubic": 3, "平方": 2, "立方": 3}
_POWER_AFTER = {"squared": 2, "cubed": 3}
NAMES = frozenset({*_UNITS, *_POWER_BEFORE, "mph", "kph", "rpm", "rad", "deg", "dB", "kWh"})


class Unit(NamedTuple):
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
        elif word.startswith("_"):
            factors.append((f"base {word}", Fraction(1), 1))
        elif word in ("/", "per"):
            sign = -1
        elif word in _POWER_BEFORE:
            power = _POWER_BEFORE[word]
        elif factors and (word in _POWER_AFTER or word.startswith("^")):
            kind, size, so_far = factors.pop()
            factors.append((kind, size, so_far * (_POWER_AFTER.get(word) or int(word[1:]))))
        elif word not in ("*", "°"):
            break
    return _product(factors) if factors else None


def _product(factors: list[tuple[str, Fraction, int]]) -> Unit:
    kinds: Counter[str] = Counter()
    total = Fraction(1)
    for kind, size, power in factors:
        kinds[kind] += power
        total *= size**power
    return Unit(frozenset(kinds.items()), total)
