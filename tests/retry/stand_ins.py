"""Samplers and a grader that need no model. A reply counts up from its context's length, and multiples of 3 solve."""

import random
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import numpy as np

from trl_feedback.retry.contexts import Contexts
from trl_feedback.rollouts.batching import Batcher
from trl_feedback.rollouts.scheduling import result_of
from trl_feedback.rollouts.tree import Grade, Group, Sample
from trl_feedback.text.prompts import Prompts
from trl_feedback.text.trimming import CharacterTools


def render(prompt):
    return np.frombuffer(prompt.encode(), np.uint8).astype(np.int32)


def contexts(limit=1000):
    return Contexts(Prompts(render, CharacterTools(), limit), "{feedback}")


def planted(*prompts, size=3):
    return [Group({"prompt": prompt}, prompt, render(prompt), size=size, name=prompt) for prompt in prompts]


def sample_of(group, index):
    reply = str(len(group.prompt) + index)
    return Sample(render(reply), reply)


def grade_of(row):
    solved = int(row.sample.completion) % 3 == 0
    return Grade((float(solved),), solved, f"not {row.sample.completion}")


class Counting:
    """A sampler for lockstep, and a grader. `turns` has the number of groups in each of its batches."""

    def __init__(self):
        self.turns, self._batcher = [], Batcher(self._sample_turn)

    def _sample_turn(self, requests):
        self.turns.append(len({group for group, _ in requests}))
        return [sample_of(*request) for request in requests]

    async def sample(self, group, index):
        return await self._batcher.one((group, index))

    async def grade(self, row):
        return grade_of(row)


class Delayed:
    """A sampler whose attempts end after `delay(place)` seconds or, if that is `None`, when the test says so."""

    def __init__(self, delay=lambda place: 0.0, sample=None):
        self._delay, self._sample, self.requests = delay, sample or sample_of, {}

    def start(self, place):
        future = self.requests[place] = Future()
        if (seconds := self._delay(place)) is not None:
            threading.Timer(seconds, self.end, [future]).start()
        return future

    def end(self, future):
        with suppress(InvalidStateError):
            future.set_result(None)

    async def sample(self, group, index):
        await result_of(self.start(group.place(index)))
        return self._sample(group, index)


def shuffled(seed):
    return lambda key: random.Random(f"{seed} {key}").random() * 0.02
