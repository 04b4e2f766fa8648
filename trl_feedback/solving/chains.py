"""The grader and the expander of a chain of retries, as a model knows them from training."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from ..backends.habits import FILE, Habits, habits_of
from ..backends.sampling import Backend
from ..mulferl.context import SlotContexts
from ..mulferl.slot import SlotTemplate
from ..retry.contexts import Contexts
from ..retry.failures import RetryFailures
from ..retry.grading import FunctionGrader
from ..retry.loop import Grader, grow
from ..retry.streaming import Case, Scope, StagedGrader, stream
from ..rewards.calling import RewardFunction, check_arguments, name_of, verifier_index
from ..rewards.kinds import named_reward
from ..rollouts.tree import Attempt, Group, Task, check_task
from ..support.records import Options

if TYPE_CHECKING:
    from transformers import PreTrainedModel

logger = logging.getLogger(__name__)

Rewards: TypeAlias = RewardFunction | str | Sequence[RewardFunction | str]
_NO_FEEDBACK = "An earlier answer was not correct."


def trained_habits(
    model: "str | PreTrainedModel", backend: str, settings_from: str | os.PathLike[str] | None, loading: Options
) -> Habits | None:
    """A name at an endpoint tells nothing of a model's files, unless it is their folder."""
    if settings_from is not None:
        if (habits := habits_of(os.fspath(settings_from), {"token": loading.get("token")})) is None:
            raise FileNotFoundError(f"settings_from={os.fspath(settings_from)!r} is not a model with a {FILE}.")
        return habits
    if backend == "openai" and not os.path.isdir(str(model)):
        return None
    return habits_of(model, loading)


def grader_for(
    rewards: Rewards,
    habits: Habits,
    verifier: str | int | None,
    solved_threshold: float | None,
    timeout: float = 6.0,
    allow_unisolated: bool = False,
) -> FunctionGrader:
    """The verifier that the model was trained with, if it is among `rewards`, keeps its part and its threshold."""
    listed = [rewards] if isinstance(rewards, str) or not isinstance(rewards, Sequence) else rewards
    functions = [named_reward(reward, "reward_funcs", timeout, allow_unisolated) for reward in listed]
    if not functions:
        raise ValueError("reward_funcs is empty. Pass at least one reward function: the first is the verifier.")
    names = list(map(name_of, functions))
    if verifier is None and habits.verifier and names.count(habits.verifier) == 1:
        verifier = habits.verifier
    place = verifier_index(verifier, names)
    if solved_threshold is None:
        solved_threshold = habits.solved_threshold if names[place] == habits.verifier else 1.0
    return FunctionGrader(functions, names, place, solved_threshold)


def check_tasks(tasks: Sequence[Task], grader: FunctionGrader, label: str) -> None:
    columns = {column for task in tasks for column in task}
    for row, task in enumerate(tasks, 1):
        try:
            if "prompt" not in task:
                raise ValueError(f"it has no 'prompt', only {list(task)}.")
            check_task(dict.fromkeys(columns) | task, grader.functions)
        except KeyError as error:
            raise ValueError(f"{label} {row}: the column {error} is missing.") from error
        except ValueError as error:
            raise ValueError(f"{label} {row}: {error}") from error
    for function, name in zip(grader.functions, grader.names, strict=True) if tasks else ():
        check_arguments(function, name, columns)


def grow_chains(trees: Sequence[Group], backend: Backend, grader: Grader, habits: Habits, max_turns: int) -> None:
    """With vLLM or an endpoint, no attempt waits for another."""
    expander = _expander_for(backend, habits, max_turns)
    if backend.stream is None or not isinstance(grader, StagedGrader):
        logger.info("Sampling turn by turn, since transformers decodes in batches.")
        grow(trees, backend.policy, grader, expander)
        return
    with backend.stream() as policy:
        seconds = stream(trees, policy, grader, expander)
    logger.info(f"Sampled each attempt as it became due. The sampler was idle {seconds.idle_share:.0%} of the time.")


def _expander_for(backend: Backend, habits: Habits, max_turns: int) -> "RetryFailures | _Regenerate":
    if habits.feedback_placement == "turn":
        return RetryFailures(Contexts(backend.prompts, habits.feedback_template, habits.max_feedback_length), max_turns)
    slot = SlotTemplate(habits.thinking_tag, habits.feedback_tag)
    placement, limit = habits.feedback_placement, habits.max_feedback_length
    return _Regenerate(SlotContexts(backend.prompts, backend.tokenizer, slot, placement, limit), max_turns)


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
        built = self.contexts.after(case[0], case[0].feedback or _NO_FEEDBACK)
        return built[0] if built else None
