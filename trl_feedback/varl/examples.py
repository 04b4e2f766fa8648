"""Turns attempts and demonstrations into the discriminator's examples, sharing the work between ranks."""

import hashlib
import random
from collections.abc import Sequence
from functools import partial

from ..rollouts.ranks import Ranks
from ..rollouts.tree import Task, Text, question_of
from . import features
from .replay import Example


class Examples:
    """Makes the discriminator's examples. `separate` holds the demonstrations, if the tasks have no such column."""

    def __init__(self, feature_map: features.FeatureMap | None, separate: Sequence[Task] | None, ranks: Ranks) -> None:
        self._feature_map, self._separate, self._ranks = feature_map, separate, ranks
        self._cache: dict[bytes, str] = {}
        if separate is not None and not (len(separate) and {"prompt", "demonstration"} <= set(separate[0])):
            raise ValueError(
                "demonstrations must be a non-empty dataset with the columns 'prompt' and 'demonstration'."
            )
        self._row_by_prompt: dict[str, int] = {}
        if separate is not None:
            self._check_map_columns(separate[0])
            self._row_by_prompt = {question_of(row["prompt"]): index for index, row in enumerate(separate)}

    def check_dataset(self, tasks: Sequence[Task]) -> None:
        self.check(tasks[0])
        if self._separate is None and not any(task["demonstration"] for task in tasks):
            raise ValueError("The 'demonstration' column is empty in every row. Give at least some tasks one.")

    def check(self, task: Task) -> None:
        if self._separate is None and "demonstration" not in task:
            raise ValueError(
                f"The dataset has no 'demonstration' column. Its columns are {sorted(task)}. Add one, or pass a "
                "separate dataset as demonstrations=."
            )
        self._check_map_columns(task)

    def _check_map_columns(self, task: Task) -> None:
        if missing := [name for name in features.required_columns(self._feature_map) if name not in task]:
            raise ValueError(f"feature_map needs the column {missing[0]!r}. The dataset's columns are {sorted(task)}.")

    def of_replies(self, items: Sequence[tuple[Text, Task]]) -> list[Example | None]:
        mapped = self._ranks.map(partial(features.apply, self._feature_map), items)
        return [_example(task, text) for (_, task), text in zip(items, mapped, strict=True)]

    def of_demonstrations(self, tasks: Sequence[Task]) -> list[Example | None]:
        """Each task's demonstration as an example, or `None`. They are cached, since a summary costs a request."""
        keys = [hashlib.sha256(ascii(features.inputs(self._feature_map, task)).encode()).digest() for task in tasks]
        new = {key: t for key, t in zip(keys, tasks, strict=True) if t.get("demonstration") and key not in self._cache}
        examples = self.of_replies([(task["demonstration"], task) for task in new.values()])
        self._cache |= {key: example.features for key, example in zip(new, examples, strict=True) if example}
        return [_example(task, self._cache.get(key)) for key, task in zip(keys, tasks, strict=True)]

    def with_demonstration(self, task: Task) -> Task:
        """The task, or the separate dataset's row for the same prompt."""
        row = self._row_by_prompt.get(question_of(task["prompt"]))
        if task.get("demonstration") or row is None or self._separate is None:
            return task
        return dict(self._separate[row])

    def draw_separate(self, count: int, rng: random.Random) -> list[Task]:
        if self._separate is None:
            return []
        rows = rng.sample(range(len(self._separate)), min(count, len(self._separate)))
        return [self._separate[row] for row in rows]


def _example(task: Task, text: str | None) -> Example | None:
    return None if text is None else Example(question_of(task["prompt"]), text)
