"""Turns the many ways of writing an answer into one sequence of tokens, without what only decorates it."""
# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Collection
from functools import partial

from ...text.boxes import closing_braces
from . import units, words
from .markup import glossed
from .words import CJK, Rule, rewritten

Tokens = tuple[str, ...]  # numbers, single letters, commands and signs. A word of running text is `«word»`.

_SUPERSCRIPTS, _SUBSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "₀₁₂₃₄₅₆₇₈₉ₙ"
_SYNONYMS = {  # each token, and what else is written for it
    "-": "− – —",
    "*": r"× · ⋅ ∙ ∗ \times \cdot \ast",
    "/": r"÷ ⁄ ∕ \div",
    "≤": r"<= ⩽ ≦ \le \leq \leqslant \leqq",
    "≥": r">= ⩾ ≧ \ge \geq \geqslant \geqq",
    "≠": r"\ne \neq \not=",
    "<": r"\lt",
    ">": r"\gt",
    "=": r"== :=",
    "≈": r"\approx \simeq \sim",
    "±": r"\pm +/-",
    "∓": r"\mp",
    "∞": r"\infty",
    "∪": r"\cup \bigcup",
    "∩": r"\cap",
    "∈": r"\in",
    "∖": r"\setminus \backslash",
    "∅": r"\emptyset \varnothing",
    "|": r"∣ \mid \vert \lvert \rvert",
    ":": r"∶ \colon",
    "%": r"\%",
    "°": r"\degree",
    "'": r"′ \prime",
    "(": r"⟨ \langle",
    ")": r"⟩ \rangle",
    "«Å»": r"Å \AA",
    "«or»": r"∨ \lor \vee",
    "«and»": r"∧ \land \wedge",
    r"\{": r"\lbrace",
    r"\}": r"\rbrace",
    r"\frac": r"\dfrac \tfrac \cfrac \nicefrac",
    r"\binom": r"\dbinom \tbinom",
    r"\sqrt": "√",
    r"\sqrt[3]": "∛",
    r"\lfloor": "⌊",
    r"\rfloor": "⌋",
    r"\lceil": "⌈",
    r"\rceil": "⌉",
    r"\phi": r"\varphi",
    r"\epsilon": r"\varepsilon",
    r"\lambda": r"\lamda",
}
_TOKEN_FOR = {synonym: token for token, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}
_SYNONYM = re.compile(r"\\\\|\\not=|\\[a-zA-Z]+|\\%|[<>=:]=|\+/-|[^\x00-\x7f]")
_AS_WORDS = {"pi": r"\pi", "infinity": "∞", "inf": "∞", "infty": "∞", "oo": "∞", "negative": "-", "percent": "%"}
_AS_WORDS |= {"degree": "°", "degrees": "°", "deg": "°", "mph": "«mi»/«h»", "kph": "«km»/«h»", "equals": "="}
_AS_WORDS |= {"minus": "-"}
_AS_WORDS |= {name: f"\\{name}" for name in (*words.FUNCTIONS - {"sec", "floor"}, "theta", "alpha", "beta")}
_PRODUCTS = set(  # unless a space or `\text` says otherwise
    "abc abcd mgh bar psi pm mg ms dm mi ns ps fm um ng ug amp AM PM mN MN nJ mJ MJ mW nA uA kA uV MV uL dL "
    "pF nF uF mF pC nC uC mC nH uH mH nT mT nM mM".split()
)

_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|mbox|mathrm|operatorname|si|unit)\s*(?=\{)")
_STYLE = re.compile(
    r"(?:\\(?:text)?color\s*\{\w+\}|\\(?:math(?:bf|it|sf|tt|cal)|boldsymbol|bm|underline|emph|boxed))\s*"
)
_LETTERS = re.compile(r"«[^»]*»|\\(?:begin|end)\{\w+\}|\\\\|\\[a-zA-Z]+|(?P<run>[a-zA-Z]+)")
_TOKEN = re.compile(r"«[^»]*»|\d+\.?\d*|\.\d+|\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|\\[{}\\]|\S")
_SCIENTIFIC = re.compile(r"(?<![\d.])(\d+\.?\d*|\.\d+)[eE]\+?(-?\d{1,3})(?!\d)")
_QUANTIFIER = r"(?:«for» +«(?:all|any|every|some|each)»|«where»|\\forall)"
_COUNTING = r"(?:\\mathbb[NZ]|«?[NZ]»?) *[\^_] *\{? *[*+] *\}?|(?:\\mathbbN|«?N»?) *(?:[*+]|_ *\{? *0 *\}?)?"
_NUMBER_SETS = {"N": _COUNTING, "Z": r"\\mathbbZ|«?Z»?", "R": r"\\mathbbR|«?R»?"}
_INTRODUCED = r"(?:[,;] *)?(?:[,;(]|\(? *«(?:for|with|where)»(?: *«(?:all|any|every|some|each)»)?|\\forall) *"
_AT_THE_END = r" *\)?(?= *(?:\\\})?[ .]*$)"
_MICRO = r"mol|Wb|[msgLNJWAVFCHTM]"


def _unless_it_picks_angles(quantifier: re.Match[str]) -> str:
    """Drop a quantifier, unless it keeps only some of a family such as `kπ`."""
    picks = re.search(r"«(?:odd|even|positive|natural)»|\\mathbbN", quantifier[0])
    return quantifier[0] if picks and "\\pi" in quantifier.string else ""


_DECORATION: list[Rule] = [
    (r"\f(?=rac)", r"\\f"),  # a file that did not escape its backslashes, or did so twice
    (r"\t(?=ext|imes|heta)", r"\\t"),
    (r"(?<!\\)\\(?=\\(?:frac|sqrt|pi|big))", ""),
    (r"\\\\(?:\[\w+\])?", " ⏎ "),
    (r"(?<=\d)(?:,\\!|\{,\}|\\,|\\ |\\;|~| )\s?(?=\d{3}(?![\d/]))", ""),  # thousands
    (r"\\\$\s*([\d,.]+)\s*$", r"\1 «dollar»"),
    (r"\\(?:left|right)\.|\\(?:left|right|middle|[bB]igg?[lr]?|(?:display|text)style|limits|rm|bf)(?![a-zA-Z])", ""),
    (r"\\(?:[lL]arge|LARGE|[hH]uge|euro|pounds|checkmark|therefore)(?![a-zA-Z])|\\?\$|\\[()\[\]]|\\!|\bRs\.", ""),
    (r"(?<=[\w)])\*\*(?=[\w(-])(?!.*\*\*\W*$)", "^"),
    (r"\*\*|[¢£¥\u20a0-\u20bf✓✔✅`\"“”\u200b]|\bnp\.|\bmath\.", ""),
    (r"\\[,;: ]|\\q?quad(?![a-zA-Z])|~|\s", " "),
    (r"\\(?:begin|end)\{(?:aligned|align\*?|gathered|cases)\}|&(?= *=)", ""),
    (r"[(\[] *\\begin\{array\}\{\w+\}(.*?)\\end\{array\} *[)\]]", r"\\begin{matrix}\1\\end{matrix}"),
    (r"\\(begin|end)\{[pbB]matrix\}", r"\\\1{matrix}"),
    (r"(?:\{\})?\^ *(?:\{ *\\circ *\}|\\circ(?![a-zA-Z]))", "°"),
    (r"\\mathbb *\{?([RZNQC])\}?", r"\\mathbb\1 "),
    (r"(?<=\d) ?(?:\^\{?)?(?:\\(?:text|mathrm|mbox) *\{ *)?(?:st|nd|rd|th)\b(?: *\})*", " "),  # ordinals
    (r"(?i)(?<![a-z])([ap])\.m\.?|(?<=:\d\d) *(?:\\text\{ *)?([ap])m\b\}?", lambda m: f"«{(m[1] or m[2]).lower()}.m»"),
    (r"(?<=\d) x (?=\d)|(?<=\d)x(?=10\^)", "*"),
    (r"(?<=\d)\.(?=/)", ""),
    (r"(?i)(?:plus|positive)(?:[ -]or[ -]|/)(?:minus|negative)|(?<![\w)}] )(?<![\w)}])\+ ?-(?= ?\d)", "±"),
    (r"\\(?:text|mathrm) *\{ *(\\mu|μ|[kMGm](?= *\} *\\Omega)) *\}", r"\1"),  # a prefix that is set apart from its unit
    (r"(?<![a-zA-Z\\])(\\mu|[μkMGm]) *(?:\\Omega|Ω|\\text\{ *Ω\})", lambda m: f"«{m[1] if len(m[1]) == 1 else 'μ'}Ω»"),
    (rf"(?:\\mu *|(?<!«)μ *)\\(?:text|mathrm) *\{{ *({_MICRO})\b", r"\\text{«μ\1»"),
    (rf"(\\(?:text|mathrm) *\{{ *|^[-\d. ]+ )\\mu +({_MICRO})\b(?= *[}}/]| *$)", r"\1«μ\2»"),
    (rf"(?<!«)μ({_MICRO})\b", r"«μ\1»"),
    (f"{CJK}+", r"«\g<0>»"),
]
_AROUND: list[Rule] = [  # applied once words are marked
    (r"^ *(?:=|≈|\\Rightarrow|\\implies)", ""),
    (r"^ *\(? *«?[A-J]»? *(?:\) +|\)(?=[\d\\])|[.:] +)(?=[^ =+*/^])(?!.*\b[B-J]»? *[:)] )", ""),  # a choice's letter
    (rf"{_INTRODUCED}[kmn] *∈ *(?:{_NUMBER_SETS['Z']}){_AT_THE_END}", ""),
    # Over fewer or more numbers than the integers, a family of angles would be another one.
    (
        rf"^(?!.*(?:\\pi|[<>≤≥≠]))(.*?([a-zA-Z]).*?)"
        rf"{_INTRODUCED}\2 *∈ *(?:{'|'.join(_NUMBER_SETS.values())}){_AT_THE_END}",
        r"\1",
    ),
    (rf"{_INTRODUCED}[kmn] *= *(?:0 *, *)?1 *, *2 *,(?: *3 *,)? *(?:\\[lc]?dots|\.\.\.){_AT_THE_END}", ""),
    (rf"(?<=\S) *[,;(]? *{_QUANTIFIER}(?:_\{{>0\}}|[^=<>≤≥≠\d])*?(?=«and»|$)", _unless_it_picks_angles),
    (
        rf"(?<=\S) *[,(] *«?[a-zA-Z]»? *(?:«is»(?: *«?an?»?)?(?: *«\w+»)? *«(?:integer|constant)»"
        rf"|«{CJK}*(?:整数|常数|定数|정수|상수)»){_AT_THE_END}",
        "",
    ),
    (r"\\frac *\{ *(«[^{}\d]*»(?: *\^ *\d)?) *\} *\{ *(«[^{}\d]*»(?: *\^ *\d)?) *\}", r" \1/\2"),  # units
    (r"(?<=») *\* *\(((?:[ *]|«[^»]*»)+)\) *\^ *\{ *-1 *\}", r"/\1"),
    (r"(?<=[»A-Z]) */ *\((?=[^)]*«)((?:[ *°A-Zgms]|«[^»]*»|\^ *\{?-?\d\}?)+)\)", r"/\1"),
    (r"(?<=[\d}]) *[(\[]((?:[ */]|«[^»]*»)+)[)\]][ .]*$", lambda m: f" {m[1]}" if _is_unit(m[1]) else m[0]),
    (
        rf"(?<=[^\s/]) *\((?! *«(?:or|not|maybe|possibly|perhaps)»)(?: *«(?:\w\w+|{CJK})»)+[^()\d]*\)[ .]*$",
        "",
    ),  # a remark
    (r"(?<=\S) *\( *(«or»|≈)([^()]*)\)[ .]*$", r" \1\2"),
    (r"«infinitely» *«many»|«infinite»", "∞"),
    (r"(?<=°) *(\d+) *' *(?:(\d+) *'')?$", lambda m: f"+({m[1]}/60+{m[2] or 0}/3600)°"),
    (r"«or» *«(?:about|approximately|roughly)»", "≈"),
    (rf"^ *([-±]) *«({'|'.join(words.NUMBERS)})»", lambda m: f"{m[1]}{words.NUMBERS.index(m[2])}"),
    (r"«positive»(?= *\d)|^ *«plus»|«(?:maybe|perhaps|possibly|either|equivalently|respectively)»", ""),
    (r"(?<=[»}])\.(?!\d)|[ .,;⏎]+$", " "),
]


def tokens_of(text: str, variables: Collection[str] = ()) -> Tokens:
    """Split an answer into tokens.

    `variables` are the letters that are known to be no part of a word, or of a number such as `2e-1`.
    """
    text = rewritten(_plain_characters(glossed(text)), _DECORATION)
    if "e" not in variables or "e" in _SCIENTIFIC.sub("", re.sub(r"\\[a-zA-Z]+", "", text)):
        text = _SCIENTIFIC.sub(r"(\1*10^{\2})", text)
    text = _SYNONYM.sub(_usual_token, _without_fonts(text))
    text = _LETTERS.sub(partial(_bare_letters, variables=variables), text)
    return tuple(_TOKEN.findall(rewritten(text, _AROUND)))


def number_sets(text: str) -> set[str]:
    """Which of N, Z and R an answer says that its variables range over."""
    text = _SYNONYM.sub(_usual_token, _without_fonts(rewritten(_plain_characters(text), _DECORATION)))
    named = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _NUMBER_SETS.items())
    return {str(match.lastgroup) for match in re.finditer(f"∈ *(?:{named})", text)}


def word_in(token: str) -> str | None:
    return token[1:-1] if token.startswith("«") else None


def _is_unit(text: str) -> bool:
    return all(word in units.NAMES for word in re.findall("«([^»]*)»", text))


def _plain_characters(text: str) -> str:
    text = re.sub(f"[{_SUPERSCRIPTS}]+", r"^{\g<0>}", re.sub("[«»⏎]", "", text))
    text = re.sub(f"[{_SUBSCRIPTS}]+", r"_{\g<0>}", text)
    text = re.sub("[¼-¾⅐-⅞]", r"\\frac{\g<0>}", re.sub("[①-⑳]", r"\g<0>,", text.replace("ℝ", r"\mathbb{R}")))
    return re.sub(r"(?<=\\frac\{)(\d+)⁄", r"\1}{", unicodedata.normalize("NFKC", text))


def _without_fonts(text: str) -> str:
    """Drop each command that only sets a font, with its braces. Letters in a text font become words."""
    closing = closing_braces(text)
    commands = sorted([*_TEXT.finditer(text), *_STYLE.finditer(text)], key=lambda command: command.start())
    characters = list(text)
    for command in commands:
        start, opening = command.span()
        characters[start:opening] = [""] * (opening - start)
        if opening not in closing:
            continue
        is_argument = text[:start].rstrip().endswith(("^", "_"))
        if not is_argument:
            characters[opening] = characters[closing[opening]] = " "
        if command.re is _TEXT:
            for letters in _LETTERS.finditer(text, opening, closing[opening]):
                if letters["run"] and len(characters[letters.start()]) == 1:
                    marked = [_in_text_font(letters[0])] + [""] * (len(letters[0]) - 1)
                    characters[letters.start() : letters.end()] = marked
    return "".join(characters)


def _in_text_font(run: str) -> str:
    if run.lower() in _AS_WORDS:
        return f" {_AS_WORDS[run.lower()]} "
    is_variable = len(run) == 1 and run not in units.NAMES and run not in "aTHM"
    return f" {run} " if is_variable else f"«{run}»"


def _usual_token(match: re.Match[str]) -> str:
    written = match[0]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(written[0], "")):
        if "«" in match.string[max(match.start() - 2, 0) : match.start()].rpartition("»")[2]:
            return written
        written = "\\" + (greek[2].lower() if greek[1] == "SMALL" else greek[2].title())
        return f"{_TOKEN_FOR.get(written, written)} "
    return f"{_TOKEN_FOR[written]} " if written in _TOKEN_FOR else written


def _bare_letters(match: re.Match[str], variables: Collection[str]) -> str:
    """Mark a run of letters outside `\\text` as a word, as in `5 apples`, or leave it a product, as in `2ab`."""
    run = match["run"]
    if not run or len(run) == 1:
        return match[0]
    if run.lower() in _AS_WORDS and (run.islower() or len(run) > 3):
        return f" {_AS_WORDS[run.lower()]} "
    if match.string[match.end() : match.end() + 1] == "(" and run in words.FUNCTIONS:
        return f"\\{run}"
    if run not in ("or", "and") and set(run) <= set(variables):
        return run
    before, after = match.string[: match.start()], match.string[match.end() :]
    stands_apart = not before[-1:].isalnum()
    if run in _PRODUCTS:
        is_word = run in units.NAMES and bool(re.search(r"\d +$", before))
    elif run in units.NAMES or len(run) >= 5:
        is_word = run in units.NAMES or bool(re.search("[aeiouy]", run.lower()))
    else:
        is_in_a_formula = before.rstrip().endswith(("+", "*", "^", "{")) or after.lstrip().startswith(("+", "^", "_"))
        is_pronounceable = len(run) >= 3 and bool(re.search("[aeiou]", run.lower()))
        is_word = stands_apart and not is_in_a_formula and (is_pronounceable or run.lower() in words.SHORT)
    return f"«{run}»" if is_word else run
