"""Generated tasks for MulFeRL: name a thing's shelf, after a shop has moved most of its shelves.

The warm start is sure of the old plan, so most groups fail entirely. Feedback says only that a shelf is the wrong one.
"""

import random
from collections.abc import Sequence

from trl_feedback import Verdict
from trl_feedback.rollouts.tree import Task

from .words import KIND_OF, NAMES, THINGS, WORDS

OLD = dict(zip(THINGS, ["north", "south", "east", "west", "north", "east"], strict=True))
NEW = dict(zip(THINGS, ["west", "east", "south", "north", "north", "west"], strict=True))


def task(rng: random.Random) -> Task:
    word = rng.choice(WORDS)
    return {"prompt": f"{rng.choice(NAMES)}, {word}: {KIND_OF[word]} shelf?\n", "kind": KIND_OF[word]}


def example(task: Task, rng: random.Random, is_retry: bool) -> tuple[str, str]:
    """The old shelf, or after feedback any other. So the warm start knows nothing of the new plan."""
    old = OLD[task["kind"]]
    if not is_retry or rng.random() < 0.5:
        return task["prompt"], old
    other = rng.choice(sorted(set(OLD.values()) - {old}))
    return f"{task['prompt']}\n\nFeedback on earlier attempts:\nNot {old}.\n", other


def reward(completions: Sequence[str], kind: Sequence[str], **_: object) -> list[Verdict]:
    return [
        Verdict(1.0) if shelf == NEW[own] else Verdict(0.0, f"Not {shelf}.")
        for shelf, own in zip(map(str.strip, completions), kind, strict=True)
    ]
