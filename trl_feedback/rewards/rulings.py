"""Reads a judge's ruling, and never takes a word of its explanation for one."""
# ruff: noqa: RUF001

import re
from typing import NamedTuple

from ..text.quoting import CutOff
from ..text.reasoning import without_reasoning
from .faults import Fault

_MARKUP = re.compile(r"</?\w+>|\\(?:boxed|text\w*)|^\s*[-#]+ |[*_`$\[\]{}\"“”✅❌]")
_SENTENCE_END = re.compile(r"(?<=[.!]) +")
_SO = r"(?i:so|therefore|thus|hence|overall|I(?: would|'d)? say)[,:]? "
_LABEL = (
    r"(?i:(?:(?:my|the|final|overall) ){0,2}"
    r"(?:verdict|ruling|judge?ment|decision|conclusion|answer|winner|overall|correct|equivalent|better)(?: response)?"
    r"(?: ?[:=-]| is:?) ?)"
)
_WAVERS = re.compile(r"\b(?:but|however|wait|actually|although|though|unless|if|maybe|partly|partially)\b|\?", re.I)
_CONTRADICTS = {
    "YES": re.compile(r"n't\b|\b(?:not?|wrong|incorrect|fails?|(?:an?|the) (?:error|mistake))\b", re.IGNORECASE),
    "NO": re.compile(r"\b(?:yes|is (?:correct|right)|no (?:errors?|mistakes?))\b", re.IGNORECASE),
}


class Ruling(NamedTuple):
    """Which of two choices a judge made, and all else that it said aloud."""

    is_first: bool
    reason: str


def read_ruling(reply: str | None, choices: tuple[str, str]) -> Ruling | Fault:
    """The ruling that a reply states. Rulings that disagree are a fault, unless the reply ends with one as asked."""
    if isinstance(reply, CutOff):
        return Fault("the judge's reply was cut off. Raise max_tokens, or switch its thinking off")
    lines = without_reasoning(reply or "").strip().split("\n")
    plain = {index: text for index, line in enumerate(lines) if (text := " ".join(_MARKUP.sub(" ", line).split()))}
    first, last = min(plain, default=0), max(plain, default=0)
    stated = {
        index: found for index, text in plain.items() if (found := _stated(text, choices, index in (first, last)))
    }
    if first not in stated and (opening := _opening(" ".join(plain.values()), choices)):
        stated[first] = {opening}
    ends_as_asked = plain.get(last, "").rstrip(" .") in choices and first not in stated
    found = stated[last] if ends_as_asked else set().union(*stated.values())
    if len(found) != 1:
        return Fault(f"the judge replied {reply!r:.100}")
    reason = [line for index, line in enumerate(lines) if index not in stated or len(plain[index].split()) > 3]
    return Ruling(choices[0] in found, "\n".join(reason).strip())


def _stated(line: str, choices: tuple[str, str], is_outermost: bool) -> set[str]:
    """The choices that a line gives as rulings: alone, after a label, or in capitals at a sentence's start or end."""
    capitals, any_case = f"({'|'.join(choices)})", f"(?i:({'|'.join(choices)}))"
    alone = any_case if is_outermost else capitals
    if match := re.fullmatch(rf"\(?{alone}(?i: response)?[ .!)]*", line):
        return {match[1].upper()}
    explained = rf"(?: ?[.!]*$| ?[,:;(–—-](?! ?{any_case}\W*$)| because\b)"
    forms = [
        rf"(?:{_SO})?(?:{_LABEL})?{capitals}{explained}",
        rf"(?:{_SO})?{_LABEL}(?:(?<=: )|(?<=:)){any_case}{explained}",
        rf".*, {_SO}(?:{_LABEL})?{capitals}[ .!]*$",
    ]
    if is_outermost:
        forms.append(rf"(?:{_SO})?(?i:the ){any_case} (?:response |one )?is (?:the )?better(?: one| response)?[.!]?$")
    sentences = [sentence for sentence in _SENTENCE_END.split(line) if not sentence.endswith("?")]
    return {match[1].upper() for sentence in sentences for form in forms if (match := re.match(form, sentence))}


def _opening(said: str, choices: tuple[str, str]) -> str | None:
    """The "Yes," or "No," with which a reply opens, if nothing after it points the other way."""
    match = re.match(r"(yes|no) ?[,.!:;–—-] ", said, re.IGNORECASE)
    if not match or (choice := match[1].upper()) not in choices:
        return None
    return None if _WAVERS.search(said) or _CONTRADICTS[choice].search(said, match.end()) else choice
