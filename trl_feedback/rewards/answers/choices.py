"""Reads the letter that a reply chooses in a multiple-choice question."""
# ruff: noqa: RUF001

import re
from typing import NamedTuple

from ...text.boxes import ANSWER_TAG, boxes_in
from .finding import RETRACTION, final_answer
from .prose import ADVERBS, announcements_in, is_rejected
from .words import CJK

_MARKUP = re.compile(
    r"\\(?:text)?color\s*\{\w+\}|\\(?:text[a-z]{0,6}|math[a-z]{2,3}|boldsymbol|bm|bf|rm|it|emph|underline|mbox|[lL]arge"
    r"|left|right)\b|[*${}\"“”]|\\[()\[\]]"
)
_SPACE = re.compile(r"\\[ ,;:]|\\q?quad\b|~")
_ALONE = re.compile(r"[\s(\[]*+([A-J])[\s)\].]*")
_SMALL = re.compile(r"(?:option |choice )?(?:\(([a-j])\).*|([a-j])(?:\.|\).*)?)", re.IGNORECASE)
_NOUN = r"(?i:(?:the )?(?:answer )?(?:option|choice|letter|answer)\s+)"
# A letter that is not the first word of a sentence, such as "A number" or "I think", and not one of several.
_CHOSEN = re.compile(
    rf"[\s(\[']*+{ADVERBS}{_NOUN}?[(\[]?([A-J])"
    rf"(?=[ \t]*(?:$|[\n).:,;!\]]|'(?!\w)|{CJK})|(?<![AI]) (?![=+<>])| (?:because|since|as|is|or|and)\b| +[-–—(\d\\])"
)
_ANOTHER = re.compile(
    r"(?:^[)\s]*(?:,|/|&|\s|and\b)|\b(?:or|otherwise)\b|[,;] (?=\(?[A-J][).])|\b(?:could|might|may) (?:also )?be\b)"
    r"(?:\s*(?:maybe|perhaps|possibly|option|choice))*[\s(]*"
    r"([A-J])\b(?!\)? (?!or\b|and\b|is (?:also )?correct|are\b)[a-z])"
)
_LETTER = rf"(?={ADVERBS}{_NOUN}?\(?[A-J]\b)"
# What says that the letter after it is the reply's choice.
_DECIDES = re.compile(
    rf"(?i:(?:\b(?:correct|right|best|final|my) (?:answer )?|^)(?:option|choice|one)\s*{ADVERBS}"
    rf"(?:(?:is|would be|must be)\b\s*:?|:)"
    rf"|\bthe (?:only )?(?:remaining )?(?:option|choice) (?:left )?is\b"
    rf"|(?:\b(?:I|we)(?:'ll|'d| will| would| should| must)? |^|\bso ){ADVERBS}"
    rf"(?:choose|pick|select|go with)|\bit (?:must|has to|should) be) *{_LETTER}",
    re.MULTILINE,
)
# What only points to one, and so counts where the reply decides nothing and points to no other.
_POINTS = re.compile(
    rf"(?i:\b(?:correspond\w* to|match\w*|(?:which|this|that|it)(?: is|'s)|gives?|giving|i\.e\.,?)) "
    rf"(?={_NOUN}|\([A-J]\))"
    rf"|(?<=\d) \((?={_NOUN}[A-J]\))"
    rf"|(?i:\b(?:corresponds to|so|thus|hence|therefore|leaves(?: only)?|leaving(?: only)?|it's|it is)),? "
    rf"(?={_NOUN}?\(?[A-J]\)?[.!]?\s*\Z)"
    rf"|(?=(?:\b[A-J]\)?(?:,| or| and) ){{0,4}}\(?\b[A-J]\)? +is {ADVERBS}(?:the )?(?:only )?"
    r"(?:correct|right(?![- ](?:angl|tri|of|out))|best|answer)\b)(?<!\bor )(?<!\band )(?<![A-J], )(?<!\()"
)
_DOUBT = re.compile(
    r"n't\b|\?|\b(?:not|no|never|neither|nor|cannot|wrong|incorrect|false|invalid|impossible|fail\w*|too|if|unless"
    r"|suppos\w+|assum\w+|consider\w*|check\w*|try|rul\w+ out|eliminat\w+|exclud\w+|reject\w*|discard\w*|contradict\w*"
    r"|tempting|trap|distractor|mistake|except|unlike|out|but|however)\b",
    re.IGNORECASE,
)
_TURN = re.compile(r"\b(?:wait|actually|oops|sorry|instead|but|however|hmm|no(?=,)|second thought)", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[.;\n]|\b(?:because|since|as|so|while|whereas)\b")
_MOST = 30  # statements of each kind, from the end


class _Statement(NamedTuple):
    """A place in the reply that names a choice, and the letters that it offers."""

    start: int
    letters: set[str]


def as_letter(text: str) -> str | None:
    """The letter, if that is all there is in `text`."""
    match = _ALONE.fullmatch(_plain(text))
    return match[1] if match else None


def chosen_letter(reply: str) -> str | None:
    """The letter in the final answer. If that is a formula or a value, the letter that the reply announces."""
    boxes, text = boxes_in(reply), _plain(reply)
    if boxes:
        found = final_answer(reply)
        if found is None:
            return None
        if letters := _letters(_plain(found.text)):
            return _only(letters)
    announced = [_Statement(each.end - len(each.text), _letters(each.text)) for each in announcements_in(text)]
    decided = [statement for statement in announced + _statements(_DECIDES, text) if statement.letters]
    if decided:
        return _unless_withdrawn(max(decided, key=lambda statement: statement.start), text)
    if pointed := _statements(_POINTS, text):
        is_unanimous = len(set().union(*(statement.letters for statement in pointed))) == 1
        return _unless_withdrawn(pointed[-1], text) if is_unanimous else None
    if boxes:
        return None
    if re.fullmatch(rf"{_NOUN}?\(?[A-J](?:[).:] [^\n]*|\)?\.?| ?{CJK}[^\n]*)", text) and not is_rejected(text, 0, 1):
        return _unless_withdrawn(_Statement(0, _letters(text)), text)
    last_line = text.rpartition("\n")[2]
    letter = as_letter(re.sub(f"^{_NOUN}", "", last_line))
    return letter if letter and not is_rejected(text, len(text) - len(last_line), len(text)) else _in_bold(reply)


def _statements(pattern: re.Pattern[str], text: str) -> list[_Statement]:
    """The letters after each match, unless they are only supposed, or are rejected."""
    statements = []
    for match in list(pattern.finditer(text))[-_MOST:]:
        rest = text[match.end() : match.end() + 200].partition("\n")[0]
        is_conditional = re.match(r"[^.,;]*\b(?:if|unless)\b|[^.]*\?", rest)
        if not is_conditional and not is_rejected(text, match.start(), match.end()) and (letters := _letters(rest)):
            statements.append(_Statement(match.end(), letters))
    return statements


def _unless_withdrawn(statement: _Statement, text: str) -> str | None:
    """The statement's letter, unless the reply goes on to take it back.

    A later "B is wrong" may explain why B answers "Which is wrong?", so it counts only after a second thought.
    """
    letter, after = _only(statement.letters), text[statement.start :]
    turn, retraction = _TURN.search(after), RETRACTION.search(after)
    if not letter or not (turn or retraction):
        return letter
    later = [each.letters for each in _statements(_POINTS, text) if each.start > statement.start]
    if retraction and not set(re.findall(r"\b[B-H]\b|\bA\b(?! [a-z])", after[: retraction.start()])) - {letter}:
        return _only(later[-1]) if later else None
    mentions = list(re.compile(rf"\b{letter}\b").finditer(after, turn.end() if turn else len(after)))[-_MOST:]
    is_disputed = bool(turn) and any(letters != {letter} for letters in later)
    return None if is_disputed or any(is_rejected(after, *mention.span()) for mention in mentions) else letter


def _in_bold(reply: str) -> str | None:
    """The only letter in bold, if its sentence has no doubt about it and no other letter comes later."""
    bold = [match for match in re.finditer(r"\*\*([^*\n]{1,80})\*\*", reply) if _is_an_option(_plain(match[1]))]
    letter = _only(set().union(*(_letters(_plain(match[1])) for match in bold)))
    if not letter:
        return None
    before, after = reply[: bold[-1].start()], reply[bold[-1].end() :]
    sentence = _CLAUSE_END.split(before[-200:])[-1] + " " + re.split(r"[.\n]|\b(?:because|since)\b", after)[0]
    others = set(re.findall(r"\b[B-H]\b|\bA\b(?! [a-z])", after)) - {letter}
    ends_its_clause = re.match(rf"\s*(?:$|[.,:;!(\n—–]|{CJK}|(?:because|since|as|is the|is what)\b)", after)
    if others or not ends_its_clause or _DOUBT.search(sentence):
        return None
    return _unless_withdrawn(_Statement(len(before), {letter}), reply)


def _is_an_option(text: str) -> bool:
    return bool(re.fullmatch(rf"{_NOUN}?\(?[A-J](?:[).]*|[).] .*)", text))


def _letters(statement: str) -> set[str]:
    """The letter with which a statement starts, and any that it offers as well. It has none if it rejects that one."""
    if chosen := _CHOSEN.match(statement):
        rest = statement[chosen.end() : chosen.end() + 200]
        if _is_denied(rest):
            return set()
        return {chosen[1], *_ANOTHER.findall(rest)}
    if small := _SMALL.fullmatch(statement):
        return {letter.upper() for letter in [small[1] or small[2], *re.findall(r"\(([a-j])\)", statement)]}
    return set()


def _is_denied(rest: str) -> bool:
    """Whether the text after a letter says something against it. In "B) False" it is only the option's own text."""
    if re.match(r"\)? *(?:\((?:wrong|incorrect)\)|[❌✗✘])", rest):
        return True
    has_verb = re.match(r"[).,]? +(?:which |however,? )?(?:is|was|seems|looks|does|can|would|fails|gives|has)", rest)
    clause = re.split(r"(?<!however),", _CLAUSE_END.split(rest[1:])[0])[0]
    return bool(has_verb and _DOUBT.search(clause))


def _only(letters: set[str]) -> str | None:
    return min(letters) if len(letters) == 1 else None


def _plain(text: str) -> str:
    return _MARKUP.sub("", _SPACE.sub(" ", ANSWER_TAG.sub("\n", text))).strip()
