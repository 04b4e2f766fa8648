"""Everything that decides an evaluation's results. A run is continued only under the same settings."""

import hashlib
import inspect
import json
import marshal
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..generation.inference_config import InferenceConfig
from ..generation.sampler import Sampling
from ..generation.tools import Toolbox
from ..options import require_count, without_credentials
from ..records import Options, Record
from ..results.summary import guidance
from ..rewards import MathReward, MixedReward
from ..rewards.calling import RewardFunction, knows_score, name_of
from ..rewards.grader import FunctionGrader
from ..rewards.leaks import DEFAULT_COLUMN
from ..rewards.program_reward import ProgramReward

_ALWAYS_STORED = ("max_completion_length", "feedback_template", "max_feedback_length", "chat_template_kwargs")
_STORED_IF_SET = """system_prompt feedback_placement thinking_tag feedback_tag max_context_length slot_prompt
    tools max_tool_calling_iterations""".split()


@dataclass(frozen=True)
class Settings:
    """The checked settings of one evaluation."""

    model: str
    weights: str | None
    backend: str
    rounds: list[int]
    num_samples: int
    seed: int
    timeout: float
    judge: str | None
    group_by: str | None
    model_kwargs: Options
    sampling: Sampling
    inference: InferenceConfig
    as_trained: list[str] | None  # the settings that come from the model's training, if it has any
    grader: FunctionGrader | None  # of the user's own rewards
    feedback_funcs: Sequence[RewardFunction]
    is_first_format: bool  # whether it continues a file of that format, which stored less
    resample: bool = False  # whether later rounds get a control, whatever guides them
    toolbox: Toolbox | None = None

    def __post_init__(self) -> None:
        require_count("num_samples", self.num_samples)
        for value in self.rounds or [0]:
            require_count("rounds", value)
        if self.num_samples > 1 and self.sampling.temperature == 0:
            raise ValueError(f"At temperature 0 all {self.num_samples} samples would be the same. Raise it.")

    @property
    def is_guided_by_scorer(self) -> bool:
        """Whether one of `feedback_funcs` knows the score. A `CodeReward` is given only the visible tests."""
        verifier = self.grader and self.grader.functions[self.grader.verifier]
        return any(
            isinstance(function, MathReward | MixedReward) or knows_score(function, verifier)
            for function in self.feedback_funcs
            if not isinstance(function, ProgramReward)
        )

    def guidance(self, kind: str) -> str | None:
        return guidance(kind, {"feedback_funcs": self.feedback_funcs, "guided_by_scorer": self.is_guided_by_scorer})

    def stored(self) -> Record:
        """The settings as the evaluation's file has them."""
        parts = ("sampling", "inference", "as_trained", "grader", "feedback_funcs", "is_first_format", "resample")
        stored = {name: value for name, value in vars(self).items() if name not in (*parts, "toolbox")}
        stored |= {"temperature": self.sampling.temperature, "top_p": self.sampling.top_p}
        stored |= _stored_inference(self.inference)
        if not self.is_first_format:
            stored["prompt_format"] = self.inference.prompt_format
        if self.resample:
            stored["resample"] = True
        if box := self.toolbox:
            stored |= {"tools": box.names, "tool_timeout": box.timeout}
            stored["tool_sources"] = [*map(self._identity, box.tools), *map(self._identity, box.classes)]
        if self.as_trained is not None:
            stored["as_trained"] = self.as_trained
        if grader := self.grader:
            stored["reward_funcs"] = list(map(self._identity, grader.functions))
            stored |= {"verifier": grader.names[grader.verifier], "solved_threshold": grader.solved_threshold}
        if self.feedback_funcs:
            stored["feedback_funcs"] = list(map(self._identity, self.feedback_funcs))
            stored["guided_by_scorer"] = self.is_guided_by_scorer
        return dict(json.loads(json.dumps(without_credentials(stored), default=str)))

    def _identity(self, function: Callable[..., object]) -> str:
        """A function's name with a digest of its source, so that verdicts from before an edit do not pass for new."""
        source = path.read_bytes() if (path := _file_of(function)) else None
        if source is None and inspect.isfunction(function) and not self.is_first_format:
            code = function.__code__  # of a script or a notebook, the rest of which may change
            constants = tuple(value for value in code.co_consts if not inspect.iscode(value))
            source = marshal.dumps((code.co_code, code.co_names, constants), 0)
        source = source or getattr(function, "_options", "").encode()
        return name_of(function) + (f" ({hashlib.sha256(source).hexdigest()[:8]})" if source else "")


def _stored_inference(inference: InferenceConfig) -> Record:
    values, defaults = asdict(inference), asdict(InferenceConfig())
    changed = [name for name in _STORED_IF_SET if values[name] != defaults[name]]
    if inference.answer_column not in (None, DEFAULT_COLUMN):
        changed.append("answer_column")
    return {name: values[name] for name in (*_ALWAYS_STORED, *changed)}


def kept_from(trained: InferenceConfig, used: InferenceConfig) -> list[str]:
    """The names of the settings that are as the model was trained, and are not the defaults."""
    theirs, defaults = _stored_inference(trained), _stored_inference(InferenceConfig())
    kept = [name for name, value in _stored_inference(used).items() if theirs.get(name) == value != defaults.get(name)]
    return [name for name in kept if name != "tools"]


def is_identified(reward: RewardFunction | str) -> bool:
    """Whether a change to a reward shows in the stored settings. An object's options and a closure's do not."""
    if isinstance(reward, str):
        return not reward.lstrip().startswith("{")
    return inspect.isfunction(reward) and not reward.__closure__ and _file_of(reward) is not None


def _file_of(function: Callable[..., object]) -> Path | None:
    defined = (
        function
        if inspect.isroutine(function) or inspect.isclass(function)
        else getattr(function, "func", type(function))
    )
    module = inspect.getmodule(defined)
    path = getattr(module, "__file__", None)
    if module is None or not path or module.__name__ == "__main__" or module.__name__.startswith("trl_feedback."):
        return None
    return Path(path)
