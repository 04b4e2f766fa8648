"""Turns TRL's batches of repeated rows into one first-turn group for each task, and checks the tasks."""

import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from datasets import Dataset, IterableDataset

from ..config import FeedbackConfig
from ..generation import seen
from ..rollouts.ranks import Ranks
from ..rollouts.tree import NO_IDS, Group, Ids, Task, Text, check_task
from ..tasks.own import without_parts
from ..text.prompts import Prompts
from . import checks

logger = logging.getLogger(__name__)

Tasks = TypeVar("Tasks", Dataset, IterableDataset)


class TaskLoader:
    """Checks tasks, gives them their system prompt and format, and builds their first-turn groups."""

    def __init__(
        self,
        args: FeedbackConfig,
        prompts: Prompts,
        rewards: Sequence[checks.Reward],
        names: Sequence[str],
        ranks: Ranks,
    ) -> None:
        self._args, self._prompts, self._rewards, self._names, self._ranks = args, prompts, rewards, names, ranks
        self.evaluation_tasks_left = sys.maxsize
        self.system_prompt = args.system_prompt
        self.wrap: Callable[[Text], Text] = lambda prompt: prompt  # a method's own words around each prompt
        self.as_chat = args.prompt_format == "chat" or (args.prompt_format == "auto" and prompts.is_chat)
        if self.as_chat and not prompts.is_chat:
            raise ValueError("prompt_format='chat' needs a chat template, and the tokenizer has none. Use 'text'.")
        self.trained_prompts: set[str] = set()  # their digests
        self.by_row = False  # whether an environment makes the task from a whole row

    def tasks(self, rows: Sequence[Task], size: int) -> list[Task]:
        """A batch's tasks, once each and on all ranks. TRL repeats each `size` times and deals the copies."""
        total = len(rows) * self._ranks.count
        if total % size != 0:
            raise ValueError(
                f"A batch of {total} rows over all processes does not divide into groups of {size}. Change "
                "per_device_eval_batch_size or num_generations_eval."
            )
        numbered = enumerate(rows, start=self._ranks.index * len(rows))
        return self._ranks.concatenate([task for number, task in numbered if number % size == 0])

    def _instructed(self, task: Task) -> Task:
        """The task as reward functions get it."""
        if not task.get("prompt"):
            return task
        return task | {"prompt": self._prompts.with_system(self.wrap(task["prompt"]), self.system_prompt)}

    def _context(self, instructed: Task) -> Text:
        prompt = instructed["prompt"]
        if self.as_chat and isinstance(prompt, str):
            return [{"role": "user", "content": prompt}]
        return without_parts(prompt)

    def is_chat(self, task: Task) -> bool:
        """Whether the model is given this task through its chat template."""
        return self.as_chat or not isinstance(self._instructed(task).get("prompt"), str)

    def note_trained(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            if task.get("prompt"):
                self.trained_prompts |= {seen.key(task), seen.key(task, self.by_row)}

    def real_count(self, tasks: Sequence[Task], is_training: bool) -> int:
        """How many tasks are not the padding of an evaluation's last batch. Call this once for each batch."""
        if is_training:
            return len(tasks)
        count = min(len(tasks), self.evaluation_tasks_left)
        self.evaluation_tasks_left -= count
        return count

    def build_groups(self, tasks: Sequence[Task], size: int) -> list[Group]:
        contexts = self._ranks.map(self._checked_contexts, tasks)
        instructed = zip(map(self._instructed, tasks), contexts, strict=True)
        return [Group(task, self._context(task), ids, size=size) for task, ids in instructed]

    def build_unrendered_groups(self, tasks: Sequence[Task], size: int) -> list[Group]:
        """Groups with no context yet, since environments and a `rollout_func` supply prompts of their own."""
        return [Group(task, task.get("prompt", ""), NO_IDS, size=size) for task in map(self._instructed, tasks)]

    def _render(self, task: Task) -> Ids:
        return self._prompts.render(self._context(self._instructed(task)))

    def _checked_contexts(self, tasks: Sequence[Task]) -> list[Ids]:
        checks.check_columns(tasks[0], self._rewards, self._names)
        contexts = []
        for task in tasks:
            check_task(task, self._rewards)
            contexts.append(self._render(task))
            checks.check_length(len(contexts[-1]), self._prompts.limit, self._args)
        return contexts

    def checked(self, dataset: Tasks) -> Tasks:
        """The tasks that fit the model. All are checked now, not days into the run, unless they are streamed."""
        if isinstance(dataset, IterableDataset):
            return dataset.filter(self._fits) if self._skips_long else dataset
        rows = self._ranks.map(partial(self._rows_that_fit, dataset), range(len(dataset)))
        if len(rows) == len(dataset):
            return dataset
        room = f"the {self._prompts.limit} tokens that a context may have (see max_context_length)"
        if not rows:
            raise ValueError(f"Every task's prompt is longer than {room}. Shorten them, or max_completion_length.")
        if self._ranks.index == 0:
            logger.warning(f"Leaving out {len(dataset) - len(rows)} of {len(dataset)} tasks, which exceed {room}.")
        return dataset.select(rows)

    def unseen(self, dataset: Tasks) -> Tasks:
        """The tasks that are not trained on."""
        key = partial(seen.key, by_row=self.by_row)
        if isinstance(dataset, IterableDataset):
            trained = frozenset(self.trained_prompts)  # as they are now, so that every evaluation has the same tasks
            return dataset.filter(lambda task: key(task) not in trained)
        rows = [row for row, task in enumerate(dataset) if key(task) not in self.trained_prompts]
        if not rows:
            raise ValueError(
                "Every task of eval_dataset is in train_dataset too. Hold some out, as train_test_split() does."
            )
        if len(rows) < len(dataset) and self._ranks.index == 0:
            logger.warning(f"Leaving out {len(dataset) - len(rows)} tasks of eval_dataset, which are trained on.")
        return dataset.select(rows)

    @property
    def _skips_long(self) -> bool:
        return self._args.skip_long_prompts or self._args.max_context_length is None

    def _fits(self, task: Task) -> bool:
        """Whether a task fits. A row that is no task at all is let through, to be refused by name with its batch."""
        return not isinstance(task.get("prompt"), str | list) or len(self._render(task)) <= self._prompts.limit

    def _rows_that_fit(self, dataset: Dataset, rows: Sequence[int]) -> list[int]:
        checks.check_columns(dataset[rows[0]], self._rewards, self._names)
        kept = []
        for row in rows:
            task = dataset[row]
            try:
                check_task(task, self._rewards)
                if not self._skips_long:
                    checks.check_length(len(self._render(task)), self._prompts.limit, self._args)
                elif not self._fits(task):
                    continue
            except ValueError as error:
                raise ValueError(f"Dataset row {row}: {error}") from error
            kept.append(row)
        return kept
