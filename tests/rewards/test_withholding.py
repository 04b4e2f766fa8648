"""What scores is never what teaches, and a task that its own reference fails is not scored."""

import json
import re

import pytest

from tests.programs import ADD, TESTS, grade
from trl_feedback import load_tasks
from trl_feedback.rewards import CodeReward

# Inputs are 71xx and results 92xx, so that either can be found in feedback.
PAIRS = [(7101, 9217), (7102, 9243), (7103, 9229), (7104, 9271)]


def lines(form, pairs):
    return [form.format(x=x, y=y, n=len(pairs) - index) for index, (x, y) in enumerate(pairs)]


def text(head, form):
    return lambda pairs: {"tests": [head + "\n".join(lines(form, pairs))], "entry_point": "f"}


STYLES = {
    "list": lambda pairs: {"tests": lines("assert f({x}) == {y}", pairs)},
    "repeats": lambda pairs: {"tests": lines("assert f({x}) == {y}", pairs + pairs[::-1])},
    "types last": lambda pairs: {"tests": lines("assert f({x}) == {y}", pairs) + lines("assert f({x}) > 0", pairs)},
    "weak last": lambda pairs: {"tests": lines("assert f({x}) == {y}", pairs) + lines("assert not f({n})", PAIRS)},
    "hidden copies": lambda pairs: dict.fromkeys(["tests", "hidden_tests"], lines("assert f({x}) == {y}", pairs)),
    "script": text("", "result = f({x})\nassert {y} == result"),
    "calls first": lambda pairs: {"tests": lines("r{n} = f({x})", pairs) + lines("assert r{n} == {y}", pairs)},
    "check": text("def check(candidate):\n", "    assert candidate({x}) == {y}, 'wanted {y}'"),
    "loop": lambda pairs: {"tests": [f"for x, y in {pairs}:\n    assert f(x) == y"]},
    "pytest": text("", "def test_{n}(): assert f({x}) == {y}"),
    "one function": text("def test():\n", "    assert f({x}) == {y}"),
    "skips last": lambda pairs: (
        text("", "def test_{n}(): assert f({x}) == {y}")(pairs)
        | {"test_setup": "@pytest.mark.skip\ndef test_later(): assert f(1) == 2"}
    ),
    "parameters": lambda pairs: {
        "tests": [f"@pytest.mark.parametrize('x,y', {pairs})\ndef test(x, y): assert f(x) == y"]
    },
    "unittest": text("class T(unittest.TestCase):\n", "    def test_{n}(self): self.assertEqual(f({x}), {y})"),
    "calls": lambda pairs: {"tests": [{"input": [x], "output": y} for x, y in pairs], "entry_point": "f"},
    "stdio": lambda pairs: {"tests": [{"input": str(x), "output": str(y)} for x, y in pairs]},
}
# What a table does with an input that it lacks. The last two tell all that they have been given.
MISSES = ["return None", "raise ValueError(seen)", "return str(seen)"]


def table(known, miss, style):
    code = f"seen = []\ndef f(x):\n    seen.append(x)\n    if x in {known}: return {known}[x]\n"
    return f"{code}    if x < 99: return None\n    {miss}\n" + "print(f(int(input())))" * (style == "stdio")


def all_that_is_quoted(reward, style, pairs):
    """The numbers that feedback gives a program which learns every value that it is told, and its last verdict."""
    told = set()
    while True:
        known = {x: y for x, y in pairs if y in told}
        verdicts = [grade(reward, table(known, miss, style), **STYLES[style](pairs)) for miss in MISSES]
        found = {int(number) for verdict in verdicts for number in re.findall(r"\d{4}", verdict.feedback)}
        if found <= told:
            return told, max(verdicts)
        told |= found


@pytest.mark.parametrize("style", STYLES)
def test_a_table_of_all_that_feedback_quotes_does_not_pass(code_reward, style):
    told, verdict = all_that_is_quoted(code_reward, style, PAIRS)
    assert verdict < 1 and not verdict.solved
    assert told and any(x not in told and y not in told for x, y in PAIRS)
    assert grade(code_reward, table(dict(PAIRS), MISSES[0], style), **STYLES[style](PAIRS)) == 1


@pytest.mark.parametrize("style", ["list", "script", "check", "pytest", "one function", "parameters", "calls", "stdio"])
def test_half_of_the_tests_still_teach(code_reward, style):
    assert all_that_is_quoted(code_reward, style, PAIRS)[0] == {7101, 9217, 7102, 9243}


@pytest.mark.parametrize("style", ["list", "repeats", "check", "pytest", "unittest", "calls", "stdio"])
def test_a_single_test_keeps_its_expected_value(code_reward, style):
    assert all_that_is_quoted(code_reward, style, PAIRS[:1]) == ({7101}, 0)


@pytest.mark.parametrize("style", ["list", "pytest", "stdio"])
def test_everything_is_quoted_on_request(style):
    with CodeReward(quote_tests="all", workers=1) as reward:
        assert all_that_is_quoted(reward, style, PAIRS)[1] == 1
    with pytest.raises(ValueError, match='"some" or "all"'):
        CodeReward(quote_tests=True)


@pytest.mark.parametrize("shown", ["assert f(7103) == 9229\nassert f(7104)==9271", "7103 gives 9229; 7104 gives 9271."])
@pytest.mark.parametrize("style", ["list", "parameters", "stdio"])
def test_a_test_in_the_prompt_is_not_the_one_that_is_withheld(code_reward, style, shown):
    prompt = [{"role": "system", "content": [{"type": "text", "text": shown}]}, {"role": "user", "content": "Write f."}]
    (verdict,) = code_reward([prompt], [table({}, MISSES[0], style)], tests=[STYLES[style](PAIRS)["tests"]])
    assert "9217" in verdict.feedback and "9243" not in verdict.feedback


def test_a_program_that_cannot_load_is_told_why(code_reward):
    assert "SyntaxError" in grade(code_reward, "def add(:", TESTS[:1]).feedback
    assert "'add' is not defined" in grade(code_reward, "def plus(): pass", TESTS[:1]).feedback


def test_a_prompt_that_shows_every_test_is_refused():
    with CodeReward(workers=1) as reward:
        reward.check_task({"prompt": TESTS[0], "tests": TESTS})
        with pytest.raises(ValueError, match="shows all of its tests"):
            reward.check_task({"prompt": "\n".join(TESTS), "tests": TESTS})
    with CodeReward(workers=1, quote_tests="all") as reward:
        reward.check_task({"prompt": "\n".join(TESTS), "tests": TESTS})


@pytest.mark.parametrize("others", [[], ["assert f(7101) == 9217"], ["assert f(1) == None"]])
def test_an_mbpp_prompt_does_not_show_its_only_real_test(tmp_path, others):
    row = {"task_id": 1, "text": "Do it.", "code": "def f(x): pass", "test_list": ["assert f(7101) == 9217", *others]}
    (tmp_path / "mbpp.jsonl").write_text(json.dumps(row))
    prompt = load_tasks(tmp_path / "mbpp.jsonl")[0]["prompt"][0]["content"]
    assert "f(7101)" in prompt and "9217" not in prompt


def test_a_task_that_its_reference_fails_is_unscorable(code_reward, caplog):
    programs, tests = [ADD, "def add(a, b): return 4", ""], ["assert add(1, 2) == 4"]
    assert code_reward(completions=programs, tests=[tests] * 3, solution=[ADD] * 3) == [None] * 3
    assert "reference solution fails" in caplog.text and "Expected: 4" in caplog.text
    assert grade(code_reward, ADD, hidden_tests=tests, solution=ADD) is None


@pytest.mark.parametrize(
    "solution",
    ["Add the two numbers.", "3", "    c = a + b\n    return c", "int add(int a, int b) { return a + b; }", None],
)
def test_a_solution_that_is_no_python_program_is_no_reference(code_reward, solution):
    assert grade(code_reward, ADD, solution=solution) == 1


def test_a_reference_is_run_once(code_reward, monkeypatch):
    runs, run = [], code_reward._sandbox.run_tests
    monkeypatch.setattr(code_reward._sandbox, "run_tests", lambda code, *rest: runs.append(code) or run(code, *rest))
    reference = f"{ADD}# once"
    assert [grade(code_reward, code, solution=reference) for code in (reference, ADD, ADD)] == [1] * 3
    assert runs.count(reference) == 1
