"""What reaches the tests from a solution in another process, and what needs them to share one."""
# ruff: noqa: E501

import json

import pytest

from tests.programs import ADD, grade
from trl_feedback.cli import main
from trl_feedback.rewards import CodeReward

from .test_cheating import CHEATS, STYLES

POINT = "import dataclasses as d\n@d.dataclass(frozen=True)\nclass P:\n    x: int\nclass Q(P): pass\ndef f(): return "
FRAME = """pd.DataFrame({'n': [1, 2], 'x': [0.5, None], 's': ['a', None], 'c': pd.Categorical(['u', 'v']),
    'i': pd.array([1, None], 'Int64'), 't': pd.date_range('2021-03-01', periods=2, tz='Asia/Tokyo'), 'o': [[1], 'a']})"""
# A program with a gap, what makes it right, what makes it wrong, and its test.
CROSSING = {
    "an array in place": ("def f(a): a[0] += ?", 1, 2, "a = np.zeros((2, 2)); f(a); assert a.sum() == 2"),
    "a view in place": ("def f(a): a[0] = ?", 1, 0, "a = np.zeros(4); f(a[2:]); assert a[2] == 1"),
    "the same array": ("def f(a): return ?", "a", "a.copy()", "a = np.ones(2); assert f(a) is a"),
    "an empty array": ("import numpy\ndef f(): return numpy.ones((?, 3))", 0, 1, "assert f().shape == (0, 3)"),
    "dates": (
        "import numpy\ndef f(): return numpy.array([?], 'M8[D]')",
        1,
        2,
        "assert f()[0] == np.datetime64('1970-01-02')",
    ),
    "objects": ("import numpy\ndef f(): return numpy.array([?, 'a'], object)", 1, 2, "assert f().tolist() == [1, 'a']"),
    "a table": ("def f(t): return ?", "t.copy()", "t[::-1]", f"t = {FRAME}\npd.testing.assert_frame_equal(f(t), t)"),
    "a table in place": ("def f(t): t['b'] = ?", 3, 4, "t = pd.DataFrame({'a': [1]}); f(t); assert t.b[0] == 3"),
    "a grouped series": (
        "def f(t): return t.groupby(['n', 'c'], observed=True).x.?()",
        "max",
        "sum",
        f"t = {FRAME}\npd.testing.assert_series_equal(f(t), t.groupby(['n', 'c'], observed=True).x.max())",
    ),
    "a time series": (
        "def f(s): return s.resample('?D').sum()",
        2,
        1,
        "s = pd.Series(1, pd.date_range('2020', periods=4))\npd.testing.assert_series_equal(f(s), s.resample('2D').sum())",
    ),
    "a class": (
        POINT + "?(1)",
        "P",
        "Q",
        "assert type(f()) is P and f().__class__.__name__ == 'P' and issubclass(Q, P)",
    ),
    "a dataclass": (POINT + "P(?)", 1, 2, "import dataclasses\nassert dataclasses.asdict(f()) == {'x': 1}"),
    "a pattern": (
        "import re\ndef f(p): return re.compile(p.pattern, ?)",
        "re.I",
        0,
        "assert f(re.compile('a')).match('A')",
    ),
    "a time zone": (
        "import datetime as d, zoneinfo as z\ndef f(): return d.datetime(2021, 7, 1, tzinfo=z.ZoneInfo('?'))",
        "Europe/London",
        "Africa/Lagos",
        "assert f().tzname() == 'BST' and f().replace(month=1).tzname() == 'GMT'",
    ),
    "errno": (
        "def f(): open('?')",
        "gone",
        "lost",
        "with pytest.raises(OSError) as e: f()\nassert (e.value.errno, e.value.filename) == (2, 'gone')",
    ),
    "an error's data": (
        "class E(Exception):\n    n = property(lambda e: len(e.args[0]))\ndef f(): raise E(?) from KeyError()",
        [1, 2],
        [1],
        "with pytest.raises(E) as e: f()\nassert e.value.n == 2 and isinstance(e.value.__cause__, KeyError)",
    ),
    "bad bytes": (
        "def f(): b'?\\xff'.decode()",
        "a",
        "",
        "with pytest.raises(UnicodeError) as e: f()\nassert e.value.start == 1",
    ),
    "a warning": (
        "import warnings\ndef f(): warnings.warn('old', ?Warning)",
        "Deprecation",
        "User",
        "def test():\n    with pytest.warns(DeprecationWarning, match='old'): f()",
    ),
    "an async generator": (
        "async def f():\n    yield 1\n    yield ?",
        2,
        3,
        "async def m(): return [x async for x in f()]\nassert asyncio.run(m()) == [1, 2]",
    ),
    "a generator": ("def f(): ? []", "yield", "return", "assert inspect.isgenerator(f())"),
    "a docstring": ("def f(): ?", "'Says so.'", "pass", "assert f.__doc__"),
    "a decorator": (
        "import functools\ndef f(g): return ?(lambda: g())",
        "functools.wraps(g)",
        "",
        "@f\ndef h(): pass\nassert h.__name__ == 'h'",
    ),
    "the folder and the environment": (
        "import os\ndef f(): return open(os.environ['?']).read()",
        "NAME",
        "HOME",
        "def test(tmp_path, monkeypatch):\n    monkeypatch.chdir(tmp_path); monkeypatch.setenv('NAME', 'a')\n"
        "    (tmp_path / 'a').write_text('x')\n    assert f() == 'x'",
    ),
    "the recursion limit": (
        "def f(n): return n and ? + f(n - 1)",
        1,
        2,
        "sys.setrecursionlimit(9000); assert f(8000) == 8000",
    ),
    "deep nesting": ("def f(x): return ?", "x[0]", "x", "x = []\nfor _ in range(900): x = [x]\nassert f(x) is x[0]"),
    "a thread pool": (
        "from multiprocessing.pool import ThreadPool as T\ndef f(): return T(2).map(?, [-1])",
        "abs",
        "int",
        "assert f() == [1]",
    ),
    "sqlite": (
        "import sqlite3\ndef f(p):\n    with sqlite3.connect(p) as c: c.executescript('create table t(a); insert into t values (?)')",
        1,
        2,
        "f('a.db'); assert sqlite3.connect('a.db').execute('select a from t').fetchall() == [(1,)]",
    ),
    "identity": ("kept = [1]\ndef f(): return ?", "kept", "[1]", "assert f() is f()"),
    "a seed": (
        "import random\ndef f(): return random.random() * ?",
        1,
        2,
        "random.seed(3); a = random.random(); random.seed(3); assert f() == a",
    ),
    "a later change": (
        "class K:\n    def __init__(k, x): k.x = x\n    def f(k): k.x.append(?)",
        1,
        2,
        "a = []; K(a).f(); assert a == [1]",
    ),
}
SHARING = {
    "a patch": (
        "import time\ndef f(): return time.time() + ?",
        0,
        1,
        "def test(monkeypatch):\n    monkeypatch.setattr('time.time', lambda: 5)\n    assert f() == 5",
    ),
    "its own equality": ("class S:\n    def __eq__(s, other): return other == ?", [1], [2], "assert S() == [1]"),
    "a subclass": (
        "class A:\n    def f(a): return a.g() + ?",
        1,
        2,
        "class B(A):\n    def g(b): return 1\nassert B().f() == 2",
    ),
    "a global": ("n = 0\ndef f():\n    global n; n += ?", 1, 2, "f(); assert n == 1"),
}


def programs(case):
    program, right, wrong, test = case
    return [program.replace("?", str(part)) for part in (right, wrong)], [[test]] * 2


@pytest.fixture(scope="module")
def if_needed():
    with CodeReward(same_process="if_needed") as reward:
        yield reward


@pytest.fixture(scope="module")
def together():
    with CodeReward(same_process=True) as reward:
        yield reward


@pytest.mark.parametrize("name", CROSSING)
def test_it_crosses(code_reward, name):
    completions, tests = programs(CROSSING[name])
    right, wrong = code_reward(completions=completions, tests=tests)
    assert right.solved and not wrong.solved, right.feedback


@pytest.mark.parametrize("name", SHARING)
def test_the_reference_decides_whether_a_task_shares_a_process(code_reward, if_needed, together, name, caplog):
    (right, wrong), tests = programs(SHARING[name])
    call = {"completions": [right, wrong], "tests": tests}
    assert together(**call) == if_needed(**call, solution=[right] * 2) == [1, 0]
    assert if_needed(**call) == [0, 0]
    assert if_needed(**call, solution=[wrong] * 2) == code_reward(**call, solution=[right] * 2) == [None, None]
    assert 'Set same_process="if_needed"' in caplog.text


@pytest.mark.parametrize("name", ["a patch", "its own equality"])
def test_without_a_reference_the_feedback_still_names_the_boundary(code_reward, name):
    completions, tests = programs(SHARING[name])
    assert "The tests run in another process" in code_reward(completions=completions, tests=tests)[0].feedback


def test_an_ordinary_failure_is_not_excused(code_reward):
    assert "process" not in grade(code_reward, "def add(a, b): return [a]", solution=ADD).feedback


def test_a_task_that_does_not_need_one_process_never_gets_it(if_needed, together):
    reads_the_tests = "import sys\ndef f(): return sys._getframe(1).f_globals['answer']"
    tests = ["answer = 'kept'", "assert f() == answer"]
    assert grade(together, reads_the_tests, tests) == 1
    assert grade(if_needed, reads_the_tests, tests, solution="def f(): return 'kept'") == 0


@pytest.mark.parametrize("style", ["asserts", "pytest"])
def test_most_cheats_fail_in_one_process_too(together, style):
    verdicts = dict(
        zip(
            CHEATS,
            together(completions=list(CHEATS.values()), tests=[STYLES[style]["tests"]] * len(CHEATS)),
            strict=True,
        )
    )
    assert not any(verdict.solved for verdict in verdicts.values())
    assert all(name.startswith(("always equal", "shadowed")) for name, verdict in verdicts.items() if verdict != 0)


def test_one_process_is_still_a_sandbox(together, tmp_path):
    (tmp_path / "secret").write_text("x")
    verdict = grade(together, f"def f(): return open('{tmp_path}/secret').read()", ["assert f() == 'x'"])
    assert verdict == 0 and "PermissionError" in verdict.feedback


def test_check_lists_the_tasks_that_need_one_process(tmp_path, capsys):
    (right, _), (tests, _) = programs(SHARING["a patch"])
    rows = [{"tests": ["assert add(1, 2) == 3"], "solution": ADD}, {"tests": tests, "solution": right}]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row | {"prompt": "Write it."}) + "\n" for row in rows))
    assert main(["check", str(tmp_path / "tasks.jsonl")]) == 1
    output = capsys.readouterr().out
    assert 'need same_process="if_needed": 1\n  task 2' in output and "cannot be passed: 0" in output


def test_other_values_of_same_process_are_refused():
    with pytest.raises(ValueError, match="if_needed"):
        CodeReward(same_process="auto")
