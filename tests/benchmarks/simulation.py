"""A batch on a simulated clock, counted in decoding steps, through the real loop."""

import asyncio
import math
import random
import selectors
from dataclasses import dataclass
from statistics import fmean
from types import SimpleNamespace

from trl_feedback.retry.contexts import Context
from trl_feedback.retry.failures import RetryFailures
from trl_feedback.rollouts.loop import growing
from trl_feedback.rollouts.scheduling import Run, current_run
from trl_feedback.rollouts.tree import NO_IDS, Grade, Group, Sample, attempts_of

STEPS_PER_SECOND = 200
TEST, TIMEOUT = 0.05 * STEPS_PER_SECOND, 6 * STEPS_PER_SECOND


class Clock(selectors.SelectSelector):
    """An event loop's selector that moves the time on instead of waiting."""

    time = 0.0

    def select(self, timeout=None):
        self.time += timeout
        return []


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

    def run(self, sequences, lockstep=False):
        """The steps that it takes with so many sequences decoded at once, and the trees."""
        decoding, grading, turn_ends = asyncio.Semaphore(sequences), asyncio.Semaphore(self.workers), asyncio.Event()
        unfinished = set()

        async def sample(group, index):
            place = group.place(index)
            unfinished.add(place)
            turn_ends.clear()
            async with decoding:
                await asyncio.sleep(self.fate(place)[0])
            unfinished.remove(place)
            if lockstep and unfinished:  # a batch gives all its samples at once
                await turn_ends.wait()
            turn_ends.set()
            return Sample(NO_IDS, place)

        async def grade(row):
            _, steps, solved = self.fate(row.sample.completion)
            async with grading:
                await asyncio.sleep(steps)
            return Grade((float(solved),), solved)

        async def main():
            current_run.set(Run(loop, lockstep=False))  # with one rank, there is nothing for a collective to share
            contexts = SimpleNamespace(after=lambda failure: Context(failure.text, NO_IDS, False))
            both = SimpleNamespace(sample=sample, grade=grade)
            await growing(trees, both, both, RetryFailures(contexts, 2), lockstep)

        clock, trees = Clock(), [Group({"prompt": name}, name, NO_IDS, size=8, name=name) for name in "ab"]
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = lambda: clock.time
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(main())
        return clock.time, trees

    def longest_chain(self, trees):
        return max(sum(sum(self.fate(link.text)[:2]) for link in last.lineage()) for last in attempts_of(trees))


def main():
    for timeouts in (0.0, 0.03):
        worlds = [World(seed, timeouts) for seed in range(200)]
        runs = [world.run(512) for world in worlds]
        few, enough = (fmean(world.run(sequences, lockstep=True)[0] for world in worlds) for sequences in (16, 512))
        streamed = fmean(steps for steps, _ in runs)
        chain = fmean(world.longest_chain(trees) for world, (_, trees) in zip(worlds, runs, strict=True))
        print(
            f"{timeouts:.0%} of programs time out. Lockstep with 16 sequences: {few:.0f} steps; with enough: "
            f"{enough:.0f}; streamed: {streamed:.0f}. That is {few / streamed:.2f}x and {enough / streamed:.2f}x, and "
            f"{streamed / chain - 1:.1%} over the longest chain."
        )


if __name__ == "__main__":
    main()
