"""`Solver`: the loop of training, at inference."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..backends import choice
from ..backends.habits import Habits
from ..backends.sampling import Sampling
from ..rollouts.tree import Group, Task, attempts_of
from ..support.counts import require_count
from ..support.records import Options
from .chains import Rewards, check_tasks, grader_for, grow_chains, trained_habits

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


@dataclass(frozen=True)
class Try:
    """One attempt. Its `reward` is the verifier's, or `None` if that could not score it."""

    completion: str
    reward: float | None
    feedback: str
    solved: bool
    truncated: bool


@dataclass(frozen=True)
class Result:
    """What became of one task. `completion` and `solved` are those of the last of its `attempts`."""

    completion: str
    solved: bool
    attempts: list[Try]


class Solver:
    """Answers tasks, and retries each failure with its feedback until it is solved or its turns are used.

    Call it with rows, each with a `prompt` and the columns that the reward reads. It gives one result for each, with
    `completion`, `solved` and `attempts`. An option that is `None` is as the model was trained, if this package
    trained it.

    Args:
        model (`str`, `os.PathLike` or [`~transformers.PreTrainedModel`]):
            A checkpoint, a LoRA adapter, a Hub id, a name at `base_url`, or a loaded model.
        reward (`Callable`, `str` or `list`):
            One or more reward functions as for training, or their names as `"file.py:name"` or `"module:name"`.
        max_turns (`int`, *optional*):
            Most attempts at one task. For other models it is 3.
        max_completion_length (`int`, *optional*):
            Most tokens in a reply. For other models it is 1024.
        temperature (`float`, *optional*, defaults to `0.0`):
            With 0, replies are greedy.
        settings_from (`str` or `os.PathLike`, *optional*):
            The saved model whose training settings to use, such as the one that an endpoint serves.

    The other options are as for `evaluate_model`.
    """

    def __init__(
        self,
        model: "str | os.PathLike[str] | PreTrainedModel",
        reward: Rewards,
        *,
        max_turns: int | None = None,
        max_completion_length: int | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        system_prompt: str | None = None,
        feedback_template: str | None = None,
        max_feedback_length: int | None = None,
        chat_template_kwargs: Options | None = None,
        verifier: str | int | None = None,
        solved_threshold: float | None = None,
        settings_from: str | os.PathLike[str] | None = None,
        backend: str | None = None,
        base_url: str | None = None,
        processing_class: "PreTrainedTokenizerBase | None" = None,
        model_kwargs: Options | None = None,
        batch_size: int | None = None,
    ) -> None:
        model = os.fspath(model) if isinstance(model, os.PathLike) else model
        backend, loading = choice.chosen(backend, model, base_url), model_kwargs or {}
        habits = (trained_habits(model, backend, settings_from, loading) or Habits()).changed(
            max_turns=max_turns,
            max_completion_length=max_completion_length,
            system_prompt=system_prompt,
            feedback_template=feedback_template,
            max_feedback_length=max_feedback_length,
            chat_template_kwargs=chat_template_kwargs,
        )
        size = choice.BATCH_SIZES[backend] if batch_size is None else batch_size
        require_count("batch_size", size)
        sampling = Sampling(habits.max_completion_length, temperature, top_p, habits.chat_template_kwargs)
        self._grader = grader_for(reward, habits, verifier, solved_threshold)
        self._backend = choice.start(
            backend, model, sampling, tokenizer=processing_class, loading=loading, base_url=base_url, batch_size=size
        )
        self._habits, self._seed, self._calls = habits, seed, 0

    def __call__(self, rows: Iterable[Task | str]) -> list[Result]:
        if isinstance(rows, str | Mapping):
            raise TypeError("A Solver takes a list of rows, or a dataset. For one task, pass a list of one.")
        tasks = [_as_task(row) for row in rows]
        check_tasks(tasks, self._grader, "Row")
        trees = [self._plant(task, number) for number, task in enumerate(tasks, 1)]
        self._calls += 1
        grow_chains(trees, self._backend, self._grader, self._habits, self._habits.max_turns)
        return list(map(_result, trees))

    def _plant(self, task: Task, number: int) -> Group:
        tree = self._backend.plant(task, f"{self._seed} {self._calls} {number}", self._habits.system_prompt)
        if tree is None:
            raise ValueError(
                f"Row {number}: its prompt is longer than the {self._backend.prompts.limit} tokens that the model's "
                "context leaves after max_completion_length. Shorten it, or lower that."
            )
        return tree


def _as_task(row: Task | str) -> Task:
    """A bare prompt, as text or as messages, stands for its row."""
    return dict(row) if isinstance(row, Mapping) else {"prompt": row}


def _result(tree: Group) -> Result:
    """A prompt that an endpoint finds too long has no attempts."""
    tries = []
    for attempt in attempts_of([tree]):
        grade = attempt.grade
        tries.append(Try(attempt.text, grade.reward, grade.feedback, grade.solved, attempt.sample.truncated))
    return Result(tries[-1].completion, tries[-1].solved, tries) if tries else Result("", False, [])
