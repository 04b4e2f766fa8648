"""Turns a run's settings into a trainer's arguments: the model, the tasks and the rewards."""

from collections.abc import Callable

from datasets import Dataset
from trl import ModelConfig, get_peft_config, get_quantization_config

from ...config import FeedbackConfig
from ...generation import seen
from ...generation.loading import adapter_config
from ...generation.tools import named_factory, named_tools, owns_reward
from ...records import Options
from ...rewards import CodeReward, CountdownReward, MathReward, MixedReward
from ...rewards.calling import RewardFunction
from ...rewards.kinds import COLUMNS, OWN_REWARD, explain, kind_of, named_reward
from ...tasks.load import load_tasks
from ..options import has_own_reward
from .settings import TaskArguments

_HELD_OUT_SHARE = 0.1


def say(args: FeedbackConfig, message: str) -> None:
    if args.process_index == 0:
        print(message, flush=True)


def trainer_arguments(script: TaskArguments, args: FeedbackConfig, model: ModelConfig) -> Options:
    """Everything that a trainer takes, except its rewards."""

    def load(split: str) -> Dataset:
        options: Options = {"config": script.dataset_config, "limit": script.max_tasks}
        is_own = has_own_reward(script.reward_funcs, script.environment_factory)
        return load_tasks(script.dataset_name, split, **options, own_reward=is_own)

    training, evaluation = load(script.dataset_train_split), None
    if args.eval_strategy != "no":
        training, evaluation = _apart(training, load(script.dataset_test_split), args, bool(script.environment_factory))
    name = model.model_name_or_path or ""
    loading = {"revision": model.model_revision, "attn_implementation": model.attn_implementation}
    is_adapter = adapter_config(name, loading) is not None
    if model.dtype is None:  # weights that are never updated need no float32 copy
        model.dtype = "bfloat16" if (model.use_peft or is_adapter) and args.bf16 else "float32"
    args.model_init_kwargs = loading | {"dtype": model.dtype} | (args.model_init_kwargs or {})
    return {
        "model": name,
        "args": args,
        "train_dataset": training,
        "eval_dataset": evaluation,
        "quantization_config": get_quantization_config(model),
        "peft_config": get_peft_config(model) if model.use_peft and not is_adapter else None,
        "tools": named_tools(script.tools),
        "environment_factory": named_factory(script.environment_factory),
    }


def _apart(training: Dataset, evaluation: Dataset, args: FeedbackConfig, by_row: bool) -> tuple[Dataset, Dataset]:
    """The two sets with no prompt in common. A file without splits gives the same rows for both."""
    trained, tested = ([seen.key(task, by_row) for task in tasks] for tasks in (training, evaluation))
    held = set(tested) - set(trained)
    if not held:
        if len(set(trained)) < 2:
            raise ValueError("eval_strategy needs tasks that are not trained on. Give the file a 'split' column.")
        held = seen.held_out(tested, _HELD_OUT_SHARE)
        say(args, f"Holding out {len(held)} prompts for evaluation. To choose them, give the file a 'split' column.")
    return (
        training.select([row for row, digest in enumerate(trained) if digest not in held]),
        evaluation.select([row for row, digest in enumerate(tested) if digest in held]),
    )


def own_rewards(script: TaskArguments) -> list[RewardFunction]:
    return [reward_named(script, name, "--reward_funcs") for name in script.reward_funcs]


def reward_named(script: TaskArguments, name: str, option: str) -> RewardFunction:
    return _code_reward(script) if name == "code" else named_reward(name, option)


def _code_reward(script: TaskArguments, all_or_nothing: bool = False) -> CodeReward:
    choices: Options = {"false": False, "true": True}
    return CodeReward(
        timeout=script.test_timeout,
        allow_unisolated=script.allow_unisolated,
        all_or_nothing=all_or_nothing,
        same_process=choices.get(str(script.same_process).lower(), script.same_process),
        quote_tests="all" if script.quote_tests == "all" else "some",
    )


def kinds_of(arguments: Options) -> list[str | None]:
    """The kinds of the training tasks, and then of any evaluation tasks."""
    kinds: list[str | None] = []
    for tasks in filter(None, (arguments["train_dataset"], arguments["eval_dataset"])):
        columns = [column for column in tasks.column_names if column in ("prompt", *COLUMNS)]
        kinds += map(kind_of, tasks.select_columns(columns))
    return kinds


def graders_for(script: TaskArguments, arguments: Options, all_or_nothing: bool = False) -> list[RewardFunction]:
    """The rewards of a run that names none: its environment's own, or else the grader that the tasks suit."""
    if script.environment_factory and owns_reward(script.environment_factory):
        return []
    return [grader_for(script, arguments, all_or_nothing)]


def grader_for(script: TaskArguments, arguments: Options, all_or_nothing: bool = False) -> RewardFunction:
    """The one of this package's graders that the tasks suit. It says which, and why."""
    graders: dict[str, Callable[[], CodeReward | MathReward | CountdownReward]] = {
        "code": lambda: _code_reward(script, all_or_nothing),
        "maths": MathReward,
        "countdown": lambda: CountdownReward(timeout=script.test_timeout, allow_unisolated=script.allow_unisolated),
    }
    found = kinds_of(arguments)
    kinds = [kind for kind in found if kind is not None and kind in graders]
    if len(kinds) < len(found):
        raise ValueError(
            f"{len(found) - len(kinds)} tasks of {script.dataset_name} have neither 'tests' nor an 'answer', so no "
            f"grader suits them. Its columns are {arguments['train_dataset'].column_names}. {OWN_REWARD}"
        )
    say(arguments["args"], f"{script.dataset_name}: {explain(kinds)} {OWN_REWARD}")
    needed: Options = {kind: graders[kind]() for kind in set(kinds)}
    return needed[kinds[0]] if len(needed) == 1 else MixedReward(**needed)


def add_weights(args: FeedbackConfig, rewards: int, added: list[float]) -> None:
    """Weights for the rewards that a recipe adds after the first `rewards`, unless the user has weighted all."""
    weights = args.reward_weights or [1.0] * rewards
    args.reward_weights = [*weights, *added] if len(weights) == rewards else weights
