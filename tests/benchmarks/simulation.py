"""A batch on a simulated clock, counted in decoding steps, through the real drivers."""

import heapq
import math
import random
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from types import SimpleNamespace

from trl_feedback.retry.contexts import Context
from trl_feedback.retry.events import Events, Work
from trl_feedback.retry.failures import RetryFailures
from trl_feedback.retry.loop import grow
from trl_feedback.retry.streaming import stream
from trl_feedback.rollouts.tree import NO_IDS, Grade, Group, Sample, attempts_of

STEPS_PER_SECOND = 200
TEST, TIMEOUT = 0.05 * STEPS_PER_SECOND, 6 * STEPS_PER_SECOND


class Clock(Events):
    """Work is done at once, and its result is held back for as long as it would have taken."""

    def __init__(self):
        super().__init__()
        self.time, self.cost, self._due, self._order = 0.0, 0.0, [], count()

    def now(self):
        return self.time

    def later(self, delay, result):
        future = Future()
        heapq.heappush(self._due, (self.time + delay, next(self._order), future, result))
        return future

    def _in_thread(self, function):
        result = function()
        return self.later(self.cost, result)

    def _wait(self):
        self.time, _, future, result = heapq.heappop(self._due)
        future.set_result(result)


@dataclass
class World:
    """Two tasks of 8 attempts, of which 60% fail and get 8 retries. Each attempt's fate follows from its place."""

    seed: int
    timeouts: float
    workers: int = 16

    def fate(self, place):
        """Tokens, steps of grading, and success."""
        draw = random.Random(f"{self.seed} {place}")
        tokens, hangs = min(round(draw.lognormvariate(math.log(300), 0.6)), 1024), draw.random() < self.timeouts
        return tokens, TIMEOUT if hangs else TEST, draw.random() >= 0.6 and not hangs

    def parts(self):
        contexts = SimpleNamespace(after=lambda failure: Context(failure.text, NO_IDS, False))
        return [Group({"prompt": name}, name, NO_IDS, size=8, name=name) for name in "ab"], RetryFailures(contexts, 2)

    def grade(self, row):
        solved = self.fate(row.sample.completion)[2]
        return Grade((float(solved),), solved)

    def lockstep(self, seats):
        steps = []

        def sample(groups):
            places = [f"{group.prompt}/{seat}" for group in groups for seat in range(group.size)]
            steps.append(makespan([self.fate(place)[0] for place in places], seats))
            return [Sample(NO_IDS, place) for place in places]

        def grade(rows):
            steps.append(makespan([self.fate(row.sample.completion)[1] for row in rows], self.workers))
            return list(map(self.grade, rows))

        (trees, expander), both = self.parts(), SimpleNamespace(sample=sample, grade=grade)
        grow(trees, both, both, expander)
        return sum(steps)

    def streamed(self):
        clock, (trees, expander) = Clock(), self.parts()

        def grade(rows):
            clock.cost = self.fate(rows[0].sample.completion)[1]
            return list(map(self.grade, rows))

        policy = SimpleNamespace(
            start=lambda group, place: clock.later(self.fate(place)[0], place),
            read=lambda group, done: Sample(NO_IDS, done.result()),
        )
        grader = SimpleNamespace(stages=lambda: [Work(grade, self.workers)], combine=lambda results: results[0])
        return stream(trees, policy, grader, expander, clock), trees

    def longest_chain(self, trees):
        return max(sum(sum(self.fate(link.text)[:2]) for link in last.lineage()) for last in attempts_of(trees))


def makespan(durations, seats):
    ends = [0.0] * min(seats, len(durations))
    for duration in durations:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def main():
    for timeouts in (0.0, 0.03):
        worlds = [World(seed, timeouts) for seed in range(200)]
        runs = [world.streamed() for world in worlds]
        few, enough = (fmean(world.lockstep(seats) for world in worlds) for seats in (16, 512))
        streamed = fmean(seconds.total for seconds, _ in runs)
        chain = fmean(world.longest_chain(trees) for world, (_, trees) in zip(worlds, runs, strict=True))
        print(
            f"{timeouts:.0%} of programs time out. Lockstep with 16 seats: {few:.0f} steps; with enough: {enough:.0f}; "
            f"streamed: {streamed:.0f}. That is {few / streamed:.2f}x and {enough / streamed:.2f}x, and "
            f"{streamed / chain - 1:.1%} over the longest chain."
        )


if __name__ == "__main__":
    main()
