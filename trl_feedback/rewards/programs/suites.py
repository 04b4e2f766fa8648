"""Reads a task's tests, in any supported style, into a suite that the sandbox can run. Pure."""

import ast
import builtins
import itertools
import json
import marshal
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

from ...records import Json, Record
from .cases import Case, code_case, function_case
from .extraction import bound_names, long_integers, parse, silence_compiler
from .instrument import compile_tests
from .languages import language_of, only_python

Tests = str | Sequence[Json] | None  # Python source, or a list of statements or of input and output cases

_MODULES = {*sys.stdlib_module_names, "np", "numpy", "pd", "pytest"}
_BUILTINS = frozenset(vars(builtins))
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_STARTS_A_RUNNER = re.compile(r"(?:(?:sys\.)?exit\()?(?:unittest\.(?:main|TextTestRunner)|pytest\.main)\(")
_IMPORTS_MAIN = re.compile(r"from unittest import (?:\*|.*\bmain\b)")
_NEEDS_SHARING = re.compile(r"\bpatch\b|\bmonkeypatch\.set(?:attr|item)")
_SEEDS = {"random": r"\b(?:seed|setstate)\(", "numpy.random": r"(?s)^(?=.*\b(?:np|numpy)\b).*\b(?:seed|set_state)\("}
_ENTRY_POINT = re.compile(r"(\w+)(?:(?:\(\))?\.(\w+))*")


@dataclass(frozen=True, eq=False)
class Suite:
    """A task's tests, parsed and compiled for the sandbox."""

    kind: str  # "steps", "pytest", "calls" or "stdio"
    cases: list[Case]  # for pytest, one for each test function, with the function's name as its source
    names: list[str] = field(default_factory=list)  # what the tests take from the solution
    details: Record = field(default_factory=dict)

    @property
    def is_code(self) -> bool:
        return self.kind in ("steps", "pytest")

    def collected_case(self, name: str, *parameters: str) -> Case:
        """The case of a test that pytest collected. One with no name may be skipped, and so asks for nothing."""
        case = next((case for case in self.cases if case.source == name), Case(name, frozenset({name} - {""})))
        if parameters:
            return case._replace(source="", inputs=frozenset([ascii(parameters)]), values=parameters, parts=())
        return case._replace(source="")

    def job(self) -> Record:
        """The suite as the JSON that the test process reads."""
        defaults: Record = {"modules": {}, "seeded": [], "entry_point": None, "aliases": [], "needs_sharing": False}
        return {**defaults, "kind": self.kind, "names": self.names, **self.details}


@long_integers()
def read_suite(tests: Tests, setup: str | None = None, entry_point: str | None = None) -> Suite | None:
    """Parse a task's tests. Gives `None` if there are none, and raises `ValueError` if they cannot be read."""
    if tests is None or (isinstance(tests, str | list | tuple) and not tests):
        return None
    if entry_point and not _ENTRY_POINT.fullmatch(entry_point):
        raise ValueError(f"entry_point must be a name, or a method such as Solution().solve, but got {entry_point!r}")
    if isinstance(tests, str):
        try:
            decoded = json.loads(tests)
        except ValueError:
            return _read_source((tests,), setup or "", entry_point or None)
        return read_suite(decoded if isinstance(decoded, list) else [tests], setup, entry_point)
    items = tests if isinstance(tests, list | tuple) else [None]
    sources = [item for item in items if isinstance(item, str)]
    cases = [dict(item) for item in items if isinstance(item, Mapping) and {"input", "output"} <= set(item)]
    if len(sources) == len(items):
        return _read_source(tuple(sources), setup or "", entry_point or None)
    if len(cases) == len(items):
        return _read_calls(cases, entry_point) if entry_point else _read_stdio(cases)
    raise ValueError(
        f"tests must be a list of assert statements, or of {{'input', 'output'}} cases, but got {tests!r:.200}"
    )


def _read_stdio(tests: Sequence[Record]) -> Suite:
    def text(value: Json) -> str:
        if isinstance(value, list):
            return "\n".join(map(text, value)) + "\n"
        if value is None:
            raise ValueError("a case's 'input' or 'output' is missing")
        return str(value)

    cases = [(text(test["input"]), text(test["output"])) for test in tests]
    described = [Case("", frozenset([stdin.strip()]), (stdin, output), not output.strip()) for stdin, output in cases]
    return Suite("stdio", described, details={"cases": cases})


def _read_calls(tests: Sequence[Record], entry_point: str) -> Suite:
    """Read an entry point's cases: `input` lists the arguments and `output` is the result, as JSON text or values."""
    calls, cases = [], []
    for test in tests:
        try:
            arguments, expected = test["input"], test["output"]
            if isinstance(arguments, str):
                arguments = json.loads(arguments)
                if isinstance(expected, str):
                    expected = json.loads(expected)
        except ValueError as error:
            raise ValueError(f"with an entry_point, cases must be JSON, but got {dict(test)!r:.200}") from error
        if not isinstance(arguments, list):
            raise ValueError(f"with an entry_point, 'input' must be a list of arguments, but got {arguments!r:.200}")
        calls.append(json.dumps([arguments, expected]))
        values = tuple(map(json.dumps, [*arguments, expected]))
        cases.append(Case("", frozenset([",".join(values[:-1])]), values, expected is None))
    return Suite("calls", cases, [_owner(entry_point)], {"calls": calls, "entry_point": entry_point})


@lru_cache(maxsize=1024)
def _read_source(tests: tuple[str, ...], setup: str, entry_point: str | None) -> Suite:
    """Read tests that are Python: a module for pytest if they define test functions, or else statements."""
    silence_compiler("tests")
    sources = [test.strip().replace("\r\n", "\n") for test in tests]
    trees = [_without_runner(_parse(source, "a test")) for source in sources]
    body, preamble = [node for tree in trees for node in tree.body], _parse(setup, "test_setup").body
    names, modules = _solution_names(ast.Module(preamble + body, []), entry_point)
    if entry_point is None and len(names) == 1 and names[0] in _BUILTINS:
        entry_point = names[0]
    if "console" in names and any("console.assert" in source or "console.log" in source for source in sources):
        raise ValueError(only_python("JavaScript"))
    module = "\n".join([setup, *sources])
    asks_types, of_solution = "type" in module or "__class__" in module, set(names)
    details: Record = {"modules": modules, "entry_point": entry_point, "aliases": _aliases(entry_point, names)}
    details["needs_sharing"] = bool(_NEEDS_SHARING.search(module))
    details["seeded"] = [name for name, pattern in _SEEDS.items() if re.search(pattern, module)]

    check = next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == "check"), None)
    functions = dict(_test_functions(body, of_solution))
    runners = {*(function.name for function in functions.values()), "check"}
    if functions and not any(_mentions(node, runners) for node in body if not _is_main_guard(node)):
        statements = _without_runner(_parse(module, "a test")).body
        described = [function_case(*function, of_solution) for function in _test_functions(statements, of_solution)]
        compiled = compile_tests(statements, of_solution, asks_types)
        return Suite("pytest", described, names, details | {"module": module, "compiled": _packed(compiled)})
    if not names and not any("solution" in source or "def " in source for source in sources):
        raise ValueError(f"the tests use only built-in names, so give an entry_point: {tests[0]!r:.200}")
    for tree in trees:  # these tests are the main program
        tree.body = [part for node in tree.body for part in (vars(node)["body"] if _is_main_guard(node) else [node])]
    body = [node for tree in trees for node in tree.body]
    if check is not None and _can_be_split(check, body, module) and (target := entry_point or _checked_name(body)):
        details |= {"entry_point": target, "aliases": [check.args.args[0].arg, *_aliases(target, names)]}
        names, others = sorted({*names, _owner(target)}), [node for node in body if not _checked_name([node])]
        if any(isinstance(node, ast.Return | ast.Nonlocal) for node in _own_nodes(check)):
            steps = _steps([*others, *_parse(f"check({check.args.args[0].arg})", "entry_point").body])
        else:
            steps = _steps([node for node in others if node is not check] + check.body)
    elif len(trees) == 1:
        steps = _steps(body)
    else:
        counted = {id(node) for (node,), is_case in _steps(body) if is_case}
        steps = [(tree.body, any(id(node) in counted for node in tree.body)) for tree in trees]
    whole = {id(tree.body): source for source, tree in zip(sources, trees, strict=True)}
    lines = sources[0].split("\n") if len(sources) == 1 else []
    under_test = {*names, *details["aliases"]}
    cases, leading = [], list[ast.stmt]()
    for statements, is_case in steps:
        leading += [node for node in statements if not isinstance(node, _DEFINITIONS)]
        if is_case:
            cases.append(code_case(whole.get(id(statements)) or _quote(statements, lines), leading, under_test))
            leading = []
    if not cases:
        hint = "; a `check` function needs an entry_point" if check else ""
        raise ValueError(f"the tests assert nothing about the solution{hint}: {tests[0]!r:.200}")
    compiled_steps = [(compile_tests(statements, under_test, asks_types), is_case) for statements, is_case in steps]
    details["compiled"] = _packed([compile_tests(preamble, set(), asks_types), *compiled_steps])
    return Suite("steps", cases, names, details)


def _owner(entry_point: str) -> str:
    """The name that the solution must define: `Solution`, for `Solution().solve`."""
    return re.split(r"[(.]", entry_point)[0]


def _aliases(entry_point: str | None, names: list[str]) -> list[str]:
    """The names by which tests may call the function under test."""
    if not entry_point:
        return []
    function = entry_point.rpartition(".")[2]
    return [function, "candidate"] if "candidate" in names else [function]


def _packed(code: CodeType | list[CodeType | tuple[CodeType, bool]]) -> str:
    """Serialise compiled tests.

    Tests are compiled once per task here, not once per program in the sandbox, which runs the same Python.
    """
    return marshal.dumps(code).hex()


def _quote(statements: list[ast.stmt], source_lines: list[str]) -> str:
    """A case as its author wrote it, where it has lines to itself."""
    first, last = statements[0], statements[-1]
    lines = source_lines[first.lineno - 1 : last.end_lineno]
    is_alone = lines and first.col_offset <= len(lines[0]) - len(lines[0].lstrip()) and ";" not in lines[-1]
    if is_alone and isinstance(first, ast.Assert):
        return textwrap.dedent("\n".join(lines))
    return ast.unparse(ast.Module(statements, []))


def _parse(source: str, what: str) -> ast.Module:
    tree = parse(source, limit=None)
    if tree is None:
        language = language_of(source)
        raise ValueError(only_python(language) if language else f"{what} is not valid Python: {source!r:.200}")
    return tree


def _without_runner(tree: ast.Module) -> ast.Module:
    """Remove a module's own `unittest.main()` and its like, which would only exit, since the cases are run for it.

    Test classes under a main guard come out of it, with what they need.
    """
    tree.body = [part for node in tree.body for part in _unguarded(node)]
    imports = (ast.unparse(node) for node in tree.body if isinstance(node, ast.ImportFrom))
    owner = "unittest." if any(map(_IMPORTS_MAIN.match, imports)) else ""
    calls = {id(node): ast.unparse(node.value) for node in tree.body if isinstance(node, ast.Expr | ast.Assign)}
    runners = {key for key, call in calls.items() if any(map(_STARTS_A_RUNNER.match, (call, owner + call)))}
    kept, results = [], set[str]()
    for node in tree.body:
        if id(node) in runners or _mentions(node, results):  # such as `runner.run(suite)`
            results |= bound_names(node)
        else:
            kept.append(node)
    tree.body = kept
    return tree


def _unguarded(node: ast.stmt) -> list[ast.stmt]:
    """The statements under a main guard that has test classes. Any other statement is kept as it is.

    What follows the last test class is mostly there to run it, so only simple statements of that are kept.
    """
    inside = node.body if isinstance(node, ast.If) and _is_main_guard(node) else []
    if not any("." in name for name, _ in _test_functions(inside, set())):
        return [node]
    end = max(place for place, part in enumerate(inside) if isinstance(part, ast.ClassDef))
    simple = _DEFINITIONS | ast.Import | ast.ImportFrom | ast.Assign | ast.Assert
    return [part for place, part in enumerate(inside) if place < end or isinstance(part, simple)]


def _solution_names(tree: ast.Module, entry_point: str | None) -> tuple[list[str], dict[str, list[str]]]:
    """The names that come from the solution, and the attributes of each module that the tests do not import.

    A built-in never comes from the solution, unless it is the entry point or the only name in the tests.
    """
    used, assigned, defined, called, imported = (set[str]() for _ in range(5))
    owners: dict[str, set[str]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Constant() | ast.Load():
                continue
            case ast.Name(name, context):
                (used if isinstance(context, ast.Load) else assigned).add(name)
            case ast.Call(ast.Name(name)):
                called.add(name)
            case ast.Attribute(ast.Name(name), attribute):
                owners.setdefault(name, set()).add(attribute)
            case ast.arg(name) | ast.ExceptHandler(name=str(name)):
                assigned.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                defined.add(name)
            case ast.alias(name, rename):
                defined.add((rename or name).partition(".")[0])
            case ast.ImportFrom("solution", aliases):
                imported |= {alias.name for alias in aliases} - {"*"}
    free = used - defined - (assigned - called)  # a name may be a variable in one test and the function in another
    modules = (free & owners.keys() & _MODULES) - called - {entry_point}
    names = free - modules - _BUILTINS if entry_point or len(free) > 1 else free - modules
    names |= imported | ({_owner(entry_point)} if entry_point else set())
    return sorted(names), {name: sorted(owners[name]) for name in modules}


def _test_functions(
    body: list[ast.stmt], solution_names: set[str], prefix: str = ""
) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    """The test functions and methods in `body`, each with its qualified name."""
    classes = [node for node in body if isinstance(node, ast.ClassDef)]
    has_suite = any("Test" in node.name or "Test" in ast.unparse(ast.Tuple(node.bases)) for node in classes)
    for node in body:
        if isinstance(node, ast.ClassDef) and has_suite:  # it may be a base or a mixin of that suite
            yield from _test_functions(node.body, set(), f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name not in solution_names:
            is_collected = bool(prefix) or isinstance(node, ast.FunctionDef)  # only unittest runs a coroutine
            if is_collected and node.name.startswith(("test", "runTest") if prefix else "test"):
                yield prefix + node.name, node


def _can_be_split(check: ast.FunctionDef, body: list[ast.stmt], source: str) -> bool:
    """Whether the statements of `check` can become the cases: the suite uses it in at most one plain call."""
    is_used = source.count("check") > 1  # most are spared the walk
    users = [node for node in body if is_used and any(getattr(part, "id", None) == "check" for part in ast.walk(node))]
    return len(check.args.args) == 1 and (not users or (len(users) == 1 and _checked_name(users) is not None))


def _checked_name(body: list[ast.stmt]) -> str | None:
    """The argument of a top-level `check(name)` or `check(Class().method)`."""
    for node in body:
        match node:
            case ast.Expr(ast.Call(ast.Name("check"), [ast.Name(name)])):
                return name
            case ast.Expr(ast.Call(ast.Name("check"), [ast.Attribute(ast.Call(ast.Name(), [], [])) as method])):
                return ast.unparse(method)
    return None


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes inside `node`, without looking into expressions or nested functions and classes."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.expr | _DEFINITIONS):
            yield from _own_nodes(child)


def _is_case(node: ast.stmt) -> bool:
    """Whether running the statement asserts something. `assert True` would give any program a share of the reward."""
    if isinstance(node, _DEFINITIONS):
        return False
    asserts = any(isinstance(part, ast.Assert | ast.Raise) for part in itertools.chain([node], _own_nodes(node)))
    asserts |= isinstance(node, ast.Expr) and "assert" in ast.unparse(getattr(node.value, "func", ast.Pass()))
    expects_error = isinstance(node, ast.With) and "raises" in ast.unparse(node.items[0])
    return (asserts or expects_error) and any(isinstance(part, ast.Name) for part in ast.walk(node))


def _steps(body: list[ast.stmt]) -> list[tuple[list[ast.stmt], bool]]:
    """Each statement, and whether it is a case. A call to a helper that asserts, or that calls one, is a case."""
    helpers: set[str] = set()
    for node in body:
        if isinstance(node, ast.FunctionDef) and any(_is_case(part) or _mentions(part, helpers) for part in node.body):
            helpers.add(node.name)
    return [([node], _is_case(node) or _mentions(node, helpers)) for node in body]


def _mentions(node: ast.stmt, names: set[str]) -> bool:
    """Whether running the statement, as opposed to defining it, uses one of the names."""
    if not names or isinstance(node, _DEFINITIONS):
        return False
    return any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(node))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")
