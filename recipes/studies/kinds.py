"""Generated tasks for noise correction: say what kind of thing a word names.

On a training task the verifier passes a fifth of the wrong answers, and fails three in ten of the right ones.
"""

import random
from collections.abc import Sequence

from trl_feedback.noise import FlippedVerifier
from trl_feedback.rollouts.tree import Task

from .words import KIND_OF, NAMES, THINGS, WORDS


def task(rng: random.Random) -> Task:
    word = rng.choice(WORDS)
    return {"prompt": f"{rng.choice(NAMES)}, what is {word}?\n", "reply": KIND_OF[word]}


def for_training(task: Task) -> Task:
    """`FlippedVerifier` flips at these rates, and the corrected trainer reads them too."""
    return task | {"false_positive_rate": 0.2, "false_negative_rate": 0.3}


def example(task: Task, rng: random.Random, is_retry: bool) -> tuple[str, str]:
    return task["prompt"], task["reply"] if rng.random() < 0.25 else rng.choice(sorted(THINGS))


def is_right(completions: Sequence[str], reply: Sequence[str], **_: object) -> list[float]:
    return [float(written.strip() == right) for written, right in zip(completions, reply, strict=True)]


reward = FlippedVerifier(is_right, 0.0, 0.0)
