"""Parses one expression into SymPy, exactly: decimals are fractions, and nothing is skipped or guessed."""

import re
from collections.abc import Callable

import sympy
from math_verify import LatexExtractionConfig, parse
from sympy import Expr, Rational, Symbol

from .spelling import Tokens, word_in

_CONSTANTS = {r"\pi": sympy.pi, "∞": sympy.oo, "e": sympy.E, "i": sympy.I}
_TRIGONOMETRIC = "sin cos tan cot sec csc sinh cosh tanh coth".split()
_INVERSES = {f"\\{name}": getattr(sympy, f"a{name}") for name in _TRIGONOMETRIC}
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{f"\\{name}": getattr(sympy, name) for name in (*_TRIGONOMETRIC, "exp", "floor", "gcd")},
    **{f"\\arc{name[1:]}": inverse for name, inverse in _INVERSES.items()},
    r"\ln": sympy.log,
    r"\log": lambda value, base=10: sympy.log(value, base),
    r"\lg": lambda value: sympy.log(value, 10),
    r"\abs": sympy.Abs,
    r"\ceil": sympy.ceiling,
    r"\max": sympy.Max,
    r"\min": sympy.Min,
}
_BRACKETS: dict[str, tuple[str, Callable[[Expr], Expr]]] = {
    "(": (")", sympy.sympify),
    "[": ("]", sympy.sympify),
    "{": ("}", sympy.sympify),
    "|": ("|", sympy.Abs),
    r"\lfloor": (r"\rfloor", sympy.floor),
    r"\lceil": (r"\rceil", sympy.ceiling),
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta vartheta iota kappa lambda mu nu xi rho sigma tau upsilon phi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega hbar ell partial nabla angle triangle"
)
_LETTERS = {f"\\{name}" for name in _GREEK.split()}
_ACCENTS = {r"\vec", r"\hat", r"\bar", r"\dot", r"\ddot", r"\tilde", r"\overline", r"\overrightarrow"}
_IN_SUBSCRIPTS = _LETTERS | {r"\max", r"\min", r"\odot", r"\oplus", r"\perp", r"\pi", "∞", "+", "-", ","}
_CALCULUS = {r"\sum", r"\prod", r"\int", r"\lim", r"\det"}
_BUILDERS = {r"\frac", r"\sqrt", r"\binom"}


class Unreadable(ValueError):
    """The tokens are not an answer of any known form."""


def expression(tokens: Tokens) -> Expr:
    if _CALCULUS.intersection(tokens):
        return _by_math_verify(tokens)
    parser = _Parser(tokens)
    value = parser.sum()
    parser.expect("")
    return value


def is_number(token: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", token))


def is_letter(token: str) -> bool:
    return bool(re.fullmatch("[a-zA-Z]|«[a-zA-Z]»", token)) or token in _LETTERS


def has_function(tokens: Tokens) -> bool:
    return not _FUNCTIONS.keys().isdisjoint(tokens)


def variable(name: str) -> Symbol:
    return Symbol(name, real=True)


def _by_math_verify(tokens: Tokens) -> Expr:
    latex = " ".join(tokens).replace("∞", r"\infty").replace("*", r"\cdot")
    forms = parse(f"$\\boxed{{{latex}}}$", [LatexExtractionConfig()], "no_fallback", "first_match", None)
    if not forms or not isinstance(forms[0], Expr):
        raise Unreadable(latex)
    return forms[0].xreplace({symbol: variable(symbol.name) for symbol in forms[0].free_symbols}).doit()


class _Parser:
    """A recursive-descent parser. Each method takes the longest phrase of its kind from the tokens that are left."""

    def __init__(self, tokens: Tokens) -> None:
        self._left = list(reversed(tokens))
        self._open: list[str] = []  # brackets

    def sum(self) -> Expr:
        value = self._product()
        while self._next() in ("+", "-"):
            value += self._product()
        return value

    def expect(self, token: str) -> None:
        if (found := self._take()) != token:
            raise Unreadable(found)

    def _next(self, ahead: int = 0) -> str:
        return self._left[-1 - ahead] if ahead < len(self._left) else ""

    def _take(self) -> str:
        return self._left.pop() if self._left else ""

    def _skip(self, token: str) -> bool:
        return self._next() == token and bool(self._take())

    def _skip_form(self, pattern: str, length: int) -> re.Match[str] | None:
        """Take the next `length` tokens if, joined by spaces, they match."""
        match = re.fullmatch(pattern, " ".join(map(self._next, range(length))))
        if match:
            del self._left[-length:]
        return match

    def _product(self) -> Expr:
        value = self._signed()
        while True:
            if self._skip("*"):
                value *= self._signed()
            elif self._skip("/"):
                value /= self._signed()
            elif self._starts_a_factor():
                value *= self._power()
            else:
                return value

    def _starts_a_factor(self) -> bool:
        token = self._next()
        if token == "|":
            return self._open[-1:] != ["|"]
        is_command = token in _FUNCTIONS or token in _BUILDERS or token in _ACCENTS
        return is_command or token in _BRACKETS or token in _CONSTANTS or is_letter(token) or is_number(token)

    def _signed(self) -> Expr:
        if self._skip("-"):
            return -self._signed()
        self._skip("+")
        return self._power()

    def _power(self) -> Expr:
        value = self._atom()
        while True:
            if self._skip("^"):
                value **= self._exponent()
            elif self._skip("!"):
                value = sympy.factorial2(value) if self._skip("!") else sympy.factorial(value)
            elif self._skip("°"):
                value *= sympy.pi / 180
            elif self._skip("%"):
                value /= 100
            else:
                return value

    def _exponent(self) -> Expr:
        if self._skip("-"):
            return -self._exponent()
        value = Rational(self._take()) if is_number(self._next()) else self._argument()
        return value ** self._exponent() if self._skip("^") else value

    def _argument(self) -> Expr:
        """Take a command's argument. Without braces, it is one character, as in `\\frac12`."""
        token = self._next()
        if token.isdigit():
            self._left[-1:] = [token[1:]] if token[1:] else []
            return Rational(token[0])
        if is_letter(token):
            return _CONSTANTS.get(self._take()) or variable(word_in(token) or token)
        return self._atom()

    def _atom(self) -> Expr:
        token = self._take()
        if is_number(token):
            return self._number(token)
        if token in _BRACKETS:
            return self._bracketed(token)
        if token in _FUNCTIONS:
            return self._application(token)
        if token == r"\frac":
            return self._derivative() or self._argument() / self._argument()
        if token == r"\binom":
            return sympy.binomial(self._argument(), self._argument())
        if token == r"\sqrt":
            return self._root()
        if token in _CONSTANTS and self._next() != "_":
            return _CONSTANTS[token]
        if token in _ACCENTS:
            return self._named(f"{token}{{{self._argument()}}}")
        if is_letter(token):
            return self._named(word_in(token) or token)
        raise Unreadable(token)

    def _number(self, digits: str) -> Expr:
        value = Rational(digits.rstrip("."))
        if "." in digits and (repeating := self._skip_form(r"\\(?:overline|bar|dot) \{ (\d+) \}", 4)):
            places = len(digits.partition(".")[2])
            return value + Rational(int(repeating[1]), (10 ** len(repeating[1]) - 1) * 10**places)
        if digits.isdigit() and (part := self._proper_fraction()):
            return value + part
        if is_number(self._next()):
            raise Unreadable(self._next())
        return value

    def _proper_fraction(self) -> Expr | None:
        """The rest of a mixed number."""
        before = list(self._left)
        for pattern, length in ((r"\\frac \{ (\d+) \} \{ (\d+) \}", 7), (r"\\frac (\d)(\d)", 2), (r"(\d+) / (\d+)", 3)):
            match = self._skip_form(pattern, length)
            if match and int(match[1]) < int(match[2]):
                return Rational(int(match[1]), int(match[2]))
            self._left = list(before)
        return None

    def _bracketed(self, opening: str) -> Expr:
        closing, function = _BRACKETS[opening]
        self._open.append(opening)
        value = self.sum()
        if self._skip(r"\choose"):
            value = sympy.binomial(value, self.sum())
        elif self._skip(r"\over"):
            value /= self.sum()
        self.expect(closing)
        self._open.pop()
        return function(value)

    def _root(self) -> Expr:
        degree = self._atom() if self._next() == "[" else Rational(2)
        radicand = Rational(self._take()) if is_number(self._next()) else self._argument()
        if degree.is_odd and radicand.is_negative:
            return -sympy.root(-radicand, degree)
        return sympy.root(radicand, degree)

    def _derivative(self) -> Expr | None:
        """Take a derivative such as `dy/dt` as a variable of its own, since SymPy would make it 0."""
        match = self._skip_form(r"\{ (?:d|\\partial) (\S+) \} \{ (?:d|\\partial) (\S+) \}", 8)
        return variable(f"d{match[1]}/d{match[2]}") if match else None

    def _application(self, name: str) -> Expr:
        base = [self._argument()] if name == r"\log" and self._skip("_") else []
        power = self._argument() if self._skip("^") else Rational(1)
        arguments = self._arguments() if self._next() == "(" else [self._bare_argument()]
        if power == -1 and name in _INVERSES:
            return _INVERSES[name](*arguments)
        return _FUNCTIONS[name](*arguments, *base) ** power

    def _arguments(self) -> list[Expr]:
        self.expect("(")
        self._open.append("(")
        arguments = [self.sum()]
        while self._skip(","):
            arguments.append(self.sum())
        self.expect(")")
        self._open.pop()
        return arguments

    def _bare_argument(self) -> Expr:
        """Take a function's argument that has no brackets. In `\\sin 2x \\cos x` it is `2x`."""
        is_closed = self._next() in _BRACKETS
        value = self._signed()
        while not is_closed and (is_letter(self._next()) or self._next() == r"\pi"):
            value *= self._power()
        return value

    def _named(self, name: str) -> Expr:
        """Take the rest of a variable's name. `f(2)`, a value of an unknown function, is one; `n(n+1)` is a product."""
        if self._skip("_"):
            name += f"_{self._subscript()}"
        while self._skip("'") or self._skip_form(r"\^ \{ ' \}", 4):
            name += "'"
        has_plain_argument = self._next(2) in (")", ",") and "." not in self._next(1)
        if self._next() == "(" and (name[0] == "f" or name.endswith("'") or has_plain_argument):
            name += f"({','.join(map(str, self._arguments()))})"
        return variable(name)

    def _subscript(self) -> str:
        parts = [self._take()]
        if parts == ["{"]:
            parts = list(iter(lambda: self._take() or "?", "}")) if "}" in self._left else ["?"]
        names = [word_in(part) or part for part in parts]
        if not all(name.isalnum() or name in _IN_SUBSCRIPTS for name in names):
            raise Unreadable("".join(names))
        return "".join(names).replace("\\", "")
