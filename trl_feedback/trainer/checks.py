"""Checks that turn a bad set-up into a clear error before anything is sampled."""

import sys
from collections.abc import Collection, Sequence
from typing import NoReturn, TypeAlias

from torch import nn
from torch.optim import Optimizer
from transformers import PreTrainedConfig

from ..config import FeedbackConfig
from ..options import refuse
from ..rewards.calling import RewardFunction, check_arguments
from ..trl_compat.trainer import TrlTrainer
from .update.objectives import LOSS_TYPES

Reward: TypeAlias = RewardFunction | nn.Module | str

_DEPENDS_ON_SPLIT = "it is computed over one forward pass, so the gradient would depend on how a step is split"


def check_options(args: FeedbackConfig) -> None:
    """Refuse, by name, the TRL options that would not work as they do in TRL."""
    if args.top_entropy_quantile < 1.0:
        raise refuse("top_entropy_quantile", _DEPENDS_ON_SPLIT, "Leave it at 1.0")
    if args.use_adaptive_entropy:
        raise refuse(
            "use_adaptive_entropy", "its controller expects one micro-batch per batch", "Use a fixed entropy_coef"
        )
    if args.use_transformers_continuous_batching:
        name = "use_transformers_paged" if args.use_transformers_paged else "use_transformers_continuous_batching"
        reason = "it does not promise to return completions in the order of their contexts"
        raise refuse(name, reason, "Turn it off, or set use_vllm=True")
    if "lomo" in args.optim:
        raise refuse(
            f"optim={getattr(args.optim, 'value', args.optim)}",
            "it updates the weights in every backward pass",
            "Choose another",
        )
    if args.remove_unused_columns:
        reason = "it would drop the columns that reward functions read"
        raise refuse("remove_unused_columns=True", reason, "Leave it at False")
    if args.ddp_static_graph:
        reason = "DDP's static graph fails when a step begins with a micro-batch that does not synchronise"
        raise refuse("ddp_static_graph", reason, "Leave it unset")
    if (
        args.parallelism_config is not None
        and args.parallelism_config.total_size > args.parallelism_config.dp_replicate_size
    ):
        reason = "ranks that share one copy of the model would be given different micro-batches"
        raise refuse("parallelism_config", reason, "Leave it unset, and use a config from recipes/accelerate")
    if args.world_size > 1:
        _check_dealing(args)
    if args.n_gpu > 1:
        reason = "one process sees several GPUs, and a micro-batch cannot be split between them"
        raise refuse("DataParallel", reason, "Start with `accelerate launch`, or set CUDA_VISIBLE_DEVICES to one GPU")
    args._require_choice("loss_type", LOSS_TYPES)
    args._require_choice("scale_rewards", ("group", "batch", "none"))
    args._require_choice("multi_objective_aggregation", ("sum_then_normalize", "normalize_then_sum"))
    args._require_choice("importance_sampling_level", ("token", "sequence"))


def _check_dealing(args: FeedbackConfig) -> None:
    dealing, reason = args.accelerator_config, "each rank must get its own equal part of the same batch"
    unusual = {
        "accelerator_config's split_batches": dealing.split_batches,
        "accelerator_config's dispatch_batches": dealing.dispatch_batches,
        "accelerator_config's even_batches=False": not dealing.even_batches,
        "dataloader_in_order=False": not args.dataloader_in_order,
    }
    for option, is_set in unusual.items():
        if is_set:
            raise refuse(f"{option} on several ranks", reason, "Leave it unset")


def check_built_trainer(trainer: TrlTrainer) -> None:
    """Refuse what shows only once TRL has loaded the model and read the launcher's settings."""
    if trainer.aux_loss_enabled and (trainer.args.gradient_checkpointing_kwargs or {}).get("use_reentrant"):
        raise refuse(
            "use_reentrant with a router's loss", "it leaves the routers without a gradient", "Set it to False"
        )
    check_trainable(trainer.model, trainer.optimizer)
    trainer.engine.check(has_token_budget=bool(trainer.args.max_sampled_tokens))
    metric, sets = trainer.args.metric_for_best_model, trainer.eval_dataset
    if metric and isinstance(sets, dict) and not metric.removeprefix("eval_").startswith(tuple(sets)):
        raise ValueError(
            f"With several evaluation sets, metric_for_best_model={metric!r} must say which one decides. Set it to "
            f"'{next(iter(sets))}_reward', for example."
        )


def refuse_unclear_verifier(names: Sequence[str]) -> NoReturn:
    likely = next((name for name in names if "format" not in name and "length" not in name), names[-1])
    raise ValueError(
        f"It is unclear which of the reward functions {list(names)} tells right from wrong, and this method depends "
        f"on that. Name it in the config, as in verifier={likely!r}."
    )


def check_trainable(model: nn.Module, optimizer: Optimizer | None) -> None:
    trained = {parameter for parameter in model.parameters() if parameter.requires_grad}
    if not trained:
        fix = (
            "PeftModel.from_pretrained(..., is_trainable=True)"
            if hasattr(model, "peft_config")
            else "model.requires_grad_()"
        )
        raise ValueError(f"The model has nothing to train: all of its parameters are frozen. Use {fix}.")
    if optimizer and not any(trained.intersection(group["params"]) for group in optimizer.param_groups):
        raise ValueError(
            "The optimizer has nothing to train: it holds none of the model's trainable parameters. Build it from the "
            "model that you pass, after any adapter is added."
        )


def check_columns(columns: Collection[str], reward_funcs: Sequence[Reward], names: Sequence[str]) -> None:
    """Check that tasks have a prompt, and every column that a reward function takes as a required argument."""
    found = f"The dataset's columns are {sorted(columns)}"
    if "prompt" not in columns:
        raise ValueError(f"The dataset has no 'prompt' column. {found}. Add or rename one, or use load_tasks.")
    for column in {"image", "images"}.intersection(columns):
        raise refuse(f"the {column!r} column", "attempts are stored and trained as text only", "Remove it")
    for function, name in zip(reward_funcs, names, strict=True):
        if not isinstance(function, nn.Module | str):
            check_arguments(function, name, columns)


def context_limit(args: FeedbackConfig, model_config: PreTrainedConfig) -> int:
    """The most tokens that an attempt may be sampled from."""
    windows = {
        "the model's max_position_embeddings": getattr(model_config.get_text_config(), "max_position_embeddings", None),
        "vllm_max_model_length": args.vllm_max_model_length if args.use_vllm else None,
    }
    source, window = min(((name, size or sys.maxsize) for name, size in windows.items()), key=lambda item: item[1])
    room = window - (args.max_completion_length or 1)
    if (args.max_context_length or 1) > room:
        context = f"max_context_length={args.max_context_length}" if args.max_context_length else "a prompt"
        raise ValueError(
            f"There is no room for {context} and max_completion_length={args.max_completion_length} in {source} "
            f"({window}). Lower one of them."
        )
    return args.max_context_length or room


def check_length(length: int, limit: int, args: FeedbackConfig) -> None:
    if length <= limit:
        return
    if args.max_context_length is None:
        cause, fix = f"the model's window leaves {limit} beside max_completion_length", "Lower that"
    else:
        cause, fix = f"max_context_length={limit}", "Raise the limit, set skip_long_prompts=True"
    raise ValueError(f"A task's prompt has {length} tokens, but {cause}, and a task is never cut. {fix}, or filter.")


def check_size(tasks: int, args: FeedbackConfig) -> None:
    needed = args.attempts_per_generation // args.group_size()
    if tasks < needed:
        raise ValueError(
            f"train_dataset has {tasks} tasks, but each batch takes {needed} (generation_batch_size="
            f"{args.generation_batch_size} over num_generations={args.num_generations}). Add tasks, or lower "
            "per_device_train_batch_size or gradient_accumulation_steps."
        )


def check_answer_column(name: str, dataset: object) -> None:
    columns = getattr(dataset, "column_names", None)
    if columns and name not in ("answer", "", *columns):
        raise ValueError(f"answer_column={name!r} is not among the dataset's columns, {columns}.")
