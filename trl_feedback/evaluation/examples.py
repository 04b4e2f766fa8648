"""Turns the examples in a function's docstring into assert statements. Nothing is run."""

import ast
import re

from ..rewards.programs.extraction import parse

_RESULT_FOLLOWS = re.compile(r"\s*(?:#\s*)?(?:=+>|->|➞|==?|(?:should )?returns?:?)?\s*")
_IN_WORDS = re.compile(r"(?:\bFor|\bInput ?:)\s+([^\n]+?),?\s+(?:the (?:output|result) should be|Output ?:)\s+(.+)")


def docstring_examples(stub: str, name: str) -> list[str]:
    """Examples such as `f(1) => 2`, a doctest, or `For n = 1 the output should be 2`, if all values are literals."""
    examples = [(f"{name}({arguments})", result) for arguments, result in _IN_WORDS.findall(stub)]
    for match in re.finditer(rf"(?<!def )\b{re.escape(name)}\(", stub):
        rest = stub[match.start() : match.start() + 1000]
        end = next((end.end() for end in re.finditer(r"\)", rest) if _call(rest[: end.end()])), None)
        if end and (gap := _RESULT_FOLLOWS.match(rest, end)):
            examples.append((rest[:end], rest[gap.end() :].partition("\n")[0]))
    tests = []
    for call, result in ((_call(text), _literal(result)) for text, result in examples):
        if call and result:
            is_float = isinstance(ast.literal_eval(result), float)
            tests.append(f"assert abs({call} - {result}) < 1e-6" if is_float else f"assert {call} == {result}")
    return list(dict.fromkeys(tests))


def _call(text: str) -> str | None:
    """The call with its arguments in order, since a docstring may name them otherwise than the function does."""
    match parse(text):
        case ast.Module([ast.Expr(ast.Call(ast.Name(name), arguments, keywords))]):
            values = [_literal(ast.unparse(value)) for value in [*arguments, *(keyword.value for keyword in keywords)]]
            return None if None in values else f"{name}({', '.join(map(str, values))})"
    return None


def _literal(text: str) -> str | None:
    text = text.strip().rstrip(".,")
    text = text.capitalize() if text in ("true", "false") else text
    match parse(text):
        case ast.Module([ast.Expr(value)]):
            try:
                return repr(ast.literal_eval(value))
            except (ValueError, TypeError):
                return None
    return None
