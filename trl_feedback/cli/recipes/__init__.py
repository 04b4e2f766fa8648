"""A whole training run from a YAML file and flags. `trl-feedback train` and the scripts in `recipes/` call this."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .running import Run

METHODS = ("murphy", "mulferl", "varl", "noise_corrected", "self_distillation", "grpo")


def prepare(method: str, flags: Sequence[str], demo: Path | None = None) -> "Run":
    """Read the settings, and build the trainer. With the tasks and reward of `demo`, they are changes to it."""
    from ...trainer import resuming
    from .settings import parse

    recipe = import_module(f"{__name__}.{method}")
    settings = parse(method, flags, demo, recipe.Arguments, recipe.Config)
    resuming.check_folder(settings.args, resuming.find_checkpoint(settings.args))  # before a model is loaded
    run: Run = recipe.build(settings.script, settings.args, settings.model)
    settings.refuse_unused(run.trainer)
    run.trainer.sources["dataset"] = settings.script.dataset_name
    return run


def main(method: str, demo: Path) -> None:
    """As a script: a mistake in the settings ends it with one line."""
    try:
        run = prepare(method, sys.argv[1:], demo)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    run.train()
