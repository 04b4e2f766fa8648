"""The arms of a comparison: each one's method and settings, from a shared config and any file of its own."""

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from trl import TrlParser

from ...records import Options
from . import METHODS
from .settings import ModelArguments, read_config

# The comparison decides these, so that every run has the same length and a folder of its own, and none is published.
_DECIDED = (
    "max_steps",
    "num_train_epochs",
    "seed",
    "output_dir",
    "overwrite_output_dir",
    "resume_from_checkpoint",
    "push_to_hub",
)
_DEFAULTS: Options = {"logging_steps": 1, "save_steps": 20, "save_total_limit": 1}
_SAME_FOR_ALL = """model_name_or_path model_revision dataset_name dataset_config dataset_train_split max_context_length
    max_sampled_tokens tools environment_factory""".split()
_UNFAIR = {
    "load_best_model_at_end": "It would choose a checkpoint that has spent less, and perhaps by the test tasks",
    "warmup_steps": "Arms take unequal numbers of steps, so give the warm-up as a share, such as 0.05",
}


class Arm(NamedTuple):
    """One method with its settings. `shared` has the common config's options, also those that it does not take."""

    name: str
    method: str
    settings: Options
    shared: Options


def read_arms(names: Sequence[str], config: Path, overrides: Options) -> list[Arm]:
    """Each name is a method, or a YAML file with a `method` and the options in which it differs from `config`.

    An option in `config` goes to every arm whose method has it.
    """
    own = [_own_settings(name) for name in names]
    labels = [name for name, _, _ in own]
    if len(set(labels)) < len(labels) or "untrained" in labels:
        raise ValueError(f"Each arm needs a name of its own, other than 'untrained', but got {labels}.")
    methods = ("murphy", *(method for _, method, _ in own))  # evaluation retries with MURPHY's options in any case
    by_method = {method: read_config(config, _parser(method), _all_options()) for method in methods}
    shared = {name: value for settings in by_method.values() for name, value in settings.items()} | overrides
    arms = []
    for name, method, changes in own:
        if differing := [key for key in changes if key in (*_SAME_FOR_ALL, *_DECIDED)]:
            raise ValueError(f"{name} sets {differing[0]}, which is the same for every arm. Leave it to the command.")
        settings = _DEFAULTS | by_method[method] | overrides | changes
        arms.append(Arm(name, method, {key: value for key, value in settings.items() if key not in _DECIDED}, shared))
        _check(arms[-1])
    for key in ("model_name_or_path", "dataset_name", "max_sampled_tokens"):
        if not shared.get(key):
            raise ValueError(f"{key} is not set. Give it in {config}{', or as a flag' * ('tokens' in key)}.")
    return arms


def _check(arm: Arm) -> None:
    """Refuse now what would show only when the arm's turn comes."""
    for key, reason in _UNFAIR.items():
        if (arm.settings.get(key) or 0) >= 1:
            raise ValueError(f"{arm.name} cannot be compared with {key}={arm.settings[key]}. {reason}.")
    config = object.__new__(import_module(f"{__package__}.{arm.method}").Config)  # building it would start the ranks
    vars(config).update(vars(_parser(arm.method).parse_args([])) | arm.settings)
    try:
        config._choose_defaults(has_metric=True)
        config._validate()
    except ValueError as error:
        raise ValueError(f"{arm.name}: {error}") from error


def _own_settings(name: str) -> tuple[str, str, Options]:
    if (method := name.lower().replace("-", "_")) in METHODS:
        return method, method, {}
    if not Path(name).is_file():
        raise ValueError(f"{name} is neither a method ({', '.join(METHODS)}) nor a YAML file with a variant of one.")
    chooser, environment = TrlParser([]), dict(os.environ)
    chooser.add_argument("--method", choices=METHODS)
    if not (method := read_config(Path(name), chooser, _all_options()).get("method", "")):
        raise ValueError(f"{name} does not say which method it is a variant of. Add a line such as `method: murphy`.")
    if os.environ != environment:
        raise ValueError(f"{name} sets env, which is the same for every arm. Move it to --config.")
    return Path(name).stem, method, read_config(Path(name), _parser(method), {"method"})


def _all_options() -> set[str]:
    return {action.dest for method in METHODS for action in _parser(method)._actions}


@cache
def _parser(method: str) -> TrlParser:
    recipe = import_module(f"{__package__}.{method}")
    return TrlParser([recipe.Arguments, recipe.Config, ModelArguments])  # type: ignore[list-item]
