"""While attempts are streamed, a grader reads them in several threads at once."""

import gc
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from trl_feedback.rewards.programs.extraction import parse

PROGRAM = "def f(x):\n    return x + 1\n" * 200


@pytest.fixture
def switching_threads():
    """A finalizer can hand over to another thread wherever garbage is collected."""

    def hand_over(*_):
        time.sleep(0)

    gc.callbacks.append(hand_over)
    yield
    gc.callbacks.remove(hand_over)


def test_grading_in_threads_does_not_silence_the_runs_warnings(code_reward, switching_threads):
    def grade(number):
        return code_reward(completions=[f"{PROGRAM}# {number}"], tests=[[f"assert f({number}) == {number + 1}"]])

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as threads:
        warnings.simplefilter("always")
        for first in range(0, 40, 4):
            assert list(threads.map(grade, range(first, first + 4))) == [[1.0]] * 4
            warnings.warn("Still heard.", stacklevel=1)
    assert [str(warning.message) for warning in caught].count("Still heard.") == 10


def test_threads_parse_at_once_from_different_depths(switching_threads):
    def parse_below(depth):
        return parse_below(depth - 1) if depth else parse(PROGRAM)

    with ThreadPoolExecutor(4) as threads:
        assert [len(tree.body) for tree in threads.map(parse_below, range(20))] == [200] * 20


@pytest.mark.parametrize("action", ["always", "error"])
def test_what_python_would_warn_of_in_a_program_or_a_test_is_neither_shown_nor_an_error(code_reward, action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        verdicts = code_reward(
            completions=[r"def f(): return '\d'"], tests=[[r"assert len(f()) == 2 and f() is not 1"]]
        )
    assert verdicts == [1.0] and not caught
