"""What stands around an answer without changing its value, as in `**5**` or `5 €`, and stops math-verify's parser."""

import re

_STYLE = re.compile(r"\\(text)?color\{\w+\}|\\(underline|[lL]arge|LARGE|[hH]uge)\b|\\(begin|end)\{aligned\}|&(?==)")
_SYMBOL = r"[\s¢£¥\u20a0-\u20bf≈~✓✔✅`]|\*\*|\\[\\,;! ]|\\(?:euro|pounds|checkmark)\b"
_LEAD_IN = r"=|\\(?:approx|sim|therefore|Rightarrow|implies)\b|[aA]bout\b|Rs\.|[A-J][.)]\s"
_WORD = r"(?![十百千万亿不負负])[\u0400-\u04ff\u3040-\u9fff]"  # Cyrillic, Japanese, Chinese; no multiplier or negation
_DEGREES = r"(?:°|(?:\{\})?\^\{?\\circ\}?|\\degree)\s*(?:[CF]|\\(?:text|mathrm)\{\s*[CF]\})?"
_UNIT = r"(?:[ckm]?m|m/s|ft)[²³]|µ[a-zA-Z](?:\^\d)?|Å|\\AA|(?:\\si|(?<=~)\\text)\{[^{}]*\}"
_BEFORE = re.compile(rf"^(?:{_SYMBOL}|{_WORD}|{_LEAD_IN})++")
_AFTER = re.compile(rf"(?:{_SYMBOL}|{_WORD}|{_DEGREES}|{_UNIT}|[,;])++\.?$")


def without_decoration(answer: str) -> str:
    return _AFTER.sub("", _BEFORE.sub("", _STYLE.sub("", answer))).replace("\u2212", "-")
