"""Suites and replies in the shapes that people write. Each program has a gap, and a right and a wrong way to fill it."""
# ruff: noqa: E501

import textwrap

import pytest

from tests.programs import ADD, grade

DOUBLE = ("def f(n): return ?", "2 * n", "n")
METHOD = ("class Solution:\n    def twice(self, n): return ?", "2 * n", "n")
CLASS = "class T(unittest.TestCase):\n    def test(self): self.assertEqual(f(2), 4)\n"
HUGE = "1" + "0" * 4400
POWER = ("def f(n): return 10 ** n + ?", 0, 1)
CART = "class Cart:\n    def __init__(c): c.prices, c.log = {}, [[]]\n    def total(c): return sum(c.prices.values()) + len(c.log[0]) + ?"
VECTOR = "class V:\n    def __init__(v, x): v.x = x\n    def __eq__(v, w): return v.x == w.x\n"


def guarded(text):
    return f"import unittest\nif __name__ == '__main__':\n{textwrap.indent(text, '    ')}"


def case(body, head=""):
    return f"{head}class T(unittest.TestCase):\n{textwrap.indent(body, '    ')}"


SHAPES = {
    "a guarded class": (*DOUBLE, guarded(CLASS + "unittest.main()")),
    "a guarded runner": (*DOUBLE, guarded(CLASS + "s = unittest.TestLoader().loadTestsFromTestCase(T)\nr = unittest.TextTestRunner().run(s)\nassert r.wasSuccessful()")),
    "a guarded assertion": (*DOUBLE, guarded("class T(unittest.TestCase):\n    def test(self): self.assertEqual(f(0), 0)\nassert f(2) == 4")),
    "guarded and not": (*DOUBLE, "def test_a(): assert f(0) == 0\n" + guarded(CLASS)),
    "an unguarded runner": (*DOUBLE, CLASS + "s = unittest.defaultTestLoader.loadTestsFromTestCase(T)\nr = unittest.TextTestRunner()\nr.run(s)"),
    "subtests": (*DOUBLE, case("def test(self):\n    for n in (1, 0):\n        with self.subTest(n=n): self.assertEqual(f(n), 2 * n)")),
    "pytest's subtests": (*DOUBLE, "def test(subtests):\n    for n in (1, 0):\n        with subtests.test(n=n): assert f(n) == 2 * n"),
    "an async case": ("async def f(n): return ?", "2 * n", "n", "class T(unittest.IsolatedAsyncioTestCase):\n    async def test(self): self.assertEqual(await f(2), 4)"),
    "runTest": (*DOUBLE, case("def runTest(self): self.assertEqual(f(2), 4)")),
    "a mixin": (*DOUBLE, "class Checks:\n    def test(self): self.assertEqual(f(2), 4)\nclass Real(Checks, unittest.TestCase): pass"),
    "a base class": (*DOUBLE, "class Base(unittest.TestCase):\n    n = 2\nclass Real(Base):\n    def test(self): self.assertEqual(f(self.n), 4)"),
    "a failing tearDown": (*DOUBLE, case("def test(self): self.n = f(2)\ndef tearDown(self): self.assertEqual(self.n, 4)")),
    "a mark": (*DOUBLE, case("@pytest.mark.task(taskno=1)\ndef test(self): self.assertEqual(f(2), 4)")),
    "a raised type": ("def f(): raise ?('no')", "ValueError", "KeyError", case("def test(self):\n    with self.assertRaises(Exception) as e: f()\n    self.assertEqual((type(e.exception), e.exception.args[0]), (ValueError, 'no'))")),
    "the datetime class": ("from datetime import datetime\ndef f(d): return d.?", "year", "day", "assert f(datetime.strptime('2021', '%Y')) == f(datetime(2021, 5, 5)) == 2021"),
    "the datetime module": ("import datetime\ndef f(d): return d.?", "year", "day", "assert f(datetime.date(2021, 1, 1)) == 2021"),
    "datetime.now": ("from datetime import datetime\ndef f(d): return d.?", "year", "day", "assert f(datetime.now()) > 2000"),
    "the time class": ("from datetime import time\ndef f(t): return t.?", "hour", "minute", "assert f(time.fromisoformat('04:05')) == 4"),
    "a variable named as a module": ("queue = []\ndef f(): queue.append(?)", 1, 2, "f(); assert queue.count(1) == 1"),
    "a member of an argument": ("def f(club): club.members['a'].append(?)", 1, 2, "class C: pass\nc = C(); c.members = {'a': []}; f(c); assert c.members == {'a': [1]}"),
    "a spoiled member": ("def f(club): return ?.pop()", "list(club.members)", "club.members", "class C: members = [1]\nc = C(); assert f(c) == 1 and c.members == [1]"),
    "a spoiling generator": ("def f(x):\n    x = ?\n    while x: yield x.pop(0)", "x[:]", "x", "x = [1, 2]; assert list(f(x)) == [1, 2] and x == [1, 2]"),
    "a long spoiling generator": ("def f(x):\n    yield from x\n    ?", "pass", "x.pop()", "x = list(range(3000)); assert sum(1 for _ in f(x)) == len(x)"),
    "a spoiling coroutine": ("async def f(x): return ?.pop()", "x[:]", "x", "x = [1]; assert asyncio.run(f(x)) == 1 and x == [1]"),
    "a spoiling closure": ("def f(x): return lambda: ?.pop()", "x[:]", "x", "x = [1]; assert f(x)() == 1 and x == [1]"),
    "a spoiled array": ("def f(x): ?[0] = 2", "x[:]", "x", "x = array.array('i', [1]); f(x); assert x[0] == 1"),
    "an array that is kept": ("def f(a): return lambda: a.fill(?)", 1, 2, "a = np.zeros(2); f(a)(); assert a.sum() == 2"),
    "an edit by the test": (CART, 0, 1, "c = Cart(); c.prices['tea'] = 3; c.log[0].append(1); assert c.total() == 4"),
    "a later edit by the test": (CART, 0, 1, "c = Cart(); p = c.prices; c.total(); p['tea'] = 3; assert c.total() == 3"),
    "a shared default": ("def f(x=?):\n    x = [] if x is None else x\n    x.append(1); return x", None, [], "a = f(); f(); assert a == [1]"),
    "a set of objects": ("class P: pass\ndef f(x): x.update(P() for _ in range(?)); return {P(): [1]}", 2, 1, "x = set(); assert list(f(x).values()) == [[1]] and len(x) == 2"),
    "a large kept list": ("class S:\n    def __init__(s, x): s.x = x\n    def get(s, i): return s.x[i] + ?", 0, 1, "x = list(range(50000)); s = S(x); assert all(s.get(i) == i for i in range(1500))"),
    "a seed, twice": ("import random\ndef f(): return random.?", "random()", "SystemRandom().random()", "random.seed(1); a = f(); b = f(); random.seed(1); assert f() == a != b"),
    "NumPy's seed": ("import numpy\ndef f(): return numpy.random.rand() * ?", 1, 2, "np.random.seed(1); a = np.random.rand(); np.random.seed(1); assert f() == a"),
    "a huge integer": (*POWER, f"assert f(4400) == {HUGE}"),
    "a huge integer under pytest": (*POWER, f"def test(): assert f(4400) == {HUGE}"),
    "a huge integer in the program": (f"```python\ndef f(): return {HUGE} + ?\n```", 0, 1, "assert f() == 10 ** 4400"),
    "a difference of objects": (VECTOR + "    def __sub__(v, n): return V(v.x - n + ?)", 0, 1, "assert V(5) - 2 == V(3)"),
    "a power of an object": (VECTOR + "    def __rpow__(v, n): return n ** v.x + ?", 0, 1, "assert 2 ** V(3) == 8"),
    "an enumeration": ("import enum\nclass E(enum.Enum):\n    A, B = 1, 2\ndef f(): return E.?", "A", "B", "assert f() is E.A"),
    "an in-place operator": (VECTOR + "    def __iadd__(v, n):\n        v.x += n + ?\n        return v", 0, 1, "v = V(1); v += 2; assert v.x == 3"),
    "a deleted attribute": (VECTOR + "    x = ?", 1, 2, "v = V(5); del v.x; assert v.x == 1"),
    "the tests' context manager": ("def f(r):\n    with r: ?", "1 / 0", "pass", "class R:\n    def __enter__(r): return r\n    def __exit__(r, kind, *_): r.kind = kind\nr = R()\ntry: f(r)\nexcept ZeroDivisionError: pass\nassert r.kind is ZeroDivisionError"),
}  # fmt: skip


@pytest.mark.parametrize("name", SHAPES)
def test_the_result_is_plain_pythons(code_reward, name):
    program, right, wrong, test = SHAPES[name]
    verdicts = [grade(code_reward, program.replace("?", str(part)), [test]) for part in (right, wrong)]
    assert [verdict.solved for verdict in verdicts] == [True, False], verdicts[0].feedback


@pytest.mark.parametrize("output", [HUGE, 10**4400], ids=["text", "value"])
def test_a_huge_integer_in_a_case(code_reward, output):
    programs = [POWER[0].replace("?", digit) for digit in "01"]
    assert [
        grade(code_reward, code, [{"input": "[4400]", "output": output}], entry_point="f") for code in programs
    ] == [1, 0]
    assert grade(code_reward, "print(10 ** 4400)", [{"input": "", "output": output}]) == 1


@pytest.mark.parametrize("entry_point", ["Solution().twice", "Solution.twice", "twice"])
@pytest.mark.parametrize(
    "tests",
    [
        ["def check(candidate):\n    assert candidate(n=2) == 4"],
        ["def check(candidate):\n    assert candidate(2) == 4\ncheck(Solution().twice)"],
        ["assert twice(2) == 4"],
        ["assert candidate(2) == 4"],
        ["assert Solution().twice(2) == 4"],
        ["def test(): assert twice(2) == Solution().twice(2) == 4"],
        [{"input": [2], "output": 4}],
    ],
)
def test_an_entry_point_may_be_a_method(code_reward, tests, entry_point):
    programs = [METHOD[0].replace("?", body) for body in METHOD[1:]]
    assert [grade(code_reward, code, tests, entry_point=entry_point) for code in programs] == [1, 0]


OLD = "def add(a, b):\n    return a - b"


@pytest.mark.parametrize(
    ("introduction", "block", "reward"),
    [
        ("The mistake in my earlier code was here:", OLD, 1),
        ("For comparison, the original version:", OLD, 1),
        ("**Before:**", OLD, 1),
        ("That replaces what I wrote. Previously I had:", OLD, 1),
        ("", f"# old version\n{OLD}", 1),
        ("Note this part:", "def add(a, b):\n    ...", 1),
        ("The signature is unchanged:", "def add(a, b):", 1),
        ("On second thought, use this instead:", OLD, 0),
        ("My earlier code was wrong. Here it is again:", OLD, 0),
        ("Here is the corrected version of my earlier code:", OLD, 0),
        ("The previous code was slow, so:", OLD, 0),
        ("Or:", OLD, 0),
        ("Here is one that takes the first argument first:", OLD, 0),
        ("The bug was that I added, and this subtracts:", OLD, 0),
        ("For reference, the original code before the fix:", OLD, 1),
        ("Original (buggy):", OLD, 1),
        ("", "def add(a, b):\n    return a +", 0),
    ],
)
def test_an_excerpt_is_not_the_program_and_a_revision_is(code_reward, introduction, block, reward):
    assert grade(code_reward, f"Here:\n```python\n{ADD}```\n{introduction}\n```python\n{block}\n```") == reward
