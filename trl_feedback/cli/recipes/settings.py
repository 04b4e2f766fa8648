"""Reads a run's settings from its YAML file and its flags."""

import argparse
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
import yaml
from trl import ModelConfig, TrlParser

from ...config import FeedbackConfig, option
from ...records import Options
from ...retry.providers import CriticFeedback
from ...rewards import MathReward, MixedReward
from ...rewards.program_reward import ProgramReward
from ...sharding.engines import needs_use_cpu
from ...trainer.trainer import FeedbackTrainer

_REQUIRED = ("model_name_or_path", "dataset_name")
_NOT_THE_DEMO = ("dataset_name", "reward_funcs", "reward_model", "tools", "environment_factory")
_COMMAND_DEFAULTS = {"prompt_format": "auto", "skip_long_prompts": True, "dtype": None}
_TAKE_BOOLEANS = ("scale_rewards", "resume_from_checkpoint", "same_process")  # although they are typed as text


class Watched:
    """Options that remember which of them have been read, so that one without effect can be refused."""

    _read: set[str]

    def __getattribute__(self, name: str) -> object:
        object.__getattribute__(self, "__dict__").setdefault("_read", set()).add(name)
        return object.__getattribute__(self, name)


@dataclass
class ModelArguments(ModelConfig, Watched):
    """TRL's options for loading a model."""


@dataclass
class TaskArguments(Watched):
    """The options that every recipe has, beside those of its config and of TRL's `ModelConfig`."""

    dataset_name: str = option("", "A short name, a Hub id or a local file. It is required.")
    dataset_config: str | None = option(None, "The Hub dataset's configuration.")
    dataset_train_split: str = option("train", "The split to train on.")
    dataset_test_split: str = option("test", "The split for --eval_strategy.")
    max_tasks: int | None = option(None, "Use only the first tasks of each split.")
    reward_funcs: list[str] = field(
        default_factory=list,
        metadata={"help": "Each is FILE.py:NAME, MODULE:NAME, code or math. Default: the grader that the tasks suit."},
    )
    tools: list[str] = field(default_factory=list, metadata={"help": "Functions that the model may call, likewise."})
    environment_factory: str | None = option(None, "The class of each episode's environment, likewise.")
    test_timeout: float = option(6.0, "Seconds for one test case.")
    same_process: str = option("false", "Whether tests share a program's process: false, if_needed or true.")
    quote_tests: str = option("some", "Which tests feedback may quote.", choices=("some", "all"))
    allow_unisolated: bool = option(False, "Run model-written code on a host that cannot isolate it.")

    def __post_init__(self) -> None:
        if isinstance(self.reward_funcs, str):  # a YAML file may name one without a list
            self.reward_funcs = [self.reward_funcs]
        if isinstance(self.tools, str):
            self.tools = [self.tools]


class Settings(NamedTuple):
    """A run's options, in the three groups that its recipe takes."""

    script: TaskArguments
    args: FeedbackConfig
    model: ModelArguments
    given: set[str]  # the options that the user has set to other values than their defaults
    spared: set[str]  # the file's options that may belong to a part that is off

    def refuse_unused(self, trainer: FeedbackTrainer) -> None:
        """Refuse any option that was set and has had no effect on the trainer."""
        # A flag may switch off a whole part of a file, such as its retries, and leave that part's options in it.
        reasons = {name: why for name, why in _switched_off(trainer).items() if name not in self.spared}
        reasons |= self.args._inert()
        for options in (self.script, self.model):
            unread = options.__dataclass_fields__.keys() - options._read
            reasons |= dict.fromkeys(unread, "nothing in this run uses it")
        if unused := sorted(self.given & reasons.keys()):
            raise ValueError(f"{unused[0]} would have no effect, since {reasons[unused[0]]}. Leave it unset.")


def _switched_off(trainer: FeedbackTrainer) -> dict[str, str]:
    """The options of the parts that this trainer does not use, each with the reason."""
    args, rewards = trainer.args, trainer.rewards
    reasons: dict[str, str] = {}
    if not args.use_vllm:
        reasons |= {name: "use_vllm is off" for name in args.__dataclass_fields__ if name.startswith("vllm_")}
    if not trainer.inference_config.tools:
        reasons |= dict.fromkeys(["tool_timeout", "max_tool_calling_iterations"], "there are no tools")
    if len(args.turn_widths(1)) == 1:
        reasons |= dict.fromkeys(["num_retries", "expansion_budget"], "nothing is retried")
    provider = getattr(getattr(trainer, "_source", None), "provider", None)
    if not (isinstance(provider, CriticFeedback) and provider.chat is None):
        reasons["max_critique_length"] = "the policy is not its own critic"
    if args.prompt_format == "text" and trainer.inference_config.prompt_format == "chat":
        reasons["prompt_format"] = "the prompts are chat messages"
    if isinstance(trainer.reward_funcs[rewards.verifier], ProgramReward | MathReward | MixedReward):
        reasons["solved_threshold"] = "the verifier says what is solved"
    return reasons


def parse(
    method: str, flags: Sequence[str], demo: Path | None, arguments: type[TaskArguments], config: type[FeedbackConfig]
) -> Settings:
    """Flags override the file, which overrides the defaults: the command's, or the demo's if this is the demo."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--config")
    known, others = peek.parse_known_args(flags)
    name = None if demo else f"trl-feedback train {method}"
    parser = TrlParser([arguments, config, ModelArguments], prog=name)  # type: ignore[list-item]
    parser.set_defaults(**_COMMAND_DEFAULTS | _hardware_defaults())
    defaults = vars(parser.parse_args([]))
    from_file = read_config(Path(known.config), parser) if known.config else {}
    parser.set_defaults(**from_file)
    parsed = vars(parser.parse_known_args(others)[0])
    chosen = {name: value for name, value in parsed.items() if value != defaults[name]}
    if demo and "model_name_or_path" not in from_file:
        parser.set_defaults(**_from_demo(read_config(demo, parser), chosen) | from_file)
    script, args, model = parser.parse_args_into_dataclasses(others, look_for_args_file=False)
    for name, value in zip(_REQUIRED, (model.model_name_or_path, script.dataset_name), strict=True):
        if not value:
            raise ValueError(f"{name} is not set. Give it in the YAML file of --config, or as --{name}.")
    for options in (script, model):
        options._read = set()
    # A file that tunes vLLM and never mentions `use_vllm` has forgotten it.
    spared = {name for name in from_file if "use_vllm" in from_file or not name.startswith("vllm_")}
    return Settings(script, args, model, set(chosen), spared)


def _from_demo(demo: Options, chosen: Options) -> Options:
    """The demo's short replies and flipped verdicts suit only its own tasks and reward."""
    if any(chosen.get(name, demo.get(name)) != demo.get(name) for name in _NOT_THE_DEMO):
        return {name: demo[name] for name in (*_REQUIRED, "output_dir")}
    return demo | {"overwrite_output_dir": "output_dir" not in chosen}


def read_config(path: Path, parser: argparse.ArgumentParser, ignored: Collection[str] = ()) -> Options:
    """The options in a YAML file, each of which must be one of the parser's, or else among `ignored`."""
    if not path.is_file():
        raise FileNotFoundError(f"--config {path}: there is no such file.")
    try:
        settings, tree = yaml.safe_load(path.read_bytes()), yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        hint = " It has no-break spaces. Replace them with plain ones." if b"\xc2\xa0" in path.read_bytes() else ""
        raise ValueError(f"{path} is not valid YAML.{hint} {error}") from error
    if not isinstance(settings, dict):
        raise ValueError(f"{path} must hold settings, one `name: value` a line.")
    os.environ.update({name: str(value) for name, value in dict(settings.pop("env", None) or {}).items()})  # as in TRL
    actions = {action.dest: action for action in reversed(parser._actions)}
    typed = {key.value: node.value for key, node in tree.value if isinstance(node, yaml.ScalarNode)}
    keys = [key.value for key, _ in tree.value]
    read = {}
    for key, value in settings.items():
        name = str(key).strip().replace("-", "_").lower()
        if name not in actions and name in ignored:
            continue
        if name not in actions:
            raise ValueError(f"{path} sets {key!r}, which is not an option. See --help for the options.")
        if name in read or keys.count(key) > 1:
            raise ValueError(f"{path} sets {name} twice. Keep one.")
        if name == "reward_funcs" and isinstance(value, dict | list):  # one with options, as a flag would give it
            entries = [value] if isinstance(value, dict) else value
            value = [json.dumps(entry) if isinstance(entry, dict) else entry for entry in entries]
        read[name] = _value_for(actions[name], value, typed.get(key), path)
    return read


def _value_for(action: argparse.Action, value: object, typed: str | None, path: Path) -> object:
    """YAML reads `no` as false and `1.10` as 1.1, whatever the option. Where text is meant, it is what was typed."""
    if value is None or typed is None or action.dest in _TAKE_BOOLEANS:
        return value
    if action.choices:
        word = "no" if value is False and "no" in action.choices else typed.strip()
        if word not in action.choices:
            raise ValueError(f"{path}: {action.dest} must be one of {', '.join(action.choices)}, but got {typed!r}.")
        return word
    if action.type is str:
        return typed
    try:
        read = action.type(typed) if isinstance(value, str) and callable(action.type) else value
    except (ValueError, argparse.ArgumentTypeError):
        raise ValueError(f"{path}: {action.dest} cannot be {typed!r}.") from None
    return int(read) if action.type is int and isinstance(read, float) and read.is_integer() else read


def _hardware_defaults() -> Options:
    """TRL's defaults assume a GPU with bfloat16."""
    if torch.accelerator.is_available():
        return {"bf16": torch.cuda.is_available() and torch.cuda.is_bf16_supported()}
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        torch.set_num_threads(len(os.sched_getaffinity(0)))  # `accelerate launch` would leave it at one
    return {"bf16": False, "use_cpu": needs_use_cpu()}
