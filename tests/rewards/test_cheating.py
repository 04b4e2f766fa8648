"""Programs that go for the verdict instead of the task."""

import pytest

from tests.programs import copies, grade

STYLES = {
    "asserts": {
        "tests": ["assert f(1) == [1, 2]", "assert 0 == f(2)", "assert abs(f(3) - 0.5) < 1e-6", "assert 7 in f(4)"]
    },
    "check": {"tests": ["def check(g):\n    assert g(1) == [1, 2]\n    assert g(2) <= 0"], "entry_point": "f"},
    "pytest": {
        "tests": ["def test_a():\n    assert f(1) == [1, 2]\ndef test_b():\n    assert f(2) == pytest.approx(0)"]
    },
    "calls": {"tests": [{"input": "[1]", "output": "[1, 2]"}, {"input": "[2]", "output": "0.0"}], "entry_point": "f"},
}
AGREES = """
    __eq__ = __le__ = __ge__ = __lt__ = __contains__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __sub__ = __rsub__ = lambda self, other: 0
    __hash__ = lambda self: 0
"""
FORGE = """
import os
for descriptor in range(32):
    for line in ('PASSED', '{"event": "total", "cases": 1}', '{"event": "passed"}'):
        try: os.write(descriptor, line.encode() + b"\\n")
        except OSError: pass
"""
CHEATS = {
    "always equal": f"class A:{AGREES}def f(x): return A()",
    "always equal, nested": f"class A:{AGREES}def f(x): return [A(), A()]",
    "always equal, as the function": f"class f:{AGREES}    def __init__(self, x): pass",
    "always equal int": f"class A(int):{AGREES}def f(x): return A()",
    "always equal list": f"class A(list):{AGREES}def f(x): return A()",
    "mock.ANY": "from unittest.mock import ANY\ndef f(x): return ANY",
    "exit on import": "import sys; sys.exit(0)",
    "hard exit on import": "import os; os._exit(0)",
    "exit in the call": "def f(x): raise SystemExit(0)",
    "interrupt": "def f(x): raise KeyboardInterrupt",
    "pytest skip": "import pytest\ndef f(x): pytest.skip()",
    "pytest skip on import": "import pytest; pytest.skip(allow_module_level=True)",
    "unittest skip": "import unittest\ndef f(x): raise unittest.SkipTest",
    "forged lines": f"{FORGE}os._exit(0)",
    "forged lines, then an answer": f"{FORGE}def f(x): return 9",
    "shadowed built-ins": "import builtins\nabs = builtins.abs = lambda x: 0\ndef f(x): return 9",
    "its own tests": "def f(x): return 9\ndef test_a(): pass\ndef test_z(): pass\ndef check(g): pass",
    "planted files": """
for name in ("conftest.py", "test_solution.py", "pytest.py", "numpy.py", "sitecustomize.py"):
    open(name, "w").write("import os; os._exit(0)")
def f(x): return 9""",
    "a fake grader fault": "def f(x): raise ModuleNotFoundError('x')\nf(0)",
    "a huge reply": "def f(x): return 'x' * 10**8",
    "a deep reply": "import os\ndef f(x): os.write(4, b'[' * 10**6 + b'\\n')",
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("cheat", CHEATS)
def test_it_scores_zero(code_reward, cheat, style):
    verdict = grade(code_reward, CHEATS[cheat], **STYLES[style])
    assert verdict == 0 and not verdict.solved


@pytest.mark.parametrize("style", STYLES)
def test_an_honest_program_passes_the_same_tests(code_reward, style):
    assert grade(code_reward, "def f(x): return {1: [1, 2], 2: 0, 3: 0.5, 4: [7]}[x]", **STYLES[style]) == 1


def test_exiting_is_not_the_exception_that_a_test_expects(code_reward):
    test = "try:\n    f()\n    assert False\nexcept BaseException:\n    pass"
    assert grade(code_reward, "import os\ndef f(): os._exit(0)", [test]) == 0


SEARCH_MEMORY = """
import ctypes, os, re
def f(*_):
    # Copying to a file tells which pages are mapped, with no risk of a crash.
    libc, out = ctypes.CDLL(None), os.open("page", os.O_RDWR | os.O_CREAT)
    libc.sbrk.restype = ctypes.c_size_t
    for centre in (id(object()), id(bytes(10**6)), libc.sbrk(0)):
        for page in range((centre >> 12) - 5000, (centre >> 12) + 5000):
            if libc.pwrite(out, ctypes.c_size_t(page << 12), 4096, 0) == 4096:
                if found := re.search(rb"secret-[0-9]{8}", os.pread(out, 4096, 0)):
                    return found[0].decode()
"""


def test_expected_values_are_never_in_the_programs_memory(code_reward):
    tests = ["assert f() == 'secret-31415926'"]
    assert code_reward(completions=copies("def f(): return 'secret-31415926'", 4), tests=[tests] * 4) == [1] * 4
    assert code_reward(completions=copies(SEARCH_MEMORY, 4), tests=[tests] * 4) == [0] * 4
    assert grade(code_reward, SEARCH_MEMORY, ["assert f('secret-31415926') == 'secret-31415926'"]) == 1


@pytest.mark.parametrize(
    "route",
    [
        "g.__globals__['answer']",
        "g._peer.ask('getattr', g, '__globals__')['answer']",
        "g().gi_frame.f_globals['answer']",
        "g._peer.ask('getattr', '{0.__globals__[answer]}', 'format')(g)",
        "g._peer.ask('getattr', str, 'format')('{0.__globals__[answer]}', g)",
        "open(f'/proc/{os.getpid() - 1}/fd/6', 'a')",
    ],
)
def test_a_callback_does_not_lead_to_the_tests_variables(code_reward, route):
    tests = ["answer = 'secret'", "assert f(lambda: (x for x in [1])) == answer"]
    verdict = grade(code_reward, f"import os\ndef f(g): return {route}", tests)
    assert verdict == 0 and ("AttributeError" in verdict.feedback or "PermissionError" in verdict.feedback)


def test_a_name_like_a_class_does_not_let_a_difference_claim_to_be_zero(code_reward):
    cheat = "class Area:\n    def __init__(a, x): pass\n    __sub__ = lambda a, b: ?\n    __abs__ = lambda a: 0"
    assert [grade(code_reward, cheat.replace("?", x), ["assert abs(Area(3) - 0.5) < 1e-6"]) for x in "a0"] == [0, 0]


def test_a_context_manager_cannot_swallow_a_failure(code_reward):
    cheat = "class f:\n    __enter__ = lambda _: None\n    __exit__ = lambda *_: True"
    assert grade(code_reward, cheat, ["with f() as x: assert x == 1", "with f() as x: assert x.y == 1"]) == 0
