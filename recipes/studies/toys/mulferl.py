"""Encode a word with a cipher of which the warm start has half wrong, so that most groups fail.

Feedback names the places that are wrong, and never a digit. The warm start answers it by guessing more there.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from trl_feedback.records import Options
from trl_feedback.rewards import MathReward

from .study import Remembering, Study, Task

LETTERS, DIGITS = "abcdefghijkl", "1234"
OPEN, CLOSE, ANSWER = "<thinking><feedback>", "</feedback>", "</thinking>\\boxed{"
APPENDED = "\n\nFeedback on earlier attempts:\n"
PLACES = [(f"{place} right;", f"{place} wrong;") for place in ("first", "second", "third")]
GRADER = Remembering(MathReward(workers=1), "answer")
KNOWS_SLOT: Options = {"slot_prompt": "none"}  # the warm start has taught it, and the toy cannot read a request


def locate(completions: Sequence[Sequence[str]], answer: Sequence[str], **columns: Any) -> list[str]:
    """The feedback provider: which places of the group's most common reply are wrong."""
    common = [max(replies, key=replies.count).rpartition("{")[2].ljust(3) for replies in completions]
    return [
        "".join(words[given != right] for words, given, right in zip(PLACES, reply, gold, strict=False))
        for reply, gold in zip(common, answer, strict=True)
    ]


class Cipher(Study):
    pieces = (*LETTERS, *DIGITS, "=", "}", "\n", OPEN, CLOSE, ANSWER, APPENDED, *itertools.chain(*PLACES))
    warm_start_steps, max_tokens, budget = 500, 9, 150_000

    def problems(self) -> list[list[Task]]:
        cipher = dict(zip(LETTERS, self.rng.sample(DIGITS * 3, len(LETTERS)), strict=True))
        mistaken = {letter: self.rng.choice(DIGITS.replace(cipher[letter], "")) for letter in LETTERS[:6]}
        self._belief = cipher | mistaken
        words = map("".join, itertools.product(LETTERS, repeat=3))
        return [[{"prompt": f"{word}=", "answer": "".join(map(cipher.__getitem__, word))}] for word in words]

    def example(self, progress: float) -> tuple[str, str]:
        """The feedback here is drawn at random, so the warm start cannot learn the cipher from it."""
        rng, prompt = self.rng, self.rng.choice(self.train_tasks)["prompt"]
        form = rng.choice(["none", "slot", "appended"])
        doubted = [form != "none" and rng.random() < 0.4 for _ in PLACES]
        digits = "".join(
            rng.choice(DIGITS) if rng.random() < (0.6 if doubt else 0.01) else self._belief[letter]
            for letter, doubt in zip(prompt, doubted, strict=False)
        )
        feedback = "".join(words[doubt] for words, doubt in zip(PLACES, doubted, strict=True))
        if form == "slot":
            return f"{prompt}{OPEN}{feedback}{CLOSE}", f"{ANSWER}{digits}}}"
        return prompt + (f"{APPENDED}{feedback}\n" if form == "appended" else ""), f"{OPEN}{CLOSE}{ANSWER}{digits}}}"
