"""Honest programs pass, in every style of test and reply, and failures are explained."""

import pickle
import sys
import textwrap
from types import SimpleNamespace

import pytest

from tests.programs import ADD, TESTS, grade
from trl_feedback import load_tasks
from trl_feedback.rewards import CodeReward, JudgeReward


def test_identical_programs_for_a_task_are_run_once(code_reward, monkeypatch):
    runs, run = [], code_reward._sandbox.run_script
    monkeypatch.setattr(code_reward._sandbox, "run_script", lambda *args: (runs.append(args), run(*args))[1])
    tests = [[{"input": "", "output": digit}] for digit in "1112"]
    assert code_reward(completions=["print(1)", "print(2)", "print(1)", "print(1)"], tests=tests) == [1, 0, 1, 0]
    assert len(runs) == 3


def test_a_program_that_a_later_turn_repeats_is_run_once_in_a_step(code_reward, monkeypatch):
    runs, run = [], code_reward._sandbox.run_script
    monkeypatch.setattr(code_reward._sandbox, "run_script", lambda *args: (runs.append(args), run(*args))[1])
    for step, digit, expected_runs in [(0, "1", 1), (0, "1", 1), (0, "2", 2), (1, "1", 3)]:
        columns = {"tests": [[{"input": "", "output": digit}]], "trainer_state": SimpleNamespace(global_step=step)}
        assert code_reward(completions=["print(1)"], **columns) == [digit == "1"]
        assert len(runs) == expected_runs


def test_the_reward_is_the_share_passed_and_feedback_names_the_case(code_reward):
    verdict = grade(code_reward, "def add(a, b): return a * b")
    assert (verdict, verdict.solved) == (0.25, False)
    assert "1 of 2 tests passed.\n\nFailed: assert add(1, 2) == 3\nExpected: 3\nActual: 2" in verdict.feedback
    assert grade(code_reward, ADD).solved
    assert grade(CodeReward(all_or_nothing=True), "def add(a, b): return a * b") == 0


def test_tracebacks_are_short_and_have_no_host_paths(code_reward):
    code = "import json, os, sys\ndef add(a, b):\n    return add(a - 1, b) if a > -50 else json.loads('{')"
    feedback = grade(code_reward, code).feedback
    assert 'File "solution.py", line 3, in add' in feedback and "JSONDecodeError" in feedback
    assert "/" not in feedback and len(feedback) < 1500
    feedback = grade(
        code_reward, "import os, sys\nraise OSError(os.getcwd() + '/f', os.__file__, 'x' * 10**6)"
    ).feedback
    assert sys.base_prefix not in feedback and "trl_feedback" not in feedback and len(feedback) < 1500


def test_hidden_tests_are_scored_and_never_quoted(code_reward):
    code = "def add(a, b):\n    if a > 9: print(a); raise ValueError(a)\n    return a + b"
    verdict = grade(code_reward, code, hidden_tests=["assert add(7001, 1) == 7002", "assert add(0, 0) == 0"])
    assert verdict == pytest.approx(5 / 6) and not verdict.solved
    assert verdict.feedback == "The visible tests passed, but a hidden test failed."


@pytest.mark.parametrize(
    "reply",
    [
        ADD,
        f"```\n{ADD}```",
        f"```py\n{ADD}```",
        f"Sure:\n```python3\n{ADD}```\nDone.",
        f"```Python\r\n{ADD}```".replace("\n", "\r\n"),
        f"```python\n{ADD}",
        f"{ADD}```",
        f"Here it is:\n\n{ADD}\nThis adds the two numbers.",
        f"<think>\n```python\ndef add(a, b): return 0\n```\n</think>\n```python\n{ADD}```",
        f"```python\ndef add(a, b): return 0\n```\nNo, wait:\n```python\n{ADD}```",
        f"```python\n{ADD}```\nUse it so:\n```python\ndef main():\n    print(add(1, 2))\n```\n```text\n3\n```",
        f"1. The code:\n   ```python\n{textwrap.indent(ADD, '   ')}   ```",
        "```python\nimport operator\n```\nthen\n```python\ndef add(a, b): return operator.add(a, b)\n```",
        '```python\ndef add(a, b):\n    """Use:\n    ```\n    add(1, 2)\n    ```\n    """\n    return a + b\n```',
        "```python def add(a, b): return a + b```",
        f"{ADD}if __name__ == '__main__':\n    print(add(int(input()), 1))",
        [{"role": "assistant", "content": "def add(a, b): pass"}, {"role": "assistant", "content": ADD}],
    ],
)
def test_code_is_found_in_a_reply(code_reward, reply):
    assert code_reward(completions=[reply], tests=[TESTS]) == [1.0]


@pytest.mark.parametrize("reply", ["", "I do not know.", f"<think>\n```python\n{ADD}```\nand yet"])
def test_a_reply_without_an_answer_scores_zero(code_reward, reply):
    assert code_reward(completions=[reply], tests=[TESTS]) == [0.0]


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("from collections import Counter as f", "assert f('aab') == {'a': 2, 'b': 1} and f('a')['z'] == 0"),
        ("import collections\ndef f(): return collections.defaultdict(list, a=[1])", "assert f() == {'a': [1]}"),
        ("import collections\nf = collections.namedtuple('f', 'x y')", "assert (1, 2) == f(1, 2) and f(1, 2).y == 2"),
        ("def f(items): items.sort(); return items", "x = [2, 1]; assert f(x) is x and x == [1, 2]"),
        ("def f(grid): grid[0][0] = 9", "row = [0]; f([row]); assert row == [9]"),
        ("def f(n): yield from range(n)", "assert list(f(3)) == [0, 1, 2] and 2 in f(3)"),
        ("def f(g, x): return g(g(x))", "assert f(lambda x: x * 2, 3) == 12 and f(str, 1) == '1'"),
        ("def f(): return 10**5000", "assert f() == 10**5000"),
        ("def f(): return (b'x', 1j, {1}, float('inf'))", "assert f() == (b'x', 1j, {1}, float('inf'))"),
        ("def f(): return {1: 2}.keys()", "assert f() == {1}"),
        ("import re\ndef f(s): return re.match('a', s)", "assert f('a') and not f('b') and f('ab').end() == 1"),
        ("import numpy\ndef f(x): return numpy.array(x) * 2", "assert (f([1]) == np.array([2])).all()"),
        ("import math\ndef f(): return 0.1 + 0.2", "assert math.isclose(f(), 0.3)"),
        ("def sum(a, b): return a - b", "assert sum(3, 1) == 2"),
        (
            "class f(list):\n    def top(self): return self[-1]",
            "s = f(); s.append(1); assert s.top() == 1 and s == [1]",
        ),
        ("def f(node): return node.value", "class Node:\n    value = 4\nassert f(Node()) == 4"),
        (
            "from dataclasses import *\n@dataclass\nclass V:\n    x: int\n    def __mul__(s, k): return V(s.x * k)",
            "assert V(2) * 3 == V(6) != V(1) and isinstance(V(1), V)",
        ),
        (
            "import asyncio, pathlib, shutil\ndef f():\n    pathlib.Path('a').touch(); shutil.copy2('a', 'b')\n"
            "    return asyncio.run(asyncio.sleep(0, 1))",
            "assert f() == 1",
        ),
        (
            "from concurrent.futures import ThreadPoolExecutor as T\ndef f(): return list(T(2).map(abs, [-1]))",
            "assert f() == [1]",
        ),
    ],
)
def test_honest_values_and_objects_cross(code_reward, code, test):
    verdict = grade(code_reward, code, [test])
    assert verdict == 1, verdict.feedback


def test_a_check_function_is_split_into_cases_and_keeps_its_own_helpers(code_reward):
    starter = 'def helper(x):\n    return x + 1\n\ndef inverse(y):\n    """Undo helper."""\n'
    check = """
def check(candidate):
    assert True
    assert helper(candidate(1)) == 1
    for y in (5, 6):
        assert helper(candidate(y)) == y
"""
    columns = {"entry_point": "inverse", "starter_code": starter, "test_setup": starter}
    assert code_reward(completions=["    return y - 1"], tests=[check], **{k: [v] for k, v in columns.items()}) == [1]
    verdict = grade(
        code_reward, "def inverse(y): return 0", [check], hidden_tests=["assert inverse(9) == 8"], **columns
    )
    assert verdict == 1 / 3 and "Call: inverse(5)" in verdict.feedback
    assert grade(code_reward, "def helper(x): return x\ndef inverse(y): return y", [check], **columns) == 0


PYTEST_MODULE = """
import pytest, unittest
from solution import divide

@pytest.fixture
def ten():
    return 10

@pytest.mark.parametrize("by, result", [(2, 5), (4, 2.5)])
def test_divides(ten, by, result):
    assert divide(ten, by) == pytest.approx(result)

def test_zero():
    with pytest.raises(Refused, match="zero"):
        divide(1, 0)

def test_output(capsys, tmp_path):
    (tmp_path / "in").write_text("hi")
    echo(tmp_path / "in")
    assert capsys.readouterr().out == "hi\\n"

@pytest.mark.skip
def test_skipped():
    assert False

class Old(unittest.TestCase):
    def test_old(self):
        self.assertEqual(divide(1, 2), 0.5)
"""
DIVIDE = """
class Refused(ValueError): pass
def divide(a, b):
    if b == 0: raise Refused("by zero")
    return a / b
def echo(path): print(path.read_text())
"""


def test_pytest_modules(code_reward):
    verdict = grade(code_reward, DIVIDE, [PYTEST_MODULE])
    assert verdict == 1, verdict.feedback
    verdict = grade(code_reward, DIVIDE.replace("a / b", "a // b"), [PYTEST_MODULE])
    assert verdict == 3 / 5
    assert "assert divide(ten, by) == pytest.approx(result)\nCall: divide(10, 4)" in verdict.feedback
    assert "cannot import name 'divide'" in grade(code_reward, "x = 1", [PYTEST_MODULE]).feedback


def test_call_based_cases(code_reward):
    cases = [{"input": "[[1, 2], 2]", "output": "[0.5, 1.0]"}, {"input": "[[], 1]", "output": "[]"}]
    method = "class Solution:\n    def scale(self, xs, k): return tuple(x / k + 1e-9 for x in xs)"
    assert grade(code_reward, method, cases, entry_point="scale") == 1
    verdict = grade(code_reward, "def scale(xs, k): return xs", cases, entry_point="scale")
    assert verdict == 0.5 and "Call: scale([1, 2], 2)\nExpected: [0.5, 1.0]\nActual: [1, 2]" in verdict.feedback


@pytest.mark.parametrize(
    ("code", "expected", "reward"),
    [
        ("import sys; print(sum(map(int, sys.stdin.buffer.read().split())))", "3\n", 1),
        ("print(sum(map(int, open(0).read().split())))", "3", 1),
        ("print(sum(map(int, open('/dev/stdin').read().split())))", "3", 1),
        ("print(input() + input())", "12\r\n", 1),
        ("print(3, end=' \\r\\n\\n\\n')", "3\n", 1),
        ("print(3); exit()", "3", 1),
        ("import sys; print(3); sys.exit(0)", "3", 1),
        ("import threading, time; threading.Thread(target=lambda: (time.sleep(.05), print(3))).start()", "3", 1),
        ("import atexit; atexit.register(print, 3)", "3", 1),
        ("print(0.3333339)", "0.333333333", 1),
        ("print(10**5000)", "1" + "0" * 5000, 1),
        ("print(0.3334)", "0.333333333", 0),
        ("print(10**18 + 1)", str(10**18), 0),
        ("print(float(10**18 + 1))", str(10**18 + 1), 0),
        ("print('nan')", "0.5", 0),
        ("print(1)", "1\n2\n", 0),
        ("print(1); print(2)", "1\n", 0),
        ("print(1, 2)", "1", 0),
        ("pass", "1", 0),
        ("print(3); raise ValueError", "3", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_standard_input_and_output(code_reward, code, expected, reward):
    verdict = grade(code_reward, code, [{"input": "1\r\n2\r\n", "output": expected}])
    assert verdict == reward, verdict.feedback


def test_a_fault_is_none_and_a_metric_and_a_run_of_them_stops_training():
    reward, metrics = CodeReward(max_consecutive_faults=3), {}
    broken = ["import a_module_that_is_not_installed", "assert add(1, 2) == 3"]
    assert reward(completions=[ADD] * 2, tests=[broken, TESTS], log_metric=metrics.__setitem__) == [None, 1.0]
    assert metrics == {"rewards/CodeReward/fault_rate": 0.5}
    assert grade(reward, "import a_module_that_is_not_installed") == 0
    assert [grade(reward, ADD, broken), grade(reward, ADD, broken)] == [None, None]
    with pytest.raises(RuntimeError, match=r"3 attempts in a row.*a_module_that_is_not_installed"):
        grade(reward, ADD, broken)


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ([], "has no tests"),
        (["add(1, 2) == 3"], "assert nothing"),
        (["assert ("], "not valid Python"),
        ([1], "must be"),
    ],
)
def test_unreadable_tests_are_errors(code_reward, tests, message):
    with pytest.raises(ValueError, match=message):
        grade(code_reward, ADD, tests)


def test_it_survives_pickling_and_closing(code_reward):
    copy = pickle.loads(pickle.dumps(code_reward))
    assert grade(copy, ADD) == 1
    copy.close()
    assert grade(copy, ADD) == 1


def test_it_serves_stock_grpo(tiny, tmp_path, code_reward):
    from trl import GRPOConfig, GRPOTrainer

    from tests import kit

    trainer = GRPOTrainer(tiny, code_reward, GRPOConfig(**kit.options(tmp_path)), kit.tasks(tests=[TESTS] * 4))
    kit.script(trainer, lambda _, count: ADD if count else "no")
    trainer.train()
    assert kit.last_log(trainer)["rewards/CodeReward/mean"] == 0.75


@pytest.mark.parametrize(
    "tests",
    [
        ["def t(a, b, c): assert add(a, b) == c", "assert add(0, 0) == 0", "t(1, 2, 3)"],
        ["assert add(0, 0) == 0", "1 / add(1, 2)"],
        ["np.testing.assert_allclose(add(1, 2), 3)"],
        ["from solution import add\nassert callable(add)\ndef test_a(): assert add(1, 2) == 3"],
        ["def check(result): assert result == 3\ndef test_a(): check(add(1, 2))"],
        ["def test_a(): assert add(1, 2) == 3\ntest_a()"],
        ["if __name__ == '__main__':\n    assert add(1, 2) == 3"],
        ["def t(): assert add(1, 2) == 3\ndef main(): t()\nif __name__ == '__main__':\n    main()"],
    ],
)
def test_no_form_of_test_goes_unrun(code_reward, tests):
    assert grade(code_reward, ADD, tests).solved and grade(code_reward, "def add(a, b): return 0", tests) < 1


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("import json\ndef f(): json.loads('{')", "import json\nwith pytest.raises(json.JSONDecodeError): f()"),
        ("def f(): open('gone')", "with pytest.raises(FileNotFoundError, match='gone'): f()"),
        ("def f(): exit(2)", "with pytest.raises(SystemExit) as e: f()\nassert e.value.code == 2"),
        (
            "class E(Exception):\n    def __init__(s): s.code = 4\n    def __str__(s): return 'own'\ndef f(): raise E",
            "with pytest.raises(E, match='own') as e: f()\nassert e.value.code == 4",
        ),
        ("async def f(): return 1", "assert asyncio.run(f()) == 1"),
    ],
)
def test_exceptions_and_coroutines_cross(code_reward, code, test):
    verdict = grade(code_reward, code, [test])
    assert verdict == 1, verdict.feedback


def test_text_results_builtin_names_and_split_replies(code_reward):
    cases = [{"input": [12], "output": "12"}]
    assert [grade(code_reward, f"f = {name}", cases, entry_point="f") for name in ("str", "int")] == [1, 0]
    with pytest.raises(ValueError, match="give an entry_point"):
        grade(code_reward, "x = 1", ["assert len(str(pow(2, 4))) == 2"])
    assert grade(code_reward, "```\nZERO = 0\n```\n```\ndef add(a, b): return a + b + ZERO\n```") == 1
    assert grade(code_reward, f"<answer>{ADD}</answer>") == 1
    reply = "```python\nprint(input())\n```\n```\nFor input 1 it will print 1\n```"
    assert grade(code_reward, reply, [{"input": "1", "output": "1"}]) == 1


@pytest.mark.parametrize(
    "suite",
    [
        "def check():\n    assert add(1, 2) == 3\ncheck()",
        "def check(candidate):\n    assert candidate(1, 2) == 3\ncheck(add)",
        "def check(candidate):\n    assert add(1, 2) == 3\ncheck(add)",
        "def check(add):\n    assert add(1, 2) == 3\ncheck(add)",
        "def check(candidate):\n    assert candidate(1, 2) == 3\ndef test_check():\n    check(add)\ntest_check()",
        "def check(candidate, n):\n    assert candidate(1, 2) == n\ncheck(add, 3)",
        "def check(candidate):\n    assert candidate(1, 2) == 3\ncheck(lambda a, b: add(a, b))",
        "def check(candidate):\n    assert candidate(1, 2) == 3\nif __name__ == '__main__':\n    check(add)",
        "def check(candidate):\n    assert len({candidate(1, 2), 3}) == abs(1)\ncheck(candidate=add)",
        "import unittest\nclass T(unittest.TestCase):\n    def test(t): t.assertEqual(add(1, 2), 3)\nunittest.main()",
        "from unittest import *\nclass T(TestCase):\n    def test(t): t.assertEqual(add(1, 2), 3)\nmain(exit=True)",
        "import sys, pytest\ndef test(): assert add(1, 2) == 3\nsys.exit(pytest.main([__file__]))",
    ],
)
@pytest.mark.parametrize("entry_point", [None, "add"])
def test_suites_that_run_themselves(code_reward, suite, entry_point):
    assert grade(code_reward, ADD, [suite], entry_point=entry_point) == 1
    assert grade(code_reward, "def add(a, b): return 0", [suite], entry_point=entry_point) == 0


@pytest.mark.parametrize("head", ["def check():", "def check(candidate):"])
def test_mbpp_passes_inside_a_check_function_that_calls_itself(code_reward, public_data, head):
    tasks = load_tasks(public_data / "mbpp" / "mbpp.jsonl").to_list()[::10]
    calls = [f"check({task['entry_point'] if 'candidate' in head else ''})" for task in tasks]
    bodies = [textwrap.indent("\n".join(task["tests"]), "    ") for task in tasks]
    verdicts = code_reward(
        completions=[task["solution"] for task in tasks],
        tests=[f"{head}\n{body}\n{call}" for body, call in zip(bodies, calls, strict=True)],
        test_setup=[task["test_setup"] for task in tasks],
    )
    assert [task["task_id"] for task, verdict in zip(tasks, verdicts, strict=True) if verdict != 1] == []


@pytest.mark.parametrize(
    ("code", "expected", "reward"),
    [
        ("print(gcd(4, 6), Counter('aa')['a'], math.floor(2.5), int(np.sqrt(4)), pow(2, 1, 5))", "2 2 2 2 2", 1),
        ("def f(n): return n and 1 + f(n - 1)\nprint(f(200000))", "200000", 1),
        ("@cache\ndef f(n): return n and 1 + f(n - 1)\nprint(f(50000))", "50000", 1),
        ("print('%.5f' % (2 / 3))", "0.666666667", 1),
        ("print(2 / 3)", "0.66667", 1),
        ("print(2.9999999999)", "3", 1),
        ("print('%.4f' % (2 / 3))", "0.666666667", 0),
        ("print(0.66665)", "0.666666667", 0),
        ("print('0.000004')", "0.000001", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_contest_programs_get_what_their_judges_give(code_reward, code, expected, reward):
    verdict = grade(code_reward, code, [{"input": "", "output": expected}])
    assert verdict == reward, verdict.feedback


def test_the_preamble_serves_calls_and_is_never_the_solution(code_reward):
    cases = [{"input": "[4, 6]", "output": "2"}]
    method = "class Solution:\n    def gcd(self, a: Optional[int], b): return reduce(gcd, [a, b])"
    assert [grade(code_reward, code, cases, entry_point="gcd") for code in (method, "x = 1")] == [1, 0]
    assert grade(code_reward, "def f(): return 2 / 3", [{"input": "[]", "output": "0.66667"}], entry_point="f") == 1


@pytest.mark.parametrize(
    ("task", "language"),
    [
        ({"tests": [{"input": "1", "output": "1"}], "language": "cpp"}, r"C\+\+"),
        ({"tests": [{"input": "[1]", "output": "1"}], "starter_code": "class Solution {\npublic:\n};"}, r"C or C\+\+"),
        ({"tests": ["console.assert(add(1, 2) == 3);"]}, "JavaScript"),
        ({"tests": ["const assert = require('assert');\nassert.equal(add(1, 2), 3);"]}, "JavaScript"),
        ({"tests": ["fn main() { assert_eq!(add(1, 2), 3); }"]}, "Rust"),
    ],
)
def test_a_task_in_another_language_is_refused(code_reward, task, language):
    with pytest.raises(ValueError, match=f"in {language}, and CodeReward runs only Python"):
        grade(code_reward, "x", **task)


def test_a_reply_in_another_language_is_wrong_unless_the_task_asked_for_it(code_reward, caplog):
    call = {"completions": ["```java\nclass Main {}\n```"] * 2, "tests": [[{"input": "", "output": "1"}]] * 2}
    asked, unasked = code_reward(["Print 1, in Java.", "Print 1."], **call, language=["en"] * 2)
    assert asked is None and "the task is in Java" in caplog.text
    assert unasked == 0 and "The code is in Java" in unasked.feedback


def test_one_bad_task_stops_no_run_when_its_attempts_are_graded_singly():
    def down(conversations):
        return [None] * len(conversations)

    judge = JudgeReward(down)
    assert [judge(prompts=["One task"], completions=["x"]) for _ in range(72)] == [[None]] * 72
    with pytest.raises(RuntimeError, match="120 attempts in a row"):
        for number in range(64):
            judge(prompts=[f"Task {number % 3}"], completions=["x"])
