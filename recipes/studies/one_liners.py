"""Generated tasks for `CodeReward`: write the one line of a function that joins words with a mark.

Half of the descriptions do not say which mark, and a failing test then shows it.
"""

import random
from collections.abc import Sequence
from functools import cache

from trl_feedback import Verdict
from trl_feedback.rewards import CodeReward
from trl_feedback.rollouts.tree import Task

from .words import WORDS

MARKS = {"dash": "-", "comma": ",", "slash": "/", "colon": ":", "dot": ".", "star": "*"}


def task(rng: random.Random) -> Task:
    """A task with two tests, of which `CodeReward` quotes the first. `guesses` are the replies of the right form."""
    name, mark, verb = rng.choice(WORDS), rng.choice(sorted(MARKS)), rng.choice(["join", "link", "glue", "tie"])
    lists = [rng.sample(WORDS, 2) for _ in range(2)]
    return {
        "prompt": f"def {name}(x): # {verb} x by {rng.choice([mark, 'mark'])}\n",
        "starter_code": f"def {name}(x):",
        "tests": [f"assert {name}({words}) == {MARKS[mark].join(words)!r}" for words in lists],
        "guesses": [f"\treturn '{sign}'.join(x)" for sign in MARKS.values()],
    }


_code_reward = cache(lambda: CodeReward(timeout=2, all_or_nothing=True))


def reward(
    prompts: Sequence[str], completions: Sequence[str], tests: list[list[str]], starter_code: list[str], **_: object
) -> list[Verdict | None]:
    """`CodeReward`, with only the last two lines of its feedback, since reading is most of a small model's work."""
    verdicts = _code_reward()(prompts, completions, tests=tests, starter_code=starter_code)
    return [
        None if verdict is None else Verdict(float(verdict), "\n".join(verdict.feedback.splitlines()[-2:]))
        for verdict in verdicts
    ]
