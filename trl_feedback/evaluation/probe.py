"""Samples a probe: groups of first attempts and, for each failure, one retry with feedback and one fresh sample."""

from collections.abc import Sequence
from dataclasses import replace

from tqdm.auto import tqdm

from ..generation.inference_config import InferenceConfig
from ..results.probe import Findings, Trial
from ..rollouts.tree import Group, Task
from .reward_funcs import check_tasks
from .solver import Solver

_REPLY_LENGTH = 1024  # for a model that has none from its training, so that a probe ends in minutes
_TASKS_AT_ONCE = {True: 8, False: 64}  # by whether the sampler decodes in whole batches


class Prober(Solver):
    """A `Solver` that measures what its feedback is worth. Its reward grades as it would in training."""

    @property
    def inference(self) -> InferenceConfig:
        return self._chains.inference

    @property
    def reply_length(self) -> int:
        return self._chains.sampler.sampling.max_completion_length or _REPLY_LENGTH

    def probe(self, tasks: Sequence[Task], group_size: int) -> Findings:
        """Tasks that do not fit the model are left out, as training would leave them."""
        check_tasks(tasks, self._grader.functions, "Task", self._chains.toolbox)
        sampler = self._chains.sampler
        sampler = replace(sampler, sampling=replace(sampler.sampling, max_completion_length=self.reply_length))
        self._chains, step = replace(self._chains, sampler=sampler), _TASKS_AT_ONCE[sampler.lockstep]
        trials: list[list[Trial]] = []
        with tqdm(total=len(tasks), unit="task", disable=None) as bar:
            for start in range(0, len(tasks), step):
                batch = dict(enumerate(tasks[start : start + step], start))
                trials += filter(None, self._trials(batch, group_size))
                bar.update(len(batch))
        if not trials:
            raise ValueError("No task fits the model's context beside a reply. Lower max_completion_length.")
        return Findings(trials)

    def _trials(self, tasks: dict[int, Task], group_size: int) -> list[list[Trial]]:
        chains, by_task = self._chains, []
        for row, task in tasks.items():
            groups = (chains.build_group(task, f"{self._seed} {row} {index}") for index in range(group_size))
            by_task.append(list(filter(None, groups)))
        trees = [tree for groups in by_task for tree in groups]
        chains.grow(trees, self._grader, max_turns=2)
        failed = [tree for tree in trees if any(attempt.failed for attempt in tree.attempts)]
        fresh: dict[Group, Group] = {tree: replace(tree, attempts=[], name=f"{tree.name} again") for tree in failed}
        chains.grow(list(fresh.values()), self._grader, max_turns=1)
        controls = {tree: attempt for tree, group in fresh.items() for attempt in group.attempts}
        return [[Trial(first, controls.get(tree)) for tree in groups for first in tree.attempts] for groups in by_task]
