"""Turns TRL's batches of repeated rows into one first-turn group for each task, and checks the tasks."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial

from datasets import Dataset, IterableDataset

from ...rollouts.tree import NO_IDS, Group, Ids, Task, check_task
from ...support.peers import Peers
from ...text.prompts import Prompts
from ..config import FeedbackConfig
from . import checks


class Intake:
    def __init__(
        self,
        args: FeedbackConfig,
        prompts: Prompts,
        rewards: Sequence[checks.Reward],
        names: Sequence[str],
        ranks: Peers,
    ) -> None:
        self._args, self._prompts, self._rewards, self._names, self._ranks = args, prompts, rewards, names, ranks
        self.evaluation_tasks_left = sys.maxsize

    def tasks(self, rows: Sequence[Task], size: int) -> list[Task]:
        """TRL repeats each task `size` times and deals the copies to ranks. Recover each once, on all ranks."""
        total = len(rows) * self._ranks.count
        if total % size != 0:
            raise ValueError(
                f"A batch of {total} rows over all processes does not divide into groups of {size}. Change "
                "per_device_eval_batch_size or num_generations_eval."
            )
        numbered = enumerate(rows, start=self._ranks.index * len(rows))
        return self._ranks.concatenate([self._instructed(task) for number, task in numbered if number % size == 0])

    def _instructed(self, task: Task) -> Task:
        if not (self._args.system_prompt and task.get("prompt")):
            return task
        return task | {"prompt": self._prompts.with_system(task["prompt"], self._args.system_prompt)}

    def real_count(self, tasks: Sequence[Task], is_training: bool) -> int:
        """accelerate pads an evaluation's last batch with tasks from its first. Call this once for each batch."""
        if is_training:
            return len(tasks)
        count = min(len(tasks), self.evaluation_tasks_left)
        self.evaluation_tasks_left -= count
        return count

    def plant(self, tasks: Sequence[Task], size: int) -> list[Group]:
        contexts = self._ranks.map(self._checked_contexts, tasks)
        return [Group(task, task["prompt"], ids, size=size) for task, ids in zip(tasks, contexts, strict=True)]

    def plant_unrendered(self, tasks: Sequence[Task], size: int) -> list[Group]:
        """Environments and a `rollout_func` supply prompts and columns of their own."""
        return [Group(task, task.get("prompt", ""), NO_IDS, size=size) for task in tasks]

    def _checked_contexts(self, tasks: Sequence[Task]) -> list[Ids]:
        checks.check_columns(tasks[0], self._rewards, self._names)
        contexts = []
        for task in tasks:
            check_task(task, self._rewards)
            contexts.append(self._prompts.render(task["prompt"]))
            checks.check_length(len(contexts[-1]), self._args)
        return contexts

    def check_datasets(self, datasets: Iterable[Dataset | IterableDataset | None]) -> None:
        """Check every task now, not days into the run. Streamed tasks are checked as they arrive."""
        for dataset in datasets:
            if isinstance(dataset, Dataset):
                self._ranks.map(partial(self._check_rows, dataset), range(len(dataset)))

    def _check_rows(self, dataset: Dataset, rows: Sequence[int]) -> list[None]:
        checks.check_columns(dataset[rows[0]], self._rewards, self._names)
        for row in rows:
            task = dataset[row]
            try:
                check_task(task, self._rewards)
                if self._args.max_context_length is not None:
                    checks.check_length(len(self._prompts.render(self._instructed(task)["prompt"])), self._args)
            except ValueError as error:
                raise ValueError(f"Dataset row {row}: {error}") from error
        return []
