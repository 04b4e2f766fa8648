"""Chains of retries, each started and continued as the model knows them from training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..backends.habits import Habits
from ..backends.sampling import Backend
from ..mulferl.context import SlotContexts
from ..mulferl.slot import SlotTemplate
from ..retry.contexts import Contexts
from ..retry.failures import NO_ROOM, RetryFailures
from ..retry.loop import Grader, grow
from ..retry.streaming import Case, Scope, StagedGrader, stream
from ..rollouts.tree import Attempt, Group, Task, Text, content_text
from ..tasks.own import without_parts

logger = logging.getLogger(__name__)

_NO_FEEDBACK = "An earlier answer was not correct."


def as_trained(prompt: Text, habits: Habits) -> Text:
    """A dataset's prompt, inside any text that training put around it."""
    if habits.slot_prompt != "base":
        return prompt
    return SlotTemplate(habits.thinking_tag, habits.feedback_tag).for_base_model(prompt)


@dataclass(frozen=True)
class Chains:
    """Samples one chain of attempts for each task.

    `asked_format` is the user's own `prompt_format`. That of `habits` concerns only the prompts that are plain text.
    """

    backend: Backend
    habits: Habits
    asked_format: str | None = None

    def __post_init__(self) -> None:
        if self.asked_format == "chat" and not self.backend.prompts.is_chat:
            raise ValueError('prompt_format="chat" needs a chat template, and the model has none. Leave it unset.')

    def plant(self, task: Task, name: str) -> Group | None:
        """The first-turn group of one attempt at a task. `None` if its prompt does not fit the model."""
        prompt, prompts = self._prompt(task["prompt"]), self.backend.prompts
        ids = prompts.render(prompt)
        return Group(task | {"prompt": prompt}, prompt, ids, name=name) if len(ids) <= prompts.limit else None

    def _prompt(self, given: Text) -> Text:
        prompt, prompts = as_trained(without_parts(given), self.habits), self.backend.prompts
        if self.asked_format == "text":
            prompts = replace(prompts, is_chat=False)
            if not isinstance(prompt, str):
                prompt = "".join(f"{content_text(message.get('content'))}\n\n" for message in prompt)
        elif self.habits.prompt_format == "chat" and prompts.is_chat and isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        return prompts.with_system(prompt, self.habits.system_prompt)

    def grow(self, trees: Sequence[Group], grader: Grader, max_turns: int) -> None:
        """With vLLM or an endpoint, no attempt waits for another."""
        backend, expander = self.backend, self._expander(max_turns)
        if backend.stream is None or not isinstance(grader, StagedGrader):
            logger.info("Sampling turn by turn, since transformers decodes in batches.")
            grow(trees, backend.policy, grader, expander)
            return
        with backend.stream() as policy:
            seconds = stream(trees, policy, grader, expander)
        logger.info(f"Sampled each attempt as it became due. The sampler idled {seconds.idle_share:.0%} of the time.")

    def _expander(self, max_turns: int) -> "RetryFailures | _Regenerate":
        habits, prompts = self.habits, self.backend.prompts
        prompts = replace(prompts, limit=min(prompts.limit, habits.max_context_length or prompts.limit))
        if habits.feedback_placement == "turn":
            return RetryFailures(Contexts(prompts, habits.feedback_template, habits.max_feedback_length), max_turns)
        slot = SlotTemplate(habits.thinking_tag, habits.feedback_tag)
        placement, limit = habits.feedback_placement, habits.max_feedback_length
        return _Regenerate(SlotContexts(prompts, self.backend.tokenizer, slot, placement, limit), max_turns)


@dataclass(frozen=True)
class _Regenerate:
    """As in MulFeRL, a retry sees the task and the latest feedback, and not the failed attempt."""

    contexts: SlotContexts
    max_turns: int
    waits_for: Scope = "attempt"
    critic: None = None

    def expand(self, attempts: Sequence[Attempt]) -> list[Group]:
        return [group for case in self.cases(attempts) if (group := self.retry(case, None))]

    def cases(self, attempts: Sequence[Attempt]) -> list[Case]:
        return [[attempt] for attempt in attempts if attempt.failed and attempt.group.turn < self.max_turns]

    def retry(self, case: Case, advice: str | None) -> Group | None:
        (failure,) = case
        built = self.contexts.after(failure, failure.feedback or _NO_FEEDBACK)
        if built is None:
            failure.not_retried = NO_ROOM
        return built[0] if built else None
