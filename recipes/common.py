"""What the recipes share: reading their settings, showing progress, and saving the model."""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import yaml
from datasets import Dataset
from tqdm.auto import tqdm
from transformers import AutoTokenizer, PrinterCallback, ProgressCallback, TrainerCallback
from trl import ModelConfig, TrlParser, get_peft_config, get_quantization_config

from trl_feedback import load_tasks

CONFIGS = Path(__file__).parent / "configs"


@dataclass
class TaskArguments:
    dataset_name: str = field(default="tiny-python", metadata={"help": "A short name, a Hub id or a local file."})
    dataset_config: str | None = field(default=None, metadata={"help": "The Hub dataset's configuration."})
    dataset_train_split: str = field(default="train", metadata={"help": "The split to train on."})
    dataset_test_split: str = field(default="test", metadata={"help": "The split for --eval_strategy."})
    max_tasks: int | None = field(default=None, metadata={"help": "Use only the first tasks of each split."})
    allow_unisolated: bool = field(
        default=False, metadata={"help": "Run model-written code on a host that cannot isolate it."}
    )


def parse(demo: str, *dataclasses: type) -> tuple[Any, ...]:
    """Read `--config` and flags. Unless the config names a model, they are changes to the demo's settings."""
    peek = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    peek.add_argument("--config")
    config = peek.parse_known_args()[0].config
    if config and not Path(config).is_file():
        sys.exit(f"error: --config {config}: there is no such file.")
    settings = _read(Path(config)) if config else {}
    defaults = {} if "model_name_or_path" in settings else _read(CONFIGS / demo)
    parser = TrlParser([*dataclasses, ModelConfig])  # type: ignore[list-item]
    if unknown := parser.set_defaults_with_config(**defaults | _hardware_defaults()):
        raise ValueError(f"{CONFIGS / demo} has unknown settings: {unknown}")
    try:
        return tuple(parser.parse_args_and_config())
    except ValueError as error:
        sys.exit(f"error: {error}")


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_text())
    except yaml.YAMLError as error:
        sys.exit(f"error: {path} is not valid YAML: {error}")
    if not isinstance(settings, dict):
        sys.exit(f"error: {path} must hold settings, one `name: value` a line.")
    return settings


def _hardware_defaults() -> dict[str, Any]:
    """TRL's defaults assume a GPU with bfloat16."""
    if torch.accelerator.is_available():
        return {"bf16": torch.cuda.is_available() and torch.cuda.is_bf16_supported()}
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        torch.set_num_threads(len(os.sched_getaffinity(0)))  # `accelerate launch` would leave it at one
    return {"bf16": False, "use_cpu": os.environ.get("ACCELERATE_USE_DEEPSPEED") != "true"}


def trainer_arguments(
    tasks: TaskArguments, args: Any, model: ModelConfig, render: Callable[[Any], Any] | None = None
) -> dict[str, Any]:
    """Everything that a trainer takes, except its rewards. `render` rewrites each prompt."""

    def load(split: str) -> Dataset:
        try:
            dataset = load_tasks(tasks.dataset_name, split, config=tasks.dataset_config, limit=tasks.max_tasks)
        except (ValueError, OSError) as error:
            sys.exit(f"error: {error}")
        if render:
            dataset = dataset.remove_columns("prompt").add_column("prompt", [render(p) for p in dataset["prompt"]])
        return _that_fit(dataset, args, model) if args.max_context_length else dataset

    loading = {"revision": model.model_revision, "attn_implementation": model.attn_implementation, "dtype": model.dtype}
    args.model_init_kwargs = loading | (args.model_init_kwargs or {})
    return {
        "model": model.model_name_or_path,
        "args": args,
        "train_dataset": load(tasks.dataset_train_split),
        "eval_dataset": load(tasks.dataset_test_split) if args.eval_strategy != "no" else None,
        "quantization_config": get_quantization_config(model),
        "peft_config": get_peft_config(model),
    }


def _that_fit(dataset: Dataset, args: Any, model: ModelConfig) -> Dataset:
    """The trainers refuse a task that is longer than `max_context_length`, and public sets have a few."""
    tokenizer = AutoTokenizer.from_pretrained(model.model_name_or_path, revision=model.model_revision)

    def length(prompt: Any) -> int:
        if isinstance(prompt, str):
            return len(tokenizer(prompt)["input_ids"])
        options = {"add_generation_prompt": True, "return_dict": False, **(args.chat_template_kwargs or {})}
        return len(tokenizer.apply_chat_template(prompt, **options))

    rows = [row for row, prompt in enumerate(dataset["prompt"]) if length(prompt) <= args.max_context_length]
    if len(rows) < len(dataset) and args.process_index == 0:
        print(f"Leaving out {len(dataset) - len(rows)} of {len(dataset)} tasks, which exceed max_context_length.")
    return dataset.select(rows)


class Progress(TrainerCallback):
    """A progress bar, with one short line for each logged step in place of all the metrics."""

    def __init__(self, shown: tuple[str, ...]) -> None:
        self._shown = shown

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        hidden = args.disable_tqdm or not state.is_world_process_zero
        self._bar = tqdm(total=state.max_steps, initial=state.global_step, unit="step", disable=hidden or None)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        names = [name for name in logs if name.removeprefix("eval_").startswith(self._shown) and logs[name] is not None]
        if names and state.is_world_process_zero:
            tqdm.write(f"step {state.global_step}/{state.max_steps}  " + "  ".join(f"{n} {logs[n]:.2f}" for n in names))
            sys.stdout.flush()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar.close()


def train_and_save(trainer: Any, *shown: str) -> None:
    """`shown` are the starts of the names of the metrics to print."""
    args = trainer.args
    trainer.remove_callback(ProgressCallback)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Progress((*shown, "step_time")))
    trainer.train()
    trainer.save_model()  # which also uploads, with --push_to_hub
    trainer.save_state()
    trainer.create_model_card(model_name=Path(args.output_dir).name)
    trainer.accelerator.print(f"\nThe model is saved in {args.output_dir}")


def average(trainer: Any, metric: str) -> str:
    """A metric's mean over the logged steps, as a percentage."""
    values = [entry[metric] for entry in trainer.state.log_history if entry.get(metric) is not None]
    return f"{sum(values) / len(values):.0%}" if values else "none"


def show(title: str, text: str) -> None:
    """Print a model's text, without the control characters that a terminal would obey."""
    printable = "".join(character for character in text.strip() if character.isprintable() or character in "\n\t")
    print(f"{title}:", *(f"    {line}" for line in printable.split("\n")), sep="\n")
