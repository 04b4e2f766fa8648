"""Turns a run's settings into a trainer's arguments: the model, the tasks and the rewards."""

from collections.abc import Callable

from datasets import Dataset
from transformers import AutoTokenizer
from trl import ModelConfig, get_peft_config, get_quantization_config

from ..engine.config import FeedbackConfig
from ..rewards import CodeReward, CountdownReward, MathReward, MixedReward
from ..rewards.calling import RewardFunction
from ..rewards.kinds import COLUMNS, OWN_REWARD, explain, kind_of, named_reward
from ..rollouts.tree import Text
from ..support.records import Options
from ..tasks.load import load_tasks
from ..text.prompts import Prompts
from .settings import TaskArguments


def say(args: FeedbackConfig, message: str) -> None:
    if args.process_index == 0:
        print(message, flush=True)


def trainer_arguments(
    script: TaskArguments, args: FeedbackConfig, model: ModelConfig, render: Callable[[Text], Text] | None = None
) -> Options:
    """Everything that a trainer takes, except its rewards. `render` rewrites each prompt."""

    def load(split: str) -> Dataset:
        options: Options = {"config": script.dataset_config, "limit": script.max_tasks}
        own_reward = bool(set(script.reward_funcs) - {"code", "math"}) and "code" not in script.reward_funcs
        dataset = load_tasks(script.dataset_name, split, **options, own_reward=own_reward)
        if render:
            dataset = dataset.remove_columns("prompt").add_column("prompt", list(map(render, dataset["prompt"])))
        return _that_fit(dataset, args, model) if args.max_context_length else dataset

    training = load(script.dataset_train_split)
    evaluation = load(script.dataset_test_split) if args.eval_strategy != "no" else None
    if evaluation is not None and evaluation.data.table.equals(training.data.table):
        say(args, "warning: the evaluation tasks are the training tasks. Give the file a 'split' column.")
    loading = {"revision": model.model_revision, "attn_implementation": model.attn_implementation, "dtype": model.dtype}
    args.model_init_kwargs = loading | (args.model_init_kwargs or {})
    return {
        "model": model.model_name_or_path,
        "args": args,
        "train_dataset": training,
        "eval_dataset": evaluation,
        "quantization_config": get_quantization_config(model),
        "peft_config": get_peft_config(model),
    }


def _that_fit(dataset: Dataset, args: FeedbackConfig, model: ModelConfig) -> Dataset:
    """The trainers refuse a task that is longer than `max_context_length`, and public sets have a few."""
    tokenizer = AutoTokenizer.from_pretrained(model.model_name_or_path, revision=model.model_revision)
    prompts = Prompts.of(tokenizer, args.max_context_length or 0, args.chat_template_kwargs)
    rows = []
    for row, prompt in enumerate(dataset["prompt"]):
        if len(prompts.render(prompts.with_system(prompt, args.system_prompt))) <= prompts.limit:
            rows.append(row)
    if len(rows) < len(dataset):
        say(args, f"Leaving out {len(dataset) - len(rows)} of {len(dataset)} tasks, which exceed max_context_length.")
    return dataset.select(rows)


def own_rewards(script: TaskArguments) -> list[RewardFunction]:
    sandbox = (script.test_timeout, script.allow_unisolated)
    return [named_reward(name, "--reward_funcs", *sandbox) for name in script.reward_funcs]


def kinds_of(arguments: Options) -> list[str | None]:
    """Of the training tasks, and then of any evaluation tasks."""
    kinds: list[str | None] = []
    for tasks in filter(None, (arguments["train_dataset"], arguments["eval_dataset"])):
        columns = [column for column in tasks.column_names if column in ("prompt", *COLUMNS)]
        kinds += map(kind_of, tasks.select_columns(columns))
    return kinds


def grader_for(script: TaskArguments, arguments: Options, all_or_nothing: bool = False) -> RewardFunction:
    """The one of this package's graders that the tasks suit. It says which, and why."""
    sandbox: Options = {"timeout": script.test_timeout, "allow_unisolated": script.allow_unisolated}
    choices: Options = {"false": False, "true": True}
    same_process = choices.get(str(script.same_process).lower(), script.same_process)
    graders: Options = {
        "code": CodeReward(**sandbox, all_or_nothing=all_or_nothing, same_process=same_process),
        "maths": MathReward(),
        "countdown": CountdownReward(**sandbox),
    }
    found = kinds_of(arguments)
    kinds = [kind for kind in found if kind is not None and kind in graders]
    if len(kinds) < len(found):
        raise ValueError(
            f"{len(found) - len(kinds)} tasks of {script.dataset_name} have neither 'tests' nor an 'answer', so no "
            f"grader suits them. Its columns are {arguments['train_dataset'].column_names}. {OWN_REWARD}"
        )
    say(arguments["args"], f"{script.dataset_name}: {explain(kinds)} {OWN_REWARD}")
    return graders[kinds[0]] if len(set(kinds)) == 1 else MixedReward(**graders)


def add_weights(args: FeedbackConfig, rewards: int, added: list[float]) -> None:
    """Weights for the rewards that a recipe adds after the first `rewards`, unless the user has weighted all."""
    weights = args.reward_weights or [1.0] * rewards
    args.reward_weights = [*weights, *added] if len(weights) == rewards else weights
