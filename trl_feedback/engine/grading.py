"""Runs reward functions through TRL, and keeps what TRL's reward tensor would lose."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from torch import nn
from trl.trainer.utils import is_async_callable

from ..rewards.calling import checked, to_grade, verifier_index
from ..rollouts.tree import Grade, Group, Sample, Task
from ..support.awaiting import loop, resolve
from .bridge.patching import swapped
from .bridge.ranks import Ranks

_NOT_PER_ROW = ("trainer_state", "log_extra", "log_metric")


class Grader:
    def __init__(self, trainer: Any, ranks: Ranks) -> None:
        self._trainer = trainer
        self._ranks = ranks
        self.verifier = verifier_index(trainer.args.verifier, trainer.reward_func_names)
        trainer.async_loop = loop()  # TRL starts one for each trainer, and providers and auditors would run on another

    def grade(self, rows: Sequence[tuple[Group, Sample]]) -> list[Grade]:
        """Grade a round that all ranks hold, and give all the grades to all. A collective."""
        trainer = self._trainer
        mine, width = self._ranks.share(rows), self._ranks.largest_share(rows)
        # A reward model scores a call's rows in one forward pass, so calls are no larger than TRL's own.
        has_model = any(isinstance(function, nn.Module) for function in trainer.reward_funcs)
        is_bounded = has_model and trainer.environments is None  # TRL passes all of a rank's environments to a call
        batch = trainer.args.generation_batch_size // self._ranks.count if is_bounded else width
        grades: list[list[Grade]] = [[] for _ in range(self._ranks.count)]
        for start in range(0, width, batch):
            parts = self._grade_batch(mine[start : start + batch], min(batch, width - start), spare=rows[0])
            for so_far, part in zip(grades, parts, strict=True):
                so_far += part
        return [grade for part in grades for grade in part]

    def verifier_scores(self, rows: Sequence[tuple[Group, Sample]]) -> list[float | None]:
        """The verifier's reward alone, for rows that are not attempts and so stay out of the metrics. A collective."""
        names = ("reward_funcs", "reward_func_names", "reward_processing_classes")
        alone = {name: [getattr(self._trainer, name)[self.verifier]] for name in names}
        with swapped(self._trainer, **alone, _pending_metrics=defaultdict(list)), swapped(self, verifier=0):
            return [grade.reward for grade in self.grade(rows)]

    def _grade_batch(
        self, rows: Sequence[tuple[Group, Sample]], width: int, spare: tuple[Group, Sample]
    ) -> list[list[Grade]]:
        """TRL gathers equal tensors, so rows are padded to `width`. Functions see a spare row only if there is none."""
        trainer = self._trainer
        padded = [*rows, *[spare] * (width - len(rows))]
        recorder = _Recorder(max(len(rows), 1), width)
        functions = [recorder.wrap(index, function) for index, function in enumerate(trainer.reward_funcs)]
        with swapped(trainer, reward_funcs=functions), closing(recorder):
            tensor = trainer._calculate_rewards(
                [_columns(group, sample) for group, sample in padded],
                [copy.deepcopy(group.task["prompt"]) for group, _ in padded],
                [copy.deepcopy(sample.completion) for _, sample in padded],
                [sample.ids.tolist() for _, sample in padded],
            )
        model_scores = tensor[self._ranks.index * width :][:width].T.tolist()
        return self._ranks.gather(lambda: self._collect(recorder, model_scores)[: len(rows)])

    def _collect(self, recorder: "_Recorder", model_scores: list[list[float]]) -> list[Grade]:
        trainer = self._trainer
        extra = dict(trainer._pending_extra_logs)
        trainer._pending_extra_logs.clear()
        if recorder.error is not None:
            raise recorder.error
        outputs = [
            checked(name, recorder.outputs.get(index, model_scores[index][: recorder.real]), recorder.real)
            for index, name in enumerate(trainer.reward_func_names)
        ]
        grades = [
            to_grade(values, trainer.args.solved_threshold, self.verifier) for values in zip(*outputs, strict=True)
        ]
        for column, values in extra.items():
            for grade, value in zip(grades, values, strict=False):
                grade.extra[column] = value
        return grades


def _columns(group: Group, sample: Sample) -> Task:
    if not group.prefill:
        return group.task
    return group.task | {"prefill": group.prefill, "truncated": sample.truncated}


class _Recorder:
    """Stands between TRL and the reward functions: hides padding, keeps verdicts, and holds back exceptions.

    An exception is raised only after TRL's gather, which the other ranks would otherwise wait in.
    """

    def __init__(self, real: int, width: int) -> None:
        self.real, self._width = real, width
        self.outputs: dict[int, Any] = {}
        self.error: Exception | None = None
        self._running: list[asyncio.Task[list[float]] | None] = []

    def close(self) -> None:
        """After Ctrl-C, asynchronous functions would run on into the next step."""
        for task in filter(None, self._running):
            loop().call_soon_threadsafe(task.cancel)

    def wrap(self, index: int, function: Any) -> Callable[..., Any]:
        def call(**kwargs: Any) -> list[float]:
            try:
                self.outputs[index] = resolve(function(**self._trim(kwargs)))
            except Exception as error:
                self.error = self.error or error
            return [0.0] * self._width

        async def call_async(**kwargs: Any) -> list[float]:
            self._running.append(asyncio.current_task())
            try:
                self.outputs[index] = await function(**self._trim(kwargs))
            except Exception as error:
                self.error = self.error or error
            return [0.0] * self._width

        if isinstance(function, nn.Module):
            return function
        return call_async if is_async_callable(function) else call

    def _trim(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {key: value if key in _NOT_PER_ROW else value[: self.real] for key, value in kwargs.items()}
