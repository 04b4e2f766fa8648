"""Chains of retries, each started and continued as the model knows them from training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..generation.episodes import EpisodeSampler, Rules
from ..generation.inference_config import InferenceConfig
from ..generation.sampler import LONGEST_REPLY, InferenceSampler
from ..generation.tools import Toolbox
from ..mulferl.context import SlotContexts
from ..mulferl.slot import SlotTemplate
from ..retry.contexts import Contexts
from ..retry.failures import NO_ROOM, RetryFailures, failures_to_retry
from ..rewards.leaks import DEFAULT_COLUMN
from ..rollouts.loop import Expander, Grader, Scope, grow
from ..rollouts.tree import NO_IDS, Attempt, Group, Task
from ..tasks.own import without_parts
from ..text.prompts import Prompts

_NO_FEEDBACK = "An earlier answer was not correct."


@dataclass(frozen=True)
class Chains:
    """Samples one chain of attempts for each task. `asked_format` is the user's own `prompt_format`."""

    sampler: InferenceSampler
    inference: InferenceConfig
    asked_format: str | None = None
    toolbox: Toolbox | None = None  # with one, each attempt is an episode

    def __post_init__(self) -> None:
        if self.asked_format == "chat" and not self.sampler.prompts.is_chat:
            raise ValueError('prompt_format="chat" needs a chat template, and the model has none. Leave it unset.')
        if self.toolbox and self.asked_format == "text":
            raise ValueError('Only a chat can offer tools, so prompt_format cannot be "text". Leave it unset.')

    @cached_property
    def _rules(self) -> Rules | None:
        sampler, toolbox, tool_format, prompts = self.sampler, self.toolbox, None, self.sampler.prompts
        if toolbox is None:
            return None
        if sampler.tokenizer is not None:
            from ..trl_compat.episodes import format_of_tokenizer

            options = sampler.sampling.chat_template_kwargs
            tool_format = format_of_tokenizer(sampler.tokenizer, options, bool(toolbox.names))
            prompts = prompts.offering(tool_format.render, toolbox.offered.values())
        length = sampler.sampling.max_completion_length or min(prompts.limit // 2, LONGEST_REPLY)
        return Rules(toolbox, tool_format, prompts, length, self.inference.max_tool_calling_iterations)

    @property
    def _prompts(self) -> Prompts:
        return self._rules.prompts if self._rules else self.sampler.prompts

    def build_group(self, task: Task, name: str) -> Group | None:
        """The first-turn group of one attempt at a task. `None` if its prompt does not fit the model."""
        inference, prompts, prompt = self.inference, self.sampler.prompts, task["prompt"]
        if inference.slot_prompt == "base":
            prompt = self._slot.for_base_model(without_parts(prompt))
        instructing = replace(prompts, is_chat=False) if self.asked_format == "text" else prompts
        task = task | {"prompt": instructing.with_system(prompt, inference.system_prompt)}  # as reward functions get it
        context = without_parts(task["prompt"])
        if self.toolbox:  # its episode renders it, with what the environment adds
            return Group(task, context, NO_IDS, name=name)
        if inference.prompt_format == "chat" and prompts.is_chat and isinstance(context, str):
            context = [{"role": "user", "content": context}]
        ids = prompts.render(context)
        return Group(task, context, ids, name=name) if len(ids) <= prompts.limit else None

    @property
    def _slot(self) -> SlotTemplate:
        return SlotTemplate(self.inference.thinking_tag, self.inference.feedback_tag)

    def grow(self, trees: Sequence[Group], grader: Grader, max_turns: int) -> None:
        """Take each tree to a solution or its last turn. With vLLM or an endpoint, no attempt waits for another."""
        sampler, expander = self.sampler, self._expander(trees, max_turns)
        if self._rules is None:
            with sampler.running():
                grow(trees, sampler, grader, expander, lockstep=sampler.lockstep)
            return
        episodes = EpisodeSampler(sampler, self._rules)
        with sampler.running(), episodes.playing():
            grow(trees, episodes, episodes.grading(grader), expander, lockstep=sampler.lockstep)

    def _expander(self, trees: Sequence[Group], max_turns: int) -> Expander:
        inference, prompts = self.inference, self._prompts
        prompts = replace(prompts, limit=min(prompts.limit, inference.max_context_length or prompts.limit))
        column = inference.answer_column
        if column is None or (column and not any(column in tree.task for tree in trees)):
            column = DEFAULT_COLUMN  # these tasks may keep their gold answers elsewhere than the training tasks did
        placement, limit = inference.feedback_placement, inference.max_feedback_length
        if placement == "turn":
            return RetryFailures(Contexts(prompts, inference.feedback_template, limit), max_turns, answer_column=column)
        return _Regenerate(
            SlotContexts(prompts, self.sampler.tokenizer, self._slot, placement, limit), max_turns, column
        )


@dataclass(frozen=True)
class _Regenerate:
    """As in MulFeRL, a retry sees the task and the latest feedback, and not the failed attempt."""

    contexts: SlotContexts
    max_turns: int
    answer_column: str
    waits_for: Scope = "attempt"

    async def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        groups = []
        for failure in failures_to_retry(attempts, self.max_turns, self.answer_column):
            if built := self.contexts.after(failure, failure.feedback.strip() or _NO_FEEDBACK):
                groups.append(built[0])
            else:
                failure.not_retried = NO_ROOM
        return groups
