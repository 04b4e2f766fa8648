"""Everything that decides an evaluation's results. A run is continued only under the same settings."""

import hashlib
import inspect
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ..backends.habits import Habits
from ..backends.sampling import Sampling
from ..retry.grading import FunctionGrader
from ..rewards.calling import RewardFunction
from ..support.counts import require_count
from ..support.credentials import without_credentials
from ..support.records import Options, Record

_ALWAYS_STORED = ("max_completion_length", "feedback_template", "max_feedback_length", "chat_template_kwargs")
_STORED_IF_SET = ("system_prompt", "feedback_placement", "thinking_tag", "feedback_tag")


@dataclass(frozen=True)
class Settings:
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
    habits: Habits
    as_trained: list[str] | None  # the habits that come from the model's training, if it has any
    grader: FunctionGrader | None  # of the user's own rewards

    def __post_init__(self) -> None:
        require_count("num_samples", self.num_samples)
        for value in self.rounds or [0]:
            require_count("rounds", value)
        if self.num_samples > 1 and self.sampling.temperature == 0:
            raise ValueError(f"At temperature 0 all {self.num_samples} samples would be the same. Raise it.")

    def stored(self) -> Record:
        """As the evaluation's file has them."""
        parts = ("sampling", "habits", "as_trained", "grader")
        stored = {name: value for name, value in vars(self).items() if name not in parts}
        stored |= {"temperature": self.sampling.temperature, "top_p": self.sampling.top_p}
        stored |= _stored_habits(self.habits)
        if self.as_trained is not None:
            stored["as_trained"] = self.as_trained
        if grader := self.grader:
            stored["reward_funcs"] = list(map(_identity, grader.functions, grader.names))
            stored |= {"verifier": grader.names[grader.verifier], "solved_threshold": grader.solved_threshold}
        return dict(json.loads(json.dumps(without_credentials(stored), default=str)))


def _stored_habits(habits: Habits) -> Record:
    values, defaults = asdict(habits), asdict(Habits())
    changed = [name for name in _STORED_IF_SET if values[name] != defaults[name]]
    return {name: values[name] for name in (*_ALWAYS_STORED, *changed)}


def kept_from(trained: Habits, used: Habits) -> list[str]:
    """The names of the settings that are as the model was trained, and are not the defaults."""
    theirs, defaults = _stored_habits(trained), _stored_habits(Habits())
    return [name for name, value in _stored_habits(used).items() if theirs.get(name) == value != defaults.get(name)]


def _identity(function: RewardFunction, name: str) -> str:
    """With a digest of the file that defines it, so that verdicts from before an edit are not taken for new ones."""
    defined = function if inspect.isroutine(function) else getattr(function, "func", type(function))
    module = inspect.getmodule(defined)
    path = getattr(module, "__file__", None)
    if module is None or not path or module.__name__ == "__main__" or module.__name__.startswith("trl_feedback."):
        return name
    return f"{name} ({hashlib.sha256(Path(path).read_bytes()).hexdigest()[:8]})"
