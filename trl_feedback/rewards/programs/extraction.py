"""Finds the answer in a model's reply."""

import ast
import re
import textwrap
import threading
import warnings
from collections.abc import Collection

from ...rollouts.tree import Text, as_text
from ...text.reasoning import without_reasoning
from .languages import LANGUAGES

_FENCE = re.compile(r"(?P<before>.*?)(?P<marks>`{3,}|(?<!~)~{3,}+(?=[ \t]*+\w*+[ \t]*+$))(?P<after>.*)")
_PYTHON = re.compile(r"|py|py3|python[\d.]*", re.IGNORECASE)
_READS_INPUT = re.compile(r"\binput\b|\bstdin\b|open\(\s*0|\bfileinput\b|os\.read")
_MAX_PARSED = 200_000
_PARSING = threading.Lock()  # before Python 3.11.8, threads that parse at once get SystemError: python/cpython#106905


def silence_compiler(filename: str) -> None:
    """Graders run in threads, where `catch_warnings` can leave its filter behind, and so silence the whole run."""
    for category in (SyntaxWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", category=category, module=rf"{re.escape(filename)}\Z")


def parse(source: str, limit: int | None = _MAX_PARSED) -> ast.Module | None:
    """Parsing runs nothing, so it is safe outside the sandbox."""
    if limit is not None and len(source) > limit:
        return None
    try:
        with _PARSING:
            silence_compiler("<graded>")
            return ast.parse(source, "<graded>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def extract_code(completion: Text, names: Collection[str] = (), reads_input: bool = False) -> str:
    """The program in a reply: the last block that defines `names`, or that reads input, as opposed to an example."""
    reply = as_text(completion).replace("\r\n", "\n")
    if parse(reply):  # bare code, whose strings may well contain fences or tags
        return reply
    reply = re.sub(r"</?answer>", "\n", without_reasoning(reply))
    blocks = _blocks(reply)
    if not blocks:
        return _unfenced(reply)

    def fitness(index: int) -> tuple[int, ...]:
        block = blocks[index]
        if reads_input:
            is_program = bool(parse(block)) and not re.search(r"sys\.stdin\s*=\s*(io\.)?StringIO", block)
            return is_program, bool(_READS_INPUT.search(block)), bool(re.search(r"\bprint\b|\bstdout\b", block)), index
        defined = set(re.findall(r"^[ \t]*+(?:async def|def|class)[ \t]+(\w+)", block, re.MULTILINE))
        assigned = set(re.findall(r"^(\w+)\s*=\s*lambda\b", block, re.MULTILINE))
        return len((defined | assigned).intersection(names)), bool(defined), index

    chosen = max(range(len(blocks)), key=fitness)
    return _with_helpers(blocks[chosen], blocks[:chosen])


def other_language(completion: Text) -> str | None:
    """The language of a reply whose only code is not Python."""
    blocks = _fenced(without_reasoning(as_text(completion)))
    languages = [LANGUAGES.get(language.lower()) for language, _ in blocks]
    has_python = any(language and _PYTHON.fullmatch(language) for language, _ in blocks)
    return None if has_python else next(filter(None, languages), None)


def _blocks(reply: str) -> list[str]:
    texts = ["\n".join(lines).rstrip() + "\n" for language, lines in _fenced(reply) if _PYTHON.fullmatch(language)]
    return [text for text in texts if text.strip()]


def _fenced(reply: str) -> list[tuple[str, list[str]]]:
    """Each block's language and lines."""
    blocks: list[tuple[str, list[str]]] = []
    opening, indent = None, 0
    for line in reply.split("\n"):
        fence = _FENCE.fullmatch(line) if "```" in line or "~~~" in line else None
        if opening is None:
            if fence and fence["marks"] in fence["after"]:  # a whole block on one line
                inline = fence["after"].partition(fence["marks"])[0]
                blocks.append(("", [re.sub(r"^(python3?|py)\s+", "", inline).strip()]))
            elif fence:
                opening, indent = fence["marks"], 0 if fence["before"].strip() else len(fence["before"])
                blocks.append((next(iter(fence["after"].split()), ""), []))
        elif fence and fence["marks"].startswith(opening) and not fence["after"].strip() and _closes(fence, indent):
            blocks[-1][1].append(fence["before"])
            opening = None
        else:
            blocks[-1][1].append(line[indent:] if line[:indent].isspace() else line)
    return blocks


def _closes(fence: re.Match[str], indent: int) -> bool:
    """A fence that is indented further than the opening one is part of a docstring."""
    return bool(fence["before"].strip()) or len(fence["before"]) < indent + 4


def _unfenced(reply: str) -> str:
    """Code with no opening fence: drop the prose around it, if that leaves a program."""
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
