"""How to sample outside training. Every backend follows the same settings."""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from ..retry.loop import Policy
from ..rollouts.tree import Group, Task
from ..support.records import Options
from ..text.prompts import Prompts


@dataclass(frozen=True)
class Sampling:
    max_completion_length: int
    temperature: float = 0.0
    top_p: float = 1.0
    chat_template_kwargs: Options = field(default_factory=dict)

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

    def plant(self, task: Task, name: str) -> Group | None:
        """The first-turn group of one attempt at a task. `None` if its prompt does not fit."""
        prompt = task["prompt"]
        if self.needs_chat and isinstance(prompt, str):
            prompt = [{"role": "user", "content": prompt}]
        ids = self.prompts.render(prompt)
        return Group(task, prompt, ids, name=name) if len(ids) <= self.prompts.limit else None
