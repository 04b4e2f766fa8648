"""A policy and a grader that need no model. A reply counts up from its context's length, and multiples of 3 solve."""

import random
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import numpy as np

from trl_feedback.retry.contexts import Contexts
from trl_feedback.rollouts.tree import Grade, Group, Sample
from trl_feedback.text.prompts import Prompts
from trl_feedback.text.tools import CharacterTools


def render(prompt):
    return np.frombuffer(prompt.encode(), np.uint8).astype(np.int32)


def contexts(limit=1000):
    return Contexts(Prompts(render, CharacterTools(), limit), "{feedback}")


def planted(*prompts, size=3):
    return [Group({"prompt": prompt}, prompt, render(prompt), size=size, name=prompt) for prompt in prompts]


def sample_of(group, seat):
    reply = str(len(group.prompt) + seat)
    return Sample(render(reply), reply)


def grade_of(row):
    solved = int(row.sample.completion) % 3 == 0
    return Grade((float(solved),), solved, f"not {row.sample.completion}")


class Counting:
    def __init__(self):
        self.rounds = []

    def sample(self, groups):
        self.rounds.append(len(groups))
        return [sample_of(group, seat) for group in groups for seat in range(group.size)]

    def grade(self, rows):
        return list(map(grade_of, rows))


class Delayed:
    """A stream whose attempts end after `delay(place)` seconds, or when the test says so."""

    def __init__(self, delay=lambda place: 0.0, sample=None):
        self._delay, self._sample, self.requests = delay, sample or sample_of, {}

    def start(self, group, place):
        future = self.requests[place] = Future()
        if (seconds := self._delay(place)) is not None:
            threading.Timer(seconds, self.end, [future, group, place]).start()
        return future

    def end(self, future, group, place):
        with suppress(InvalidStateError):
            future.set_result(int(place.rpartition("/")[2]) if "/" in place else 0)

    def read(self, group, done):
        return self._sample(group, done.result())


def shuffled(seed):
    return lambda key: random.Random(f"{seed} {key}").random() * 0.02
