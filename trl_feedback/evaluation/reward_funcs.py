"""A user's reward functions, outside training."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ..generation.episodes import environment_rewards
from ..generation.inference_config import InferenceConfig
from ..generation.tools import Toolbox
from ..rewards import MathReward, MixedReward
from ..rewards.calling import RewardFunction, check_arguments, distinct_names, evident_verifier, name_of, verifier_index
from ..rewards.grader import FunctionGrader
from ..rewards.kinds import named_reward
from ..rewards.program_reward import ProgramReward
from ..rollouts.tree import Task, check_task

Rewards: TypeAlias = RewardFunction | str | Sequence[RewardFunction | str]


def listed(rewards: Rewards | None) -> list[RewardFunction | str]:
    if rewards is None:
        return []
    return [rewards] if isinstance(rewards, str | Mapping) or not isinstance(rewards, Sequence) else list(rewards)


def functions_of(rewards: Rewards, option: str, named: dict[str, RewardFunction]) -> list[RewardFunction]:
    """The functions that an option gives or names. `named` gathers them, so that one name is one function."""
    functions = []
    for reward in listed(rewards):
        if isinstance(reward, str) and reward not in named:
            named[reward] = named_reward(reward, option)
        functions.append(named[reward] if isinstance(reward, str) else named_reward(reward, option))
    if not functions:
        raise ValueError(f"{option} is empty. Pass at least one function.")
    return functions


def with_environments(rewards: Rewards | None, toolbox: Toolbox | None) -> Rewards | None:
    """The rewards, followed by those of the environments, as in training."""
    own = environment_rewards(toolbox, is_joined=not listed(rewards)) if toolbox else []
    return [*listed(rewards), *own] if own else rewards


def grader_for(
    functions: Sequence[RewardFunction],
    inference: InferenceConfig,
    verifier: str | int | None,
    solved_threshold: float | None,
) -> FunctionGrader:
    """A grader of `functions`. The model's own verifier, if it is among them, keeps its part and its threshold."""
    names = distinct_names(list(map(name_of, functions)))
    # Releases that saved no prompt format took the first reward for the verifier, unasked.
    is_chosen = inference.prompt_format is not None or inference.verifier != names[0]
    if verifier is None and is_chosen and inference.verifier in names:
        verifier = inference.verifier
    if verifier is None and (verifier := evident_verifier(functions, [1.0] * len(functions))) is None:
        raise ValueError(
            f"There are several rewards, {names}, and nothing says which decides that a task is solved. Name it as "
            f"verifier, such as verifier={names[-1]!r} or --verifier {names[-1]}."
        )
    place = verifier_index(verifier, names)
    if solved_threshold is not None and isinstance(functions[place], ProgramReward | MathReward | MixedReward):
        raise ValueError(
            f"solved_threshold has no effect on {names[place]}, which says what is solved. Leave it unset."
        )
    is_as_trained = names[place] == inference.verifier
    if solved_threshold is None:
        solved_threshold = inference.solved_threshold if is_as_trained else 1.0
    return FunctionGrader(
        functions, names, place, solved_threshold, by_score=is_as_trained and inference.solved_by_score
    )


def check_tasks(
    tasks: Sequence[Task], functions: Sequence[RewardFunction], label: str, toolbox: Toolbox | None
) -> None:
    columns = {column for task in tasks for column in task}
    for row, task in enumerate(tasks, 1):
        try:
            if "prompt" not in task:
                raise ValueError(f"it has no 'prompt', only {list(task)}.")
            check_task(dict.fromkeys(columns) | task, functions)
            if toolbox:
                toolbox.kind_of(task)
        except KeyError as error:
            raise ValueError(f"{label} {row}: the column {error} is missing.") from error
        except ValueError as error:
            raise ValueError(f"{label} {row}: {error}") from error
    columns |= {"environments", "environment_reward"} if toolbox and toolbox.factories else set()
    for function in functions if tasks else ():
        check_arguments(function, name_of(function), columns)
