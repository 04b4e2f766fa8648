"""Gives a trainer a sampler that streams without vLLM. What it samples follows from the context and the index."""

import random
from contextlib import nullcontext

from tests import kit
from tests.retry.stand_ins import Delayed, shuffled
from trl_feedback.generation.sampler import Generated
from trl_feedback.rollouts.scheduling import result_of
from trl_feedback.trl_compat.vllm import StreamingSampler


def draw(group, index):
    rng = random.Random(f"{group.prompt_ids.tolist()} {index}")
    return Generated([*rng.choices(range(40, 120), k=rng.randint(1, 6)), kit.EOS], False)


class Scripted(StreamingSampler):
    def __init__(self, trainer, delay):
        super().__init__(trainer)
        self._delayed = Delayed(delay)
        self.requests = self._delayed.requests

    def streaming(self):
        return nullcontext()

    async def _request(self, group, index):
        await result_of(self.busy.until_done(self._delayed.start(group.place(index))))
        return draw(group, index)

    def _sample_turn(self, sequences):
        groups = dict.fromkeys(sequences)
        return [draw(group, index).as_sample(group, self.reader) for group in groups for index in range(group.size)]


def streaming(trainer, delay=None):
    """With `trainer.args.lockstep`, it gives the same samples turn by turn."""
    trainer._rollouts.sampler = Scripted(trainer, delay or shuffled(0))
    return trainer
