"""What stands around an answer without changing its value, as in `**5**` or `5 €`, and stops math-verify's parser."""

import re

_STYLE = re.compile(r"\\(text)?color\{\w+\}|\\(underline|[lL]arge|LARGE|[hH]uge)\b|\\(begin|end)\{aligned\}|&(?==)")
_SYMBOL = r"[\s¢£¥\u20a0-\u20bf≈~✓✔✅`]|\*\*|\\[\\,;! ]|\\(?:euro|pounds|checkmark)\b"
_LEAD_IN = r"=|\\(?:approx|sim|therefore|Rightarrow|implies)\b|[aA]bout\b|Rs\.|[A-J][.)]\s|答案[是为]?|大?约"
_DEGREES = r"(?:°|(?:\{\})?\^\{?\\circ\}?|\\degree)\s*(?:[CF]|\\(?:text|mathrm)\{\s*[CF]\})?"
_UNIT = r"(?:[ckm]?m|m/s|ft)[²³]|µ[a-zA-Z](?:\^\d)?|Å|\\AA|(?:\\si|(?<=~)\\text)\{[^{}]*\}"
_CHINESE_UNIT = r"(?:[平立]方)?[千分厘毫]?米|千?克|公[里斤]|小时|分钟|[个元天人次种岁年度秒只本张件]"
_BEFORE = re.compile(rf"^(?:{_SYMBOL}|{_LEAD_IN})++")
_AFTER = re.compile(rf"(?:{_SYMBOL}|{_DEGREES}|{_UNIT}|{_CHINESE_UNIT}|[,;])++\.?$")


def without_decoration(answer: str) -> str:
    return _AFTER.sub("", _BEFORE.sub("", _STYLE.sub("", answer))).replace("\u2212", "-")
