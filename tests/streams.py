"""Gives a trainer a policy that streams without vLLM. What it samples follows from the context and the seat."""

import random
from contextlib import nullcontext

from tests import kit
from tests.retry.stand_ins import Delayed, shuffled
from trl_feedback.backends.tokens import Generated


def streaming(trainer, delay=None):
    """With `trainer.args.lockstep`, it gives the same samples turn by turn."""
    driver = trainer._driver
    tokens = driver.policy

    def draw_one(group, seat):
        draw = random.Random(f"{group.prompt_ids.tolist()} {seat}")
        return tokens.read(group, Generated([*draw.choices(range(40, 120), k=draw.randint(1, 6)), kit.EOS], False))

    class Scripted:
        policy = Delayed(delay or shuffled(0), draw_one)

        def sample(self, groups):
            return [draw_one(group, seat) for group in groups for seat in range(group.size)]

        def obstacle(self, trees):
            return None

        def open(self):
            return nullcontext(self.policy)

        def report(self, record):
            pass

    driver.requests = driver.policy = Scripted()
    object.__setattr__(trainer._critic, "policy", driver.policy)
    return trainer
