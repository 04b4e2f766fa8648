"""How a model was prompted in training. It is saved beside the weights, so that it is prompted that way later."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self
from weakref import WeakKeyDictionary

from ..options import require_count
from ..records import Options, read_versioned
from ..retry.contexts import FEEDBACK_TEMPLATE

if TYPE_CHECKING:
    from torch.nn import Module

FILE = "trl_feedback_config.json"
_FORMAT, _VERSION = "trl_feedback.config", 1
_IN_MEMORY: "WeakKeyDictionary[Module, InferenceConfig]" = WeakKeyDictionary()


@dataclass(frozen=True)
class InferenceConfig:
    """How a model is prompted and given feedback. The defaults are for one that this package did not train."""

    system_prompt: str | None = None
    chat_template_kwargs: Options = field(default_factory=dict)
    max_completion_length: int | None = None  # with `None`, the room that the model has
    max_turns: int = 3
    max_feedback_length: int = 1024
    feedback_template: str = FEEDBACK_TEMPLATE
    feedback_placement: str = "turn"  # a new turn of the chat; or MulFeRL's "slot" or "prompt"
    thinking_tag: str = "thinking"
    feedback_tag: str = "feedback"
    verifier: str | None = None  # the name of the reward function to which `solved_threshold` belongs
    solved_threshold: float = 1.0
    solved_by_score: bool = False  # whether that threshold overrules what a `Verdict` says
    max_context_length: int | None = None
    prompt_format: str | None = None  # whether a plain-text prompt was put as a "chat", or as bare "text"
    slot_prompt: str = "none"  # with "base", `SlotTemplate.for_base_model` wrapped each prompt
    tools: list[str] = field(default_factory=list)  # the names of its tools and environments
    answer_column: str | None = None
    max_tool_calling_iterations: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_completion_length", "max_context_length"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.prompt_format not in (None, "chat", "text"):
            raise ValueError(f'prompt_format must be "chat" or "text", but got {self.prompt_format!r}.')
        require_count("max_turns", self.max_turns)
        require_count("max_feedback_length", self.max_feedback_length, 0)
        if "{feedback}" not in self.feedback_template:
            raise ValueError("feedback_template must contain {feedback}.")

    @classmethod
    def among(cls, options: Options) -> Self:
        """Build one from those of `options` that are fields, and are set."""
        return cls(**{one.name: options[one.name] for one in fields(cls) if options.get(one.name) is not None})

    def changed(self, **given: object) -> Self:
        """A copy with each given option that is not `None`. A feedback template needs a turn of its own."""
        options: Options = {name: value for name, value in given.items() if value is not None}
        if "feedback_template" in options:
            options["feedback_placement"] = "turn"
        return replace(self, **options)

    def save(self, folder: Path) -> None:
        content = {"format": _FORMAT, "version": _VERSION, **asdict(self)}
        (folder / FILE).write_text(json.dumps(content, indent=2, default=str) + "\n")

    def attach(self, model: "Module") -> None:
        """Remember this for a loaded model, which may never be saved."""
        _IN_MEMORY[model] = self


def inference_config_of(model: "str | Module", loading: Options) -> InferenceConfig | None:
    """The config of a folder, a Hub id or a loaded model. It is `None` if this package did not train it."""
    if not isinstance(model, str):
        source = str(getattr(model, "name_or_path", ""))
        return _IN_MEMORY.get(model) or (inference_config_of(source, loading) if source else None)
    if path := find_file(model, FILE, loading):
        return read_versioned(path, _VERSION, InferenceConfig.among)
    options = pickled_options(path) if (path := find_file(model, "training_args.bin", loading)) else None
    return None if options is None else InferenceConfig.among(options)


def find_file(model: str, name: str, loading: Options) -> Path | None:
    """One of a saved or published model's files, if it has it."""
    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).is_file() else None
    from transformers.utils import cached_file

    access = {key: loading[key] for key in ("revision", "token") if key in loading}
    try:
        path = cached_file(model, name, _raise_exceptions_for_missing_entries=False, **access)
    except (OSError, ValueError):  # loading the model will say what is wrong with its name
        return None
    return Path(path) if path else None


class _Inert:
    """Stands in for every class and function in a pickle, so that reading one runs none of them."""

    def __init__(self, *arguments: object) -> None:
        pass


def pickled_options(path: Path) -> Options | None:
    """The options in a `training_args.bin`, if this package wrote it."""
    if b"trl_feedback." not in path.read_bytes():  # another trainer wrote it
        return None
    import torch

    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if not any(name.startswith("trl_feedback.") for name in names):
            return None
        with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in names]):
            return vars(torch.load(path, weights_only=True))
    except Exception as error:
        raise FileNotFoundError(
            f"{path} cannot be read, so without a {FILE} how the model was trained is unknown: {error!r:.200}. "
            "Name another checkpoint of its run in settings_from or, to use the defaults, delete that file."
        ) from error
