"""The policy of any backend that works on token ids."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..rollouts.tree import Group, Sample, seats_of
from ..support.peers import ALONE, Peers
from ..text.replies import ReplyReader


class Generated(NamedTuple):
    ids: Sequence[int]
    truncated: bool
    logprobs: Sequence[float] | None = None
    support: Sequence[Sequence[int]] | None = None  # the tokens that top-k and top-p left at each position


class Generator(Protocol):
    def generate(self, seats: Sequence[Group], repeats: int) -> Sequence[Generated]:
        """One completion for each seat. Over all processes, the seats come in runs of `repeats` equal ones."""


@dataclass(frozen=True)
class TokenPolicy:
    """Deals a round's seats to the processes, and gives every sample to all of them."""

    generator: Generator
    reader: ReplyReader
    peers: Peers = ALONE

    def sample(self, groups: Sequence[Group]) -> list[Sample]:
        mine = self.peers.share(seats_of(groups))
        generated = self.generator.generate(mine, math.gcd(*(group.size for group in groups)))
        if len(generated) != len(mine):
            raise RuntimeError(f"The generator returned {len(generated)} completions for {len(mine)} contexts.")
        return self.peers.join(lambda: list(map(self.read, mine, generated)))

    def read(self, group: Group, generated: Generated) -> Sample:
        ids, truncated, logprobs, support = generated
        is_chat = not isinstance(group.prompt, str)
        reply = self.reader.read(group.prompt_ids.tolist(), ids, is_chat, truncated, group.prefill)
        sample = Sample(np.asarray(ids, np.int32), reply.completion, truncated, unfinished=reply.unfinished)
        if logprobs is not None:
            sample.logprobs = np.asarray(logprobs, np.float32)
        if support is not None:
            sample.support = np.fromiter(itertools.chain(*support), np.int32), np.fromiter(map(len, support), np.int32)
        return sample


def up_to_stop(ids: Sequence[int], stops: Sequence[int]) -> Generated:
    """Without the token that ended it, and what pads it."""
    for index, token in enumerate(ids):
        if token in stops:
            return Generated(ids[:index], truncated=False)
    return Generated(ids, truncated=True)
