"""Drawing one token for each of 64 rows from SmolLM2's vocabulary, against transformers' way."""

from functools import partial
from timeit import timeit

import torch

from trl_feedback.packing.decoding import draw

from .timing import compared, in_turns

if __name__ == "__main__":
    scores = 3 * torch.randn(64, 49_152)
    arms = partial(draw, scores, torch.arange(64)), lambda: torch.multinomial(scores.softmax(-1), 1)
    print("20 draws:", compared(*in_turns(6, *(partial(timeit, arm, number=20) for arm in arms)), 10))
