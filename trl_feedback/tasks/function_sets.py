"""Published sets whose tasks ask for a function: HumanEval, HumanEvalFix, MBPP and KodCode."""

import ast
import re
from typing import TypeVar

from ..records import Record
from ..rewards.code import read_suites
from ..rewards.programs.cases import count_quotable
from ..rewards.programs.extraction import parse
from .cells import is_list_of, structured
from .format import REPLY_IN_A_BLOCK, Format, NotGradable, chat, fenced, text

T = TypeVar("T")


def gradable(task: Record) -> Record:
    """Return the task, or raise `NotGradable` if its tests cannot be read."""
    try:
        read_suites(task)
    except ValueError as error:
        raise NotGradable(str(error)) from error
    return task


def _list_of(kind: type[T], row: Record, column: str) -> list[T]:
    """A cell that holds a list, which may have been saved as text or left empty."""
    items = structured(row.get(column)) or []
    if not is_list_of(items, kind):
        raise ValueError(f"{column!r} must be a list of {kind.__name__}, but got {items!r:.100}")
    return items


def _humaneval(row: Record) -> Record:
    stub = text(row, "prompt")
    task = {
        "task_id": text(row, "task_id", required=False),
        "prompt": chat("Complete this Python function.", fenced(stub), REPLY_IN_A_BLOCK),
        "tests": [text(row, "test")],
        "entry_point": text(row, "entry_point"),
        "starter_code": stub,
        "test_setup": stub,  # some tests use its helpers, and must not get the solution's version of them
        "solution": stub + text(row, "canonical_solution", required=False),
    }
    return gradable(task)


def _humanevalfix(row: Record) -> Record:
    task = _humaneval(row)
    buggy = text(row, "prompt") + text(row, "buggy_solution")
    prompt = chat(f"Fix the bug in `{task['entry_point']}`.", fenced(buggy), REPLY_IN_A_BLOCK)
    return task | {"prompt": prompt, "buggy": buggy, "demonstration": fenced(task["solution"])}


def _mbpp(row: Record) -> Record:
    tests, code = structured(row["test_list"]), text(row, "code")
    if not (tests and is_list_of(tests, str)):
        raise ValueError(f"'test_list' must be a list of assert statements, but got {tests!r:.100}")
    imports = _list_of(str, row, "test_imports")
    setup = "\n".join([*imports, text(row, "test_setup_code", required=False)]).strip()
    defined = re.findall(r"^def\s+(\w+)", code, re.MULTILINE)
    task = {
        "task_id": int(text(row, "task_id")),
        "tests": tests,
        "entry_point": next((name for name in defined if re.search(rf"(?<![\w.]){name}\s*\(", tests[0])), None),
        "test_setup": setup,
        "solution": code,
    }
    suite = read_suites(gradable(task))[0]
    # The function's name appears only in the tests. If the first must be withheld, the prompt has just its call.
    if suite and count_quotable(suite.cases, [], prompt=""):
        example = ["It should pass this test:", fenced(f"{setup}\n{tests[0]}")]
    else:
        nodes = ast.walk(parse(tests[0]) or ast.Pass())
        calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in defined]
        example = ["The tests use:", fenced("\n".join(_signatures(code, suite.names if suite else [])))]
        example += ["For example:", fenced("\n".join([setup, *map(ast.unparse, calls[:1])]))]
    return task | {"prompt": chat(text(row, "text" if "text" in row else "prompt"), *example, REPLY_IN_A_BLOCK)}


def _mbpp_split(task: Record) -> str:
    last_ids = {"prompt": 10, "test": 510, "validation": 600}
    return next((split for split, last in last_ids.items() if task["task_id"] <= last), "train")


def _kodcode(row: Record) -> Record:
    question, test, solution = text(row, "question"), text(row, "test"), text(row, "solution", required=False)
    task: Record = {"task_id": text(row, "question_id", required=False), "tests": [test], "solution": solution}
    if test.lstrip().startswith("{"):  # the online-judge style: {"stdin": [...], "stdout": [...]}
        try:
            cases = ast.literal_eval(test.strip())
            task["tests"] = [{"input": i, "output": o} for i, o in zip(cases["stdin"], cases["stdout"], strict=True)]
        except (ValueError, SyntaxError, KeyError, TypeError) as error:
            raise NotGradable(f"its tests cannot be read ({error})") from error
        return gradable(task | {"prompt": chat(question, REPLY_IN_A_BLOCK)})
    suite = read_suites(gradable(task))[0]
    signatures = [info["function_declaration"] for info in _list_of(dict, row, "test_info")]
    signatures = signatures or _signatures(solution, suite.names if suite else [])
    hint = ["The tests use:", fenced("\n".join(signatures))] if signatures else []
    return task | {"prompt": chat(question, *hint, REPLY_IN_A_BLOCK)}


def _signatures(solution: str, names: list[str]) -> list[str]:
    """The solution's signatures of `names`, since the question often leaves out what the tests import."""
    tree = parse(solution)
    return [
        f"def {node.name}({ast.unparse(node.args)}):" if isinstance(node, ast.FunctionDef) else f"class {node.name}:"
        for node in (tree.body if tree else [])
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in names
    ]


_HUMANEVAL_OPTIONAL = ("task_id", "canonical_solution")
HUMANEVALFIX = Format(("prompt", "test", "entry_point", "buggy_solution"), _humanevalfix, _HUMANEVAL_OPTIONAL)
HUMANEVAL = Format(("prompt", "test", "entry_point"), _humaneval, _HUMANEVAL_OPTIONAL)
MBPP = Format(
    ("task_id", "code", "test_list"), _mbpp, ("text", "prompt", "test_setup_code", "test_imports"), _mbpp_split
)
KODCODE = Format(("question", "solution", "test"), _kodcode, ("question_id", "test_info"))
