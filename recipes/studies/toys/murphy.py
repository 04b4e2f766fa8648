"""MURPHY: write a one-line program from a description, and repair it from the tests' feedback.

The program picks three characters of a string. Half of the descriptions hide some of the three indices, so a first
attempt has to guess. The warm start first learns to read feedback, and then a habit of repeating itself instead.
"""

import itertools
from collections.abc import Sequence
from typing import ClassVar

from transformers import PreTrainedModel

from trl_feedback import MurphyConfig, MurphyTrainer
from trl_feedback.rewards import CodeReward

from .study import Remembering, Study, Task

LETTERS = "abcd"
GRADER = Remembering(CodeReward(workers=1, quote_tests="all"), "tests")


def program(indices: Sequence[int]) -> str:
    return f"f = lambda s: s[{'] + s['.join(map(str, indices))}]"


def task_for(indices: Sequence[int], hidden: Sequence[bool]) -> Task:
    shown = "".join("?" if is_hidden else str(index) for index, is_hidden in zip(indices, hidden, strict=True))
    tests = [f"assert f('{LETTERS}')[{place}] == '{LETTERS[index]}'" for place, index in enumerate(indices)]
    return {"prompt": f"Pick {shown}: ", "tests": tests, "indices": indices, "hidden": hidden}


def retry_context(task: Task, reply: str) -> str:
    """What `MurphyTrainer` shows with the template `{feedback}`."""
    return f"{task['prompt']}{reply}\n\n{GRADER.grade(reply, task)[0].feedback}\n\n"


class Picking(Study):
    rates: ClassVar[dict[str, float]] = {"MaRS": 2e-3}
    pieces = (
        *("Pick ", "?", ": ", "f = lambda s: s[", "] + s[", "]", *"0123", *LETTERS, "\n\n", "'\n\n"),
        *(f"\n\n{passed} of 3 tests passed." for passed in range(3)),
        *(
            f"{quote}\n\nFailed: assert f('{LETTERS}')[{place}] == '{letter}'\nCall: <lambda>('{LETTERS}')\n"
            f"Expected: '{letter}'\nActual: '"
            for quote, place, letter in itertools.product(("", "'"), range(3), LETTERS)
        ),
    )
    warm_start_steps, max_tokens, budget = 1000, 9, 50_000

    def problems(self) -> list[list[Task]]:
        masks = [*itertools.product((False, True), repeat=3), *[(False, False, False)] * 6]
        return [[task_for(indices, mask) for mask in masks] for indices in itertools.product(range(4), repeat=3)]

    def example(self, progress: float) -> tuple[str, str]:
        rng, task = self.rng, self.rng.choice(self.train_tasks)
        pairs = zip(task["indices"], task["hidden"], strict=True)
        first = [rng.randrange(4) if hidden or rng.random() < 0.2 else right for right, hidden in pairs]
        if tuple(first) == task["indices"] or rng.random() < 0.25:
            return task["prompt"], program(first)
        weights = [0, 1, 0] if progress < 0.8 else [0.7, 0.1, 0.2]
        second = [
            rng.choices([tried, right, rng.randrange(4)], weights)[0]
            for tried, right in zip(first, task["indices"], strict=True)
        ]
        return retry_context(task, program(first)), program(second)

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        return self.fit((MurphyTrainer, MurphyConfig), GRADER, 2, learning_rate=rate, feedback_template="{feedback}")

    def measure(self, model: PreTrainedModel) -> dict[str, float]:
        """Each round sees the task and the latest attempt with its feedback, as the second turn of training does."""
        tasks = self.test_tasks * 6
        unsolved, solved = [(task, task["prompt"]) for task in tasks], []
        for _ in range(3):
            replies = self.sample(model, [context for _, context in unsolved]) if unsolved else []
            tried = [(task, reply) for (task, _), reply in zip(unsolved, replies, strict=True)]
            unsolved = [(task, retry_context(task, reply)) for task, reply in tried if GRADER.grade(reply, task)[0] < 1]
            solved.append(1 - len(unsolved) / len(tasks))
        return {"Solved in 3 rounds": solved[2], "Solved in 1 round": solved[0]}
