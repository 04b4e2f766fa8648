"""`Solver`: the loop of training, at inference."""

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..generation.episodes import NO_PROMPT
from ..generation.sampler import Sampling
from ..generation.target import Target
from ..generation.tools import Factories
from ..records import Options
from ..rollouts.tree import Group, Task, attempts_of, steps_of
from ..text.replies import Tool
from .as_trained import UNTRAINED, check_inference_config, toolbox_for, trained_config, with_tokenizer
from .chains import Chains
from .reward_funcs import Rewards, check_tasks, functions_of, grader_for, with_environments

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
    steps: list[str] = field(default_factory=list)  # each call of a tool, and each result


@dataclass(frozen=True)
class Result:
    """What became of one task. `completion` and `solved` are those of the best of its `attempts`."""

    completion: str
    solved: bool
    attempts: list[Try]


class Solver:
    """Answers tasks, and retries each failure with its feedback until it is solved or its turns are used.

    Call it with rows, each with a `prompt` and the columns that the reward reads. It gives one result for each, with
    its `attempts`, and the `completion` and `solved` of the one that is solved or else has the highest reward. An
    option that is `None` is as the model was trained, if this package trained it.

    Args:
        model (`str`, `os.PathLike` or [`~transformers.PreTrainedModel`]):
            A checkpoint, a LoRA adapter, a Hub id, a name at `base_url`, or a loaded model.
        reward (`Callable`, `str` or `list`):
            One or more reward functions as for training, or their names as `"file.py:name"` or `"module:name"`.
            With several, `verifier` names the one that decides what is solved. An environment may give it instead.
        max_turns (`int`, *optional*):
            Most attempts at one task. For other models it is 3.
        max_completion_length (`int`, *optional*):
            Most tokens in a reply. For other models it is the room that the model has, up to 32,768.
        temperature (`float`, *optional*):
            If `None` or 0, replies are greedy.
        settings_from (`str` or `os.PathLike`, *optional*):
            The saved model whose training settings to use, such as the one that an endpoint serves.

    The other options are as for `evaluate_model`.
    """

    def __init__(
        self,
        model: "str | os.PathLike[str] | PreTrainedModel",
        reward: Rewards | None = None,
        *,
        max_turns: int | None = None,
        max_completion_length: int | None = None,
        max_context_length: int | None = None,
        temperature: float | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        system_prompt: str | None = None,
        prompt_format: str | None = None,
        feedback_template: str | None = None,
        max_feedback_length: int | None = None,
        chat_template_kwargs: Options | None = None,
        verifier: str | int | None = None,
        solved_threshold: float | None = None,
        answer_column: str | None = None,
        tools: Sequence[Tool | str] | None = None,
        environment_factory: Factories | str | None = None,
        tool_timeout: float | None = None,
        max_tool_calling_iterations: int | None = None,
        without_tools: bool = False,
        settings_from: str | os.PathLike[str] | None = None,
        backend: str | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        processing_class: "PreTrainedTokenizerBase | None" = None,
        model_kwargs: Options | None = None,
        batch_size: int | None = None,
    ) -> None:
        target = Target.chosen(model, backend, base_url, api_key_env, processing_class, model_kwargs, batch_size)
        target = with_tokenizer(target, settings_from)
        inference = (trained_config(target, settings_from) or UNTRAINED).changed(
            max_turns=max_turns,
            max_completion_length=max_completion_length,
            max_context_length=max_context_length,
            system_prompt=system_prompt,
            prompt_format=prompt_format,
            answer_column=answer_column,
            feedback_template=feedback_template,
            max_feedback_length=max_feedback_length,
            chat_template_kwargs=chat_template_kwargs,
            max_tool_calling_iterations=max_tool_calling_iterations,
        )
        toolbox = toolbox_for(tools, environment_factory, tool_timeout, max_tool_calling_iterations)
        check_inference_config(target, inference, inference.max_turns, toolbox, without_tools)
        sampling = Sampling(
            inference.max_completion_length,
            temperature or 0.0,
            top_p,
            inference.chat_template_kwargs,
            is_temperature_set=temperature is not None,
        )
        functions = functions_of(with_environments(reward, toolbox) or [], "reward", {})
        self._grader = grader_for(functions, inference, verifier, solved_threshold)
        self._chains = Chains(target.start(sampling), inference, prompt_format, toolbox)
        self._most_open = target.batch_size if toolbox else sys.maxsize  # each episode holds an environment
        self._seed, self._calls, self._answer_column = seed, 0, answer_column

    def __call__(self, rows: Iterable[Task | str]) -> list[Result]:
        if isinstance(rows, str | Mapping):
            raise TypeError("A Solver takes a list of rows, or a dataset. For one task, pass a list of one.")
        tasks = [_as_task(row) for row in rows]
        if self._chains.toolbox and self._chains.toolbox.factories:
            tasks = [{"prompt": NO_PROMPT} | task for task in tasks]
        check_tasks(tasks, self._grader.functions, "Row", self._chains.toolbox)
        if self._answer_column and tasks and not any(self._answer_column in task for task in tasks):
            raise ValueError(f"answer_column={self._answer_column!r} is not among the rows' columns, {list(tasks[0])}.")
        trees = [self._build_group(task, number) for number, task in enumerate(tasks, 1)]
        self._calls += 1
        for start in range(0, len(trees), self._most_open):
            self._chains.grow(trees[start : start + self._most_open], self._grader, self._chains.inference.max_turns)
        return list(map(_result, trees))

    def _build_group(self, task: Task, number: int) -> Group:
        tree = self._chains.build_group(task, f"{self._seed} {self._calls} {number}")
        if tree is None:
            raise ValueError(
                f"Row {number}: its prompt is longer than the {self._chains.sampler.prompts.limit} tokens that the "
                "model's context leaves beside a reply. Shorten it, or lower max_completion_length."
            )
        return tree


def _as_task(row: Task | str) -> Task:
    """A bare prompt, as text or as messages, stands for its row."""
    return dict(row) if isinstance(row, Mapping) else {"prompt": row}


def _result(tree: Group) -> Result:
    """A tree's best attempt, with all the others. A prompt that an endpoint finds too long has none."""
    tries = []
    for attempt in attempts_of([tree]):
        grade, sample = attempt.grade, attempt.sample
        steps = steps_of(sample.completion)
        tries.append(Try(attempt.text, grade.reward, grade.feedback, grade.solved, sample.truncated, steps))
    if not tries:
        return Result("", False, [])
    best = max(reversed(tries), key=_merit)  # of equals the latest, which had the most feedback
    return Result(best.completion, best.solved, tries)


def _merit(attempt: Try) -> tuple[bool, float, bool]:
    return attempt.solved, -math.inf if attempt.reward is None else attempt.reward, not attempt.truncated
