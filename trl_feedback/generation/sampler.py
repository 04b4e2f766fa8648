"""What the samplers share: their settings outside training, their base class, and the reading of token ids."""

import itertools
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from ..records import Options
from ..rollouts.tree import Group, Sample
from ..text.prompts import Prompts
from ..text.replies import ReplyReader

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

LONGEST_REPLY = 32_768  # unless more is asked for, since a model that repeats itself would fill any context
_LEAST_ROOM = 1024  # that a prompt must leave for a reply whose length is not set


@dataclass(frozen=True)
class Sampling:
    """The settings of every reply. With no `max_completion_length`, a reply has the room that its prompt leaves."""

    max_completion_length: int | None
    temperature: float = 0.0
    top_p: float = 1.0
    chat_template_kwargs: Options = field(default_factory=dict)
    is_temperature_set: bool = False  # by the user, so that an endpoint that takes none is an error

    def __post_init__(self) -> None:
        if not (0 <= self.temperature < math.inf and 0 < self.top_p <= 1):
            raise ValueError(
                f"temperature must be at least 0 and top_p in (0, 1], but got {self.temperature} and {self.top_p}."
            )
        if self.temperature == 0 and self.top_p < 1:
            raise ValueError(f"top_p={self.top_p} has no effect at temperature 0. Set a temperature too.")

    def room_in(self, window: int) -> int:
        """What a model's context leaves for the prompt."""
        reply = self.max_completion_length or min(_LEAST_ROOM, window // 2)
        if window <= reply:
            raise ValueError(
                f"max_completion_length={reply} leaves no room for a prompt in the model's context of {window} tokens. "
                "Lower it."
            )
        return window - reply

    def reply_length(self, room: int) -> int:
        """The most tokens in a reply, after a prompt that leaves `room`."""
        return self.max_completion_length or min(room, LONGEST_REPLY)


def seed_of(group: Group) -> int:
    """The seed of a chain's attempt, which is the same however the chains fall into batches."""
    return zlib.crc32(f"{group.name} {group.turn - 1}".encode()) >> 1


@dataclass(frozen=True)
class InferenceSampler(ABC):
    """A `Sampler` on a model that no trainer holds. `dataclasses.replace` gives it other settings."""

    sampling: Sampling
    prompts: Prompts
    tokenizer: "PreTrainedTokenizerBase | None"  # if it can be given the start of a reply
    lockstep: ClassVar[bool] = False  # whether it decodes in whole batches

    @abstractmethod
    async def sample(self, group: Group, index: int) -> Sample: ...

    def running(self) -> AbstractContextManager[None]:
        """The block inside which it takes requests."""
        return nullcontext()

    @property
    def left_out(self) -> Set[str]:
        """The parameters that an endpoint has refused so far."""
        return frozenset()


class Generated(NamedTuple):
    """One sequence, as a backend gives it."""

    ids: Sequence[int]
    truncated: bool
    logprobs: Sequence[float] | None = None
    support: Sequence[Sequence[int]] | None = None  # the tokens that top-k and top-p left at each position

    def as_sample(self, group: Group, reader: ReplyReader) -> Sample:
        ids, truncated, logprobs, support = self
        is_chat = not isinstance(group.prompt, str)
        reply = reader.read(group.prompt_ids, ids, is_chat, truncated, group.prefill)
        sample = Sample(np.fromiter(ids, np.int32, len(ids)), reply.completion, truncated, unfinished=reply.unfinished)
        if logprobs is not None:
            sample.logprobs = np.fromiter(logprobs, np.float32, len(logprobs))
        if support is not None:
            sample.support = np.fromiter(itertools.chain(*support), np.int32), np.fromiter(map(len, support), np.int32)
        return sample
