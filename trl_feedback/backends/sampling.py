"""How to sample outside training. Every backend follows the same settings."""

import math
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ..retry.loop import Policy
from ..retry.streaming import Stream
from ..rollouts.tree import Group, Task
from ..support.records import Options
from ..text.prompts import Prompts

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


@dataclass(frozen=True)
class Sampling:
    max_completion_length: int
    temperature: float = 0.0
    top_p: float = 1.0
    chat_template_kwargs: Options = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (0 <= self.temperature < math.inf and 0 < self.top_p <= 1):
            raise ValueError(
                f"temperature must be at least 0 and top_p in (0, 1], but got {self.temperature} and {self.top_p}."
            )

    def room_in(self, window: int) -> int:
        """What a model's context leaves for the prompt."""
        if window <= self.max_completion_length:
            raise ValueError(
                f"max_completion_length={self.max_completion_length} leaves no room for a prompt in the model's "
                f"context of {window} tokens. Lower it."
            )
        return window - self.max_completion_length


def seed_of(group: Group) -> int:
    """The same however the groups fall into batches."""
    return zlib.crc32(f"{group.name} {group.turn - 1}".encode()) >> 1


class Backend(NamedTuple):
    policy: Policy
    prompts: Prompts
    needs_chat: bool = False
    tokenizer: "PreTrainedTokenizerBase | None" = None
    stream: Callable[[], AbstractContextManager[Stream]] | None = None  # if it takes requests while it works

    def plant(self, task: Task, name: str, system_prompt: str | None = None) -> Group | None:
        """The first-turn group of one attempt at a task. `None` if its prompt does not fit."""
        prompt = self.prompts.with_system(task["prompt"], system_prompt)
        task = task | {"prompt": prompt}
        if self.needs_chat and isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        ids = self.prompts.render(prompt)
        return Group(task, prompt, ids, name=name) if len(ids) <= self.prompts.limit else None
