"""Lets ranks play different numbers of episodes and tool calls, although sampling may be a collective."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ....backends.tokens import Generated
from ....rollouts.tree import Group
from ...refusals import refuse
from ..patching import LocalAccelerator, swapped
from ..trainer import TrlTrainer
from .sampler import TrlSampler

T = TypeVar("T")
_Lists = tuple[list[list[int]], list[list[float]] | None, list[list[Sequence[int]]] | None]


def refuse_images() -> ValueError:
    return refuse("images from tools or environments", "attempts are trained as text only", "Return text")


class SharedTurns:
    """Before each call of the generator, the ranks say whether they have work. One that has none joins in idly."""

    def __init__(self, trainer: TrlTrainer, sampler: TrlSampler, group: Group) -> None:
        self._trainer, self._sampler, self._group = trainer, sampler, group
        self._usual = {"accelerator": trainer.accelerator, "_generate_single_turn": trainer._generate_single_turn}
        self._is_sampling = False

    def run(self, loop: Callable[[], T]) -> T:
        """Run one of TRL's loops to its end on every rank. A collective."""
        trainer, ranks = self._trainer, self._trainer.ranks
        try:
            with swapped(trainer, accelerator=LocalAccelerator(trainer.accelerator), _generate_single_turn=self._turn):
                result = loop()
        except Exception as error:
            if not self._is_sampling:  # the other ranks wait for word from this one
                ranks.gather(_raising(error))
            raise
        while any(ranks.concatenate([False])):
            self._sampler.generate([], 1)
        return result

    def _turn(self, prompt_ids: Sequence[Sequence[int]], images: object, *_: object, **__: object) -> _Lists:
        if isinstance(images, list) and any(images):
            raise refuse_images()
        groups = [replace(self._group, prompt_ids=np.asarray(ids, np.int32), size=1) for ids in prompt_ids]
        self._is_sampling = True
        self._trainer.ranks.concatenate([True])
        with swapped(self._trainer, **self._usual):
            generated = self._sampler.generate(groups, 1)
        self._is_sampling = False
        return _as_lists(generated)


def _raising(error: Exception) -> Callable[[], None]:
    def fail() -> None:
        raise error

    return fail


def _as_lists(generated: Sequence[Generated]) -> _Lists:
    logprobs = [list(one.logprobs) for one in generated if one.logprobs is not None]
    supports = [list(one.support) for one in generated if one.support is not None]
    return [list(one.ids) for one in generated], logprobs or None, supports or None
