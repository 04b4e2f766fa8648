"""Reads answers with math-verify, without the guesses by which it would lose variables."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse
from sympy import Basic, Derivative, Eq, Expr, Symbol

from .decoration import without_decoration

Forms = list[Basic]  # math-verify's result: the expression if it could be parsed, then the text if any was found
_Mode = Literal["first_match", "any_match"]

_LATEX, _PLAIN = LatexExtractionConfig(), ExprExtractionConfig()
_WITH_UNITS = replace(_LATEX, normalization_config=replace(_LATEX.normalization_config, units=False))
_QUANTITY = re.compile(r"(\w\s*=\s*)?-?[\d.,]+\s*[ghlms]")
_UNIT_AND_STOP = re.compile(r"\s*(\\text\s*\{[^{}]*\}(\^\{?\d\}?)?)?\.?$")
_WORD = re.compile(r"\b(?!(ab|bc)\b)[a-zA-Z]{2,}")  # math-verify also takes "ab" and "bc" for units
_ONE_NUMBER = re.compile(r"[^\d_^=+/]*\d[\d.,]*[^\d_^=+/]*")
_FILLED_BOX = re.compile(r"\\boxed\s*\{[^}]*\w")  # unlike the `\boxed{}` of a repeated instruction
_NAME = r"\\(?:(?:text|mathrm)\s*\{\s*(?P<word>[a-zA-Z]+)\s*\}|(?P<sign>odot|oplus|max|min)\b)"
_NAMED_SUBSCRIPT = re.compile(rf"(?<!\d)_(\{{\s*)?{_NAME}(?(1)\s*\}})")
_COMMAND_OR_CONSTANT = re.compile(r"\\[a-zA-Z]+|([EeI])(?=_)")


def read_gold(boxed: str) -> Forms:
    return _read_past_decoration(_read_gold, boxed)


def read_reply(reply: str, gold: Basic) -> Forms:
    """Letters at the end are variables if the gold answer has any, and otherwise units."""
    value = gold.rhs if isinstance(gold, Eq) and isinstance(gold.lhs, Symbol) else gold
    return _read_past_decoration(partial(_read_reply, has_variables=bool(getattr(value, "free_symbols", None))), reply)


def is_parsed(forms: Forms) -> bool:
    return bool(forms) and not isinstance(forms[0], str)


def text_of(forms: Forms) -> str:
    text = next((form for form in forms if isinstance(form, str)), "")
    return re.sub(r"\\mathcal\{([EeI])\}_", r"\1_", text)


def with_real_symbols(forms: Forms) -> Forms:
    """A lone `i` makes all symbols complex, so those of `2 i t` differ from those of `2it`."""
    return [_as_unknowns(form, Symbol, lambda symbol: symbol.is_real is False) for form in forms]


def _read_gold(boxed: str) -> Forms:
    """If it is not LaTeX, math-verify would take a number from it. That is right only for text like `about 5 €`."""
    text, whole = _respelled(boxed), _whole_answer(boxed)
    forms = _parse(text, [_LATEX], "first_match")
    if not _QUANTITY.fullmatch(whole):
        forms = _with_variables(forms, whole)
    return _parse(text, [_LATEX, _PLAIN]) if not is_parsed(forms) and _ONE_NUMBER.fullmatch(whole) else forms


def _read_reply(reply: str, has_variables: bool) -> Forms:
    """If a box cannot be parsed, `any_match` would go on to some other number in the reply."""
    mode: _Mode = "first_match" if _FILLED_BOX.search(reply) else "any_match"
    if not has_variables:
        return _parse(reply, [_LATEX, _PLAIN], mode)
    return _with_variables(_parse(_respelled(reply), [_LATEX, _PLAIN], mode), _whole_answer(reply, _PLAIN))


def _read_past_decoration(read: Callable[[str], Forms], text: str) -> Forms:
    forms = read(text)
    if is_parsed(forms) or (bare := without_decoration(whole := _whole_answer(text))) == whole:
        return forms
    again = read(f"$\\boxed{{{bare}}}$")
    return again if is_parsed(again) else forms


def _whole_answer(text: str, *also: ExprExtractionConfig) -> str:
    """The answer's text, with what math-verify would drop as units."""
    return text_of(_parse(_respelled(text), [_WITH_UNITS, *also], "first_match"))


def _parse(text: str, configs: list[LatexExtractionConfig | ExprExtractionConfig], mode: _Mode = "any_match") -> Forms:
    """To SymPy, `x` does not depend on `t`, so `dx/dt` would be 0. It becomes a symbol of its own."""
    forms = parse(text, configs, extraction_mode=mode, parsing_timeout=None)
    return [_as_unknowns(form, Derivative, lambda d: d.expr.is_Symbol and d.expr not in d.variables) for form in forms]


def _with_variables(forms: Forms, whole: str) -> Forms:
    """Read `whole` again if letters that are no word were dropped from it as units, as when `m g h` became `m`."""
    short, whole = text_of(forms), _UNIT_AND_STOP.sub("", whole, count=1)
    if whole == short or not whole.startswith(short.removesuffix(".")) or _WORD.search(whole[len(short) :]):
        return forms
    kept = _parse(f"$\\boxed{{{_respelled(whole)}}}$", [_WITH_UNITS], "first_match")
    return kept if is_parsed(kept) else forms


def _respelled(text: str) -> str:
    """The parser takes `E`, `e` and `I` for constants even before a subscript, and stumbles on names in subscripts."""
    text = _NAMED_SUBSCRIPT.sub(lambda match: f"_{{{match['word'] or match['sign']}}}", text)
    return _COMMAND_OR_CONSTANT.sub(lambda match: f"\\mathcal{{{match[1]}}}" if match[1] else match[0], text)


def _as_unknowns(form: Basic, kind: type, is_chosen: Callable[[Basic], bool]) -> Basic:
    """Replace the chosen parts of an expression or an equation with real symbols of the same names."""
    if isinstance(form, Eq):
        return Eq(*(_as_unknowns(side, kind, is_chosen) for side in form.args), evaluate=False)
    if not isinstance(form, Expr):
        return form
    return form.xreplace({part: Symbol(str(part), real=True) for part in form.atoms(kind) if is_chosen(part)})
