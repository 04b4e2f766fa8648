"""The size and shape of a code edit, whatever its comments, docstrings and formatting."""

import ast
import keyword
import re
import tokenize
from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from ..rewards.programs.extraction import extract_code, parse
from ..rollouts.tree import Text

_LAYOUT = {tokenize.NEWLINE: ";", tokenize.INDENT: "{", tokenize.DEDENT: "}"}
_MAX_EDITS_SHOWN = 20


def code_tokens(code: str) -> list[str]:
    """A program's tokens, without its comments, docstrings and formatting."""
    tree = parse(code)
    if tree is None:
        return re.findall(r"\w+|\S", re.sub(r"#.*", "", code))
    for node in ast.walk(tree):
        is_scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if is_scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            node.body = node.body[1:] or [ast.Pass()]  # type: ignore[attr-defined]
    try:
        lines = iter(f"{ast.unparse(tree)}\n".splitlines(keepends=True))
        tokens = tokenize.generate_tokens(lambda: next(lines, ""))
        return [text for token in tokens if (text := _LAYOUT.get(token.type, token.string.strip()))]
    except (RecursionError, ValueError, SyntaxError, tokenize.TokenError):
        return re.findall(r"\w+|\S", code)


def edit_shape(text: str, buggy: str) -> str:
    """A feature map: how many tokens of the column `buggy` a reply changes, where, and of what kinds."""
    before, after = code_tokens(buggy), code_tokens(extract_code(text))
    edits = [edit for edit in Levenshtein.opcodes(before, after) if edit.tag != "equal"]
    lines = [f"distance: {Levenshtein.distance(before, after)}", f"places: {len(edits)}"]
    for edit in edits[:_MAX_EDITS_SHOWN]:
        removed, added = before[edit.src_start : edit.src_end], after[edit.dest_start : edit.dest_end]
        lines.append(f"{edit.tag}: {_kinds(removed)} -> {_kinds(added)}")
    return "\n".join(lines)


def edit_distance(completions: Sequence[Text], buggy: Sequence[str], **columns: object) -> list[float]:
    """Tokens changed from the column `buggy`. It is a measure: give it the reward weight 0."""
    pairs = zip(completions, buggy, strict=True)
    return [float(Levenshtein.distance(code_tokens(old), code_tokens(extract_code(new)))) for new, old in pairs]


def _kinds(tokens: list[str]) -> str:
    def kind(token: str) -> str:
        if token.isidentifier():
            return token if keyword.iskeyword(token) else "name"
        if token[0].isdigit():
            return "number"
        return "string" if token[-1] in "'\"" else token

    return " ".join(map(kind, tokens[:12])) + (f" and {len(tokens) - 12} more" if len(tokens) > 12 else "")
