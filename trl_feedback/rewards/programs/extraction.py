"""Finds the program in a model's reply."""

import ast
import re
import sys
import textwrap
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...rollouts.tree import Text, as_text
from ...text.reasoning import without_reasoning
from .languages import LANGUAGES

_FENCE = re.compile(r"(?P<before>.*?)(?P<marks>`{3,}|(?<!~)~{3,}+(?=[ \t]*+\w*+[ \t]*+$))(?P<after>.*)")
_PYTHON = re.compile(r"|py|py3|python[\d.]*", re.IGNORECASE)
_READS_INPUT = re.compile(r"\binput\b|\bstdin\b|open\(\s*0|\bfileinput\b|os\.read")
_OLD = r"(?:earlier|previous|original|old|first|initial|former|buggy|broken|faulty|wrong|incorrect|naive)"
_CODE = r"(?:code|version|attempt|solution|implementation|function|answer|approach|lines?|draft|snippet|loop|one)"
_INTRODUCES_OLD_CODE = re.compile(
    rf"^(?=.*\b{_OLD} (?:\w+ )?{_CODE}\b).*\b(?:was|were|had|wrote|read|looked|used|did|here|reference|comparison)\b"
    rf"|^\W*(?:(?:the|my|your) )?(?:{_OLD} ?){{1,2}}{_CODE}?\W*(?:{_OLD}\W*)?$|^\W*(?:before\W*$|previously|originally)"
    r"|\b(?:instead of|rather than|I had|I wrote|(?:mistake|bug|error|problem|culprit) was(?: here| in this \w+| this)?"
    r"|went wrong)(?: before| earlier)?\W*$",
    re.IGNORECASE,
)
_INTRODUCES_NEW_CODE = re.compile(
    r"\b(?:(?<!before the )fix(?:ed)?|correct(?:ed|ion)?|revis\w+|updated?|improved|better|final|new|rewrit\w+|should"
    r"|instead(?! of)|another|alternative\w*|again|simpler|faster|this (?:one|version)|now|use this|try|let me|let's"
    r"|so|after)\b",
    re.IGNORECASE,
)
_INTRODUCES_USAGE = re.compile(
    r"\b(?:to (?:run|use|test|compile)|run (?:it|with)|usage|example)\b|^\W*(?:\w+ )?(?:input|output|result)\W*$",
    re.IGNORECASE,
)
_RUNS_A_FILE = re.compile(r"(?:^|[\s|])(?:\./\w|chmod \+x|(?:ba)?sh \w+\.sh)")
_SHELLS = ("sh", "bash", "shell", "console")
_EXTENSIONS = {"cc": "cpp", "mjs": "js", "cjs": "js", "pl": "perl", "kt": "kotlin", "hs": "haskell", "jl": "julia"}
_EXTENSIONS |= {"ml": "ocaml"}
_OMISSION = re.compile(r"^[ \t]*+(?:\.\.\.|…|# ?(?:\.\.\.|…).*|\.\.\. +#.*)$", re.MULTILINE)
_MAX_PARSED = 200_000
_PARSING = threading.RLock()  # before Python 3.11.8, threads that parse at once get SystemError: python/cpython#106905


class _Block(NamedTuple):
    """A fenced block of code in a reply."""

    language: str
    lines: list[str]
    introduction: str  # the last sentence before it


def silence_compiler(filename: str) -> None:
    """Ignore the compiler's warnings about `filename`, for good.

    Graders run in threads, where `catch_warnings` can leave its filter behind, and so silence the whole run.
    """
    for category in (SyntaxWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", category=category, module=rf"{re.escape(filename)}\Z")


@contextmanager
def long_integers() -> Iterator[None]:
    """Lets Python read and write integers of over 4,300 digits. The limit is the process's, so one thread at a time."""
    with _PARSING:
        limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(0)
        try:
            yield
        finally:
            sys.set_int_max_str_digits(limit)


def parse(source: str, limit: int | None = _MAX_PARSED) -> ast.Module | None:
    """Parse Python, or give `None` if it is invalid or too long. It runs nothing, so it needs no sandbox."""
    if limit is not None and len(source) > limit:
        return None
    try:
        with long_integers():
            silence_compiler("<graded>")
            return ast.parse(source, "<graded>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def extract_code(completion: Text, names: Collection[str] = (), reads_input: bool = False) -> str:
    """The program in a reply: the last block that defines `names`, or that reads input, and is not an excerpt."""
    reply = as_text(completion).replace("\r\n", "\n")
    if parse(reply):  # bare code, whose strings may well contain fences or tags
        return reply
    reply = re.sub(r"</?answer>", "\n", without_reasoning(reply))
    blocks, excerpts = _blocks(reply)
    if not blocks:
        return _unfenced(reply)

    def fitness(index: int) -> tuple[int, ...]:
        block = blocks[index]
        if reads_input:
            is_program = bool(parse(block)) and not re.search(r"sys\.stdin\s*=\s*(io\.)?StringIO", block)
            prints = bool(re.search(r"\bprint\b|\bstdout\b", block))
            return is_program, bool(_READS_INPUT.search(block)), prints, index not in excerpts, index
        defined = set(re.findall(r"^[ \t]*+(?:async def|def|class)[ \t]+(\w+)", block, re.MULTILINE))
        assigned = set(re.findall(r"^(\w+)\s*=\s*lambda\b", block, re.MULTILINE))
        return len((defined | assigned).intersection(names)), bool(defined), index not in excerpts, index

    chosen = max(range(len(blocks)), key=fitness)
    return _with_helpers(blocks[chosen], blocks[:chosen])


def extract_source(completion: Text, filename: str) -> str:
    """The program in a reply that is meant for `filename`: its last block in that language that shows no usage."""
    reply = re.sub(r"</?answer>", "\n", without_reasoning(as_text(completion).replace("\r\n", "\n")))
    blocks = [block for block in _fenced(reply) if any(map(str.strip, block.lines))]
    if not blocks:
        return reply
    extension = filename.rpartition(".")[2].lower()

    def fitness(block: _Block) -> tuple[bool, ...]:
        tag, text, introduction = block.language.lower(), "\n".join(block.lines), block.introduction
        is_named = bool(tag) and _language_named(tag) == _language_named(extension)
        is_introduced = _INTRODUCES_USAGE.search(introduction) and not _INTRODUCES_NEW_CODE.search(introduction)
        runs_a_file = len(block.lines) <= 4 and _RUNS_A_FILE.search(text) and tag in ("", *_SHELLS)
        is_usage = runs_a_file or (is_introduced and block is not blocks[0])
        is_code = is_named or tag in LANGUAGES or bool(re.search(r"[(;$]", text))
        return is_named and not runs_a_file, not is_usage, is_code, not _is_excerpt(text, introduction, set())

    return "\n".join(max(reversed(blocks), key=fitness).lines).rstrip() + "\n"


def _language_named(word: str) -> str:
    """The language that a block's tag or a file's extension stands for."""
    return "shell" if word in _SHELLS else LANGUAGES.get(_EXTENSIONS.get(word, word), word)


def other_language(completion: Text) -> str | None:
    """The language of a reply whose only code is not Python."""
    blocks = _fenced(without_reasoning(as_text(completion)))
    languages = [LANGUAGES.get(language.lower()) for language, *_ in blocks]
    has_python = any(language and _PYTHON.fullmatch(language) for language, *_ in blocks)
    return None if has_python else next(filter(None, languages), None)


def _blocks(reply: str) -> tuple[list[str], set[int]]:
    """The blocks of Python, and the places of those that only quote other code."""
    texts: list[str] = []
    excerpts, earlier_lines = set(), set[str]()
    for language, lines, introduction in _fenced(reply):
        text = "\n".join(lines).rstrip() + "\n"
        if _PYTHON.fullmatch(language) and text.strip():
            if texts and _is_excerpt(text, introduction, earlier_lines):
                excerpts.add(len(texts))
            texts.append(text)
            earlier_lines.update(map(str.strip, lines))
    return texts, excerpts


def _is_excerpt(code: str, introduction: str, earlier_lines: set[str]) -> bool:
    """Whether a block only quotes other code. One that is offered as a revision does not, even if it is incomplete."""
    comment = re.match(r"\s*#(.{0,200})", code)
    labels = [introduction, comment[1] if comment else ""]
    if any(map(_INTRODUCES_NEW_CODE.search, labels)):
        return False
    lines = {line.strip() for line in code.strip().split("\n")}
    is_partial = bool(_OMISSION.search(code)) and len(lines) <= len(earlier_lines)
    return any(map(_INTRODUCES_OLD_CODE.search, labels)) or is_partial or (lines < earlier_lines and len(lines) <= 2)


def _fenced(reply: str) -> list[_Block]:
    blocks: list[_Block] = []
    opening, indent, introduction = None, 0, ""
    for line in reply.split("\n"):
        fence = _FENCE.fullmatch(line) if "```" in line or "~~~" in line else None
        if opening is None:
            if prose := (fence["before"] if fence else line).strip():
                introduction = re.split(r"[.!?] ", prose[-300:])[-1]
            if fence and fence["marks"] in fence["after"]:  # a whole block on one line
                inline = fence["after"].partition(fence["marks"])[0]
                blocks.append(_Block("", [re.sub(r"^(python3?|py)\s+", "", inline).strip()], introduction))
            elif fence:
                opening, indent = fence["marks"], 0 if fence["before"].strip() else len(fence["before"])
                blocks.append(_Block(next(iter(fence["after"].split()), ""), [], introduction))
        elif fence and fence["marks"].startswith(opening) and not fence["after"].strip() and _closes(fence, indent):
            blocks[-1].lines.append(fence["before"])
            opening, introduction = None, ""
        else:
            blocks[-1].lines.append(line[indent:] if line[:indent].isspace() else line)
    return blocks


def _closes(fence: re.Match[str], indent: int) -> bool:
    """Whether a fence closes the block. One that is indented further than the opening one is part of a docstring."""
    return bool(fence["before"].strip()) or len(fence["before"]) < indent + 4


def _unfenced(reply: str) -> str:
    """The code in a reply with no opening fence: the prose around it is dropped, if that leaves a program."""
    reply = reply.partition("\n```")[0]
    start = re.search(r"^(?:def|class|import|from|async def)\s|^@\w", reply, re.MULTILINE)
    if parse(textwrap.dedent(reply)) or not start:
        return reply
    code = reply[start.start() :]
    paragraphs = [match.start() for match in re.finditer(r"\n\n(?=[A-Z*#])", code)][:20]
    return next((code[:stop] for stop in (len(code), *reversed(paragraphs)) if parse(code[:stop])), code)


def _with_helpers(code: str, earlier_blocks: list[str]) -> str:
    """Put before `code` each block that holds only imports and definitions, one of which it uses and lacks."""
    tree = parse(code) if earlier_blocks else None
    if not tree:
        return code
    kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign)
    parts, bound, lacking = [code], bound_names(tree), free_names(tree)
    for block in reversed(earlier_blocks):
        helpers = parse(block)
        if helpers and all(isinstance(node, kinds) for node in helpers.body) and bound_names(helpers) & lacking:
            parts.append(block)
            bound |= bound_names(helpers)
            lacking -= bound_names(helpers)
            lacking |= free_names(helpers) - bound
    return "\n".join(reversed(parts))


def bound_names(tree: ast.AST) -> set[str]:
    """Names that are assigned, defined or imported anywhere in `tree`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler):
            names.add(node.name or "")
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
    return names


def free_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - bound_names(tree)
