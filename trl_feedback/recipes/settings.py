"""Reads a run's settings from its YAML file and its flags."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
import yaml
from trl import ModelConfig, TrlParser

from ..engine.config import FeedbackConfig, option
from ..support.records import Options

_REQUIRED = ("model_name_or_path", "dataset_name")


@dataclass
class TaskArguments:
    """The options that every recipe has, beside those of its config and of TRL's `ModelConfig`."""

    dataset_name: str = option("tiny-python", "A short name, a Hub id or a local file.")
    dataset_config: str | None = option(None, "The Hub dataset's configuration.")
    dataset_train_split: str = option("train", "The split to train on.")
    dataset_test_split: str = option("test", "The split for --eval_strategy.")
    max_tasks: int | None = option(None, "Use only the first tasks of each split.")
    reward_funcs: list[str] = field(
        default_factory=list,
        metadata={"help": "Each is FILE.py:NAME, MODULE:NAME, code or math. Default: the grader that the tasks suit."},
    )
    test_timeout: float = option(6.0, "Seconds for one test case.")
    same_process: str = option("false", "Whether tests share a program's process: false, if_needed or true.")
    allow_unisolated: bool = option(False, "Run model-written code on a host that cannot isolate it.")

    def __post_init__(self) -> None:
        if isinstance(self.reward_funcs, str):  # a YAML file may name one without a list
            self.reward_funcs = [self.reward_funcs]


def parse(
    method: str, flags: Sequence[str], demo: Path | None, arguments: type[TaskArguments], config: type[FeedbackConfig]
) -> tuple[TaskArguments, FeedbackConfig, ModelConfig]:
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--config")
    known, others = peek.parse_known_args(flags)
    settings = _read(Path(known.config)) if known.config else {}
    defaults = _read(demo) if demo and "model_name_or_path" not in settings else {}
    name = None if demo else f"trl-feedback train {method}"
    parser = TrlParser([arguments, config, ModelConfig], prog=name)  # type: ignore[list-item]
    parser.set_defaults_with_config(**defaults | _hardware_defaults())
    if demo is None:
        parser.set_defaults(dataset_name=None)
    script, args, model = parser.parse_args_and_config([*others, *(["--config", known.config] if known.config else [])])
    for name, value in zip(_REQUIRED, (model.model_name_or_path, script.dataset_name), strict=True):
        if not value:
            raise ValueError(f"{name} is not set. Give it in the YAML file of --config, or as --{name}.")
    return script, args, model


def _read(path: Path) -> Options:
    if not path.is_file():
        raise FileNotFoundError(f"--config {path}: there is no such file.")
    try:
        settings = yaml.safe_load(path.read_text())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold settings, one `name: value` a line.")
    return settings


def _hardware_defaults() -> Options:
    """TRL's defaults assume a GPU with bfloat16."""
    if torch.accelerator.is_available():
        return {"bf16": torch.cuda.is_available() and torch.cuda.is_bf16_supported()}
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        torch.set_num_threads(len(os.sched_getaffinity(0)))  # `accelerate launch` would leave it at one
    return {"bf16": False, "use_cpu": os.environ.get("ACCELERATE_USE_DEEPSPEED") != "true"}
