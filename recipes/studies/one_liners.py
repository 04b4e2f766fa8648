"""Generated tasks for `CodeReward`: complete the line of a program that sets the mark by which it joins words.

Half of the descriptions do not say which mark, and a failing test then shows it.
"""

import random
from collections.abc import Sequence
from functools import cache

from trl_feedback import Verdict
from trl_feedback.rewards import CodeReward
from trl_feedback.rollouts.tree import Task

from .words import WORDS

MARKS = {"dash": "-", "comma": ",", "slash": "/", "colon": ":", "dot": "."}
_code_reward = cache(lambda: CodeReward(timeout=2, all_or_nothing=True))


def task(rng: random.Random) -> Task:
    """A task with two tests, of which `CodeReward` quotes the first. `guesses` are the replies of the right form."""
    mark, lists = rng.choice(sorted(MARKS)), [rng.sample("abcdefgh", 2) for _ in range(2)]
    topic, verb = rng.choice(WORDS), rng.choice(["join", "link", "glue", "tie"])
    return {
        "prompt": f"# {topic}: {verb} by {rng.choice([mark, 'mark'])}\nSEP =",
        "tests": [f"assert join({words}) == {MARKS[mark].join(words)!r}" for words in lists],
        "reply": f" '{MARKS[mark]}'",
        "guesses": [f" '{sign}'" for sign in MARKS.values()],
    }


def reward(completions: Sequence[str], tests: list[list[str]], **_: object) -> list[Verdict | None]:
    """`CodeReward` on the whole program. Feedback is cut to a line, since reading is most of a small model's work."""
    programs = [f"SEP ={line}\ndef join(words):\n    return SEP.join(words)" for line in completions]
    return [
        None if verdict is None else Verdict(float(verdict), _telling_line(verdict.feedback))
        for verdict in _code_reward()(completions=programs, tests=tests)
    ]


def _telling_line(feedback: str) -> str:
    lines = feedback.splitlines()
    return next((line for line in lines if line.startswith("Expected")), lines[-1].partition(":")[0])
