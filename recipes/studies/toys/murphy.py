"""MURPHY: write a one-line program from a description, and repair it from the tests' feedback.

The program picks three characters of a string. Half of the descriptions hide some of the three indices, so a first
attempt has to guess. The warm start first learns to read feedback, and then a habit of repeating itself instead.
"""

import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, ClassVar

from transformers import PreTrainedModel

from trl_feedback import MurphyConfig, MurphyTrainer
from trl_feedback.rewards import CodeReward

from .study import GRPO, Remembering, Study, Task
from .tables import Results, estimate, lead, percent, verdict

LETTERS = "abcd"
GRADER = Remembering(CodeReward(workers=1, quote_tests="all"), "tests")
OPTIONS: dict[str, dict[str, Any]] = {  # tasks per step are set so that every arm samples about as much in a step
    "GRPO": {"tasks_per_step": 12},
    "GRPO-MT": {"tasks_per_step": 8, "credit": "trajectory"},
    "MaRS": {"tasks_per_step": 2},
    "MeRS": {"tasks_per_step": 2, "credit": "mers"},
    "IntraP": {"tasks_per_step": 2, "pruning": "intra"},
    "InterP": {"tasks_per_step": 2, "pruning": "inter"},
    "Expansion budget": {"tasks_per_step": 4, "expansion_budget": 3},
}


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
    title = "MURPHY"
    rates: ClassVar[dict[str, float]] = dict.fromkeys(OPTIONS, 2e-3) | {"GRPO-MT": 1e-3}
    grid = (5e-4, 1e-3, 2e-3)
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
        if arm == "GRPO":
            return self.fit(GRPO, GRADER, learning_rate=rate, **OPTIONS[arm])
        options: dict[str, Any] = {"learning_rate": rate, "feedback_template": "{feedback}"}
        return self.fit((MurphyTrainer, MurphyConfig), GRADER, **options | OPTIONS[arm])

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

    @staticmethod
    def findings(results: Results) -> Iterator[str]:
        for baseline in ("GRPO", "GRPO-MT"):
            yield from lead(results, "MaRS", baseline, 6)
        if {"MaRS", "InterP"} <= set(results):
            loss = percent(results, "MaRS") - percent(results, "InterP")
            yield verdict("InterP is at most 1 point below MaRS", fmean(loss) <= 1, f"{estimate(loss)} below", 1 - loss)
