"""Everything that decides an evaluation's results. A run is continued only under the same settings."""

import math
from dataclasses import dataclass

from ..backends.sampling import Sampling
from ..support.counts import require_count
from ..support.records import Options

BACKENDS = ("transformers", "vllm", "openai")


@dataclass(frozen=True)
class Settings:
    model: str
    weights: str | None
    backend: str
    rounds: list[int]
    num_samples: int
    temperature: float
    top_p: float
    max_completion_length: int
    feedback_template: str
    max_feedback_length: int
    seed: int
    timeout: float
    judge: str | None
    group_by: str | None
    chat_template_kwargs: Options
    model_kwargs: Options

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, but got {self.backend!r}.")
        counts = {"num_samples": self.num_samples, "max_completion_length": self.max_completion_length}
        for name, value in [*counts.items(), *(("rounds", value) for value in self.rounds or [0])]:
            require_count(name, value)
        if not (0 <= self.temperature < math.inf and 0 < self.top_p <= 1):
            raise ValueError(
                f"temperature must be at least 0 and top_p in (0, 1], but got {self.temperature} and {self.top_p}."
            )
        if self.num_samples > 1 and self.temperature == 0:
            raise ValueError(f"At temperature 0 all {self.num_samples} samples would be the same. Raise it.")
        if "{feedback}" not in self.feedback_template:
            raise ValueError("feedback_template must contain {feedback}.")

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_completion_length, self.temperature, self.top_p, self.chat_template_kwargs)
