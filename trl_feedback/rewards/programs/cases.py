"""Works out what each test case asks of a program, and so which cases feedback must keep to itself. Pure."""

import ast
import builtins
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

_OF_THE_TESTS = re.compile(r"(?:self\.)?assert\w*|(?:pytest|math|np|numpy|pd)\.[\w.]+")
_ACCEPTS_NOTHING = re.compile(r"assert not |(?:==|\bis) None\b|!=|\bis not\b|assert(?:False|IsNone|Not)|[Rr]aises\b")
_REPEATS = (ast.For, ast.While, ast.comprehension, ast.BoolOp)


class Case(NamedTuple):
    """One test case.

    Attributes:
        source: Its code. It is empty for a case that is plain data.
        inputs: What it gives the program. A table that answers these passes it.
        values: Its arguments and expected results, as text.
        is_weak: Whether a program that returns `None`, or raises, might pass it.
        is_single: Whether it checks one result only.
        lines: For a part of a test function, where it stands in the module.
        parts: For a test function, each of its assertions with the statements that lead to it.
    """

    source: str
    inputs: frozenset[str]
    values: tuple[str, ...] = ()
    is_weak: bool = False
    is_single: bool = True
    lines: range = range(0)
    parts: tuple["Case", ...] = ()


def code_case(source: str, statements: Sequence[ast.stmt], solution_names: Collection[str]) -> Case:
    """The case that `statements` make up, with the set-up that leads to it."""
    tree = ast.Module(list(statements), [])
    nodes, names = _nodes_and_names(tree)
    calls = [node for node in nodes if isinstance(node, ast.Call) and _may_reach(node, solution_names)]
    if all(name in solution_names or name in vars(builtins) for call in calls for name in names.get(call, ())):
        inputs = frozenset(map(ast.unparse, calls))
    else:
        inputs = frozenset([ast.unparse(tree)])
    checks = [ast.unparse(node) for node in nodes if _is_check(node)]
    repeats = any(isinstance(node, _REPEATS) for node in nodes)
    is_weak = bool(checks) and all(map(_ACCEPTS_NOTHING.search, checks))
    return Case(source, inputs, tuple(_literals(tree, names)), is_weak, len(checks) == 1 and not repeats)


def function_case(name: str, function: ast.FunctionDef | ast.AsyncFunctionDef, solution_names: Collection[str]) -> Case:
    """The case of a test function, with `name` as its source."""
    parts, leading = [], []
    for statement in function.body:
        leading.append(statement)
        if any(map(_is_check, ast.walk(statement))):
            lines = range(leading[0].lineno, (statement.end_lineno or 0) + 1)
            parts.append(code_case(ast.unparse(statement), leading, solution_names)._replace(lines=lines))
            leading = []
    return code_case(name, [function], solution_names)._replace(parts=tuple(parts))


def is_quotable_line(case: Case, line: int, prompt: str) -> bool:
    """Whether `line` of a test function comes before the assertions that would be withheld if each were a case."""
    count = count_quotable(case.parts, [], prompt) if case.parts else 0
    return count > 0 and case.parts[0].lines.start <= line < case.parts[count].lines.start


def count_quotable(cases: Sequence[Case], hidden: Sequence[Case], prompt: str) -> int:
    """How many cases, from the first, feedback may quote.

    The others are withheld. They run last, so a program cannot carry what it saw of them into a quoted failure. They
    include half of the cases that have an input of their own, half of those that the prompt does not show either, and
    half of those that are not weak either. None is withheld if a hidden case serves the purpose.
    """
    shown, everything = _words(prompt), [*cases, *hidden]
    flaws: list[Callable[[Case], bool]] = [
        lambda case: _is_in(case.source, shown),
        lambda case: bool(case.values) and all(_is_in(value, shown) or not value.strip() for value in case.values),
        lambda case: case.is_weak,
    ]
    useful = list(_with_new_inputs(everything)) or [0]
    count = _start_of_last_half(useful)
    for has_flaw in flaws:
        useful = [index for index in useful if not has_flaw(everything[index])] or useful
        count = min(count, _start_of_last_half(useful))
    return len(cases) if useful[-1] >= len(cases) else count


def are_all_shown(cases: Sequence[Case], prompt: str) -> bool:
    """Whether the prompt has the code of every case."""
    shown = _words(prompt)
    return all(_is_in(case.source, shown) for case in cases)


def _start_of_last_half(indices: list[int]) -> int:
    return indices[-max(len(indices) // 2, 1)]


def _with_new_inputs(cases: Sequence[Case]) -> Iterator[int]:
    seen: set[str] = set()
    for index, case in enumerate(cases):
        if not case.inputs <= seen:
            yield index
        seen |= case.inputs


def _words(text: str) -> str:
    """`text` without its spacing, quotes and brackets, which a prompt may write in its own way."""
    return " ".join(["", *re.findall(r"-?\w+", text.lower()), ""])


def _is_in(text: str, words: str) -> bool:
    return 0 < len(text) <= 4 * len(words) and _words(text) in words


def _callee(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ast.unparse(call.func)


def _may_reach(call: ast.Call, solution_names: Collection[str]) -> bool:
    name = _callee(call)
    return name in solution_names or not (name in vars(builtins) or _OF_THE_TESTS.fullmatch(name))


def _nodes_and_names(tree: ast.AST) -> tuple[list[ast.AST], dict[ast.AST, set[str]]]:
    """A tree's nodes, and the names under each node that has any, in one pass."""
    nodes, parents, names = [tree], dict[ast.AST, ast.AST](), dict[ast.AST, set[str]]()
    for node in nodes:
        if isinstance(node, ast.Name):
            holder: ast.AST | None = node
            while holder and node.id not in names.setdefault(holder, set()):
                names[holder].add(node.id)
                holder = parents.get(holder)
        elif not isinstance(node, ast.Constant):
            for child in ast.iter_child_nodes(node):
                parents[child] = node
                nodes.append(child)
    return nodes, names


def _is_check(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Call) and bool(re.search(r"assert|raises", _callee(node)))
    return is_call or isinstance(node, ast.Assert)


def _literals(node: ast.AST, names: Mapping[ast.AST, set[str]]) -> Iterator[str]:
    """The largest expressions that have no name in them, apart from docstrings and an assertion's message."""
    if isinstance(node, ast.expr) and node not in names:
        yield ast.unparse(node)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in [node.test] if isinstance(node, ast.Assert) else ast.iter_child_nodes(node):
            yield from _literals(child, names)
