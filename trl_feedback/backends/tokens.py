"""Turns the token ids that a backend generated into a sample."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..rollouts.tree import Group, Sample
from ..text.replies import ReplyReader


class Generated(NamedTuple):
    """One sequence, as a backend gives it."""

    ids: Sequence[int]
    truncated: bool
    logprobs: Sequence[float] | None = None
    support: Sequence[Sequence[int]] | None = None  # the tokens that top-k and top-p left at each position

    def as_sample(self, group: Group, reader: ReplyReader) -> Sample:
        ids, truncated, logprobs, support = self
        is_chat = not isinstance(group.prompt, str)
        reply = reader.read(group.prompt_ids.tolist(), ids, is_chat, truncated, group.prefill)
        sample = Sample(np.asarray(ids, np.int32), reply.completion, truncated, unfinished=reply.unfinished)
        if logprobs is not None:
            sample.logprobs = np.asarray(logprobs, np.float32)
        if support is not None:
            sample.support = np.fromiter(itertools.chain(*support), np.int32), np.fromiter(map(len, support), np.int32)
        return sample
