"""MulFeRL: encode a word with a cipher of which the warm start has half wrong, so that most groups fail.

Feedback names the places that are wrong, and never a digit. The warm start answers it by guessing more there.
"""

import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, ClassVar

from transformers import PreTrainedModel

from trl_feedback import MulFeRLConfig, MulFeRLTrainer
from trl_feedback.records import Options
from trl_feedback.rewards import MathReward

from .study import GRPO, Remembering, Study, Task
from .tables import WARM_START, Results, estimate, lead, percent, verdict

LETTERS, DIGITS = "abcdefghijkl", "1234"
OPEN, CLOSE, ANSWER = "<thinking><feedback>", "</feedback>", "</thinking>\\boxed{"
APPENDED = "\n\nFeedback on earlier attempts:\n"
PLACES = [(f"{place} right;", f"{place} wrong;") for place in ("first", "second", "third")]
GRADER = Remembering(MathReward(workers=1), "answer")
OPTIONS: dict[str, dict[str, Any]] = {
    "GRPO": {},
    "MulFeRL": {},
    "No FCO": {"fco_weight": 0.0},
    "Appended feedback": {"feedback_placement": "prompt"},
    "FCO weight 4": {"fco_weight": 4.0},
}
KNOWS_SLOT: Options = {"slot_prompt": "none"}  # the warm start has taught it, and the toy cannot read a request


def locate(completions: Sequence[Sequence[str]], answer: Sequence[str], **columns: Any) -> list[str]:
    """The feedback provider: which places of the group's most common reply are wrong."""
    common = [max(replies, key=replies.count).rpartition("{")[2].ljust(3) for replies in completions]
    return [
        "".join(words[given != right] for words, given, right in zip(PLACES, reply, gold, strict=False))
        for reply, gold in zip(common, answer, strict=True)
    ]


class Cipher(Study):
    title = "MulFeRL"
    rates: ClassVar[dict[str, float]] = dict.fromkeys(OPTIONS, 1e-3) | {"GRPO": 5e-4, "MulFeRL": 2e-3, "No FCO": 2e-3}
    grid: ClassVar[tuple[float, ...]] = (5e-4, 1e-3, 2e-3)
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

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        if arm == "GRPO":
            return self.fit(GRPO, GRADER, 16, learning_rate=rate)
        method, provider = (MulFeRLTrainer, MulFeRLConfig), {"feedback_provider": locate}
        return self.fit(method, GRADER, 8, None, provider, learning_rate=rate, **KNOWS_SLOT | OPTIONS[arm])

    def measure(self, model: PreTrainedModel) -> dict[str, float]:
        """The shares of held-out words that are solved with no feedback."""
        tasks = [task for task in self.test_tasks[:256] for _ in range(8)]
        replies = self.sample(model, [task["prompt"] for task in tasks])
        solved = [GRADER.grade(reply, task)[0] == 1 for reply, task in zip(replies, tasks, strict=True)]
        failed = [not any(solved[start : start + 8]) for start in range(0, len(solved), 8)]
        return {"Solved": fmean(solved), "Groups that all fail": fmean(failed)}

    @staticmethod
    def findings(results: Results) -> Iterator[str]:
        failed = percent(results, WARM_START, "Groups that all fail")
        yield verdict("at least 80% of groups start all-failed", fmean(failed) >= 80, estimate(failed))
        yield from lead(results, "MulFeRL", "GRPO", 10)
        yield from lead(results, "MulFeRL", "No FCO")


TOLD = [{digit: f"{place} is {digit};" for digit in DIGITS} for place in ("first", "second", "third")]


def dictate(answer: Sequence[str], **columns: object) -> list[str]:
    """A feedback provider that gives each place's digit."""
    return list(map(_dictation, answer))


def _dictation(digits: str) -> str:
    return "".join(words[digit] for words, digit in zip(TOLD, digits, strict=True))


class Dictation(Cipher):
    """The warm start copies the digits from the feedback. So a retried group is all solved, and only FCO sees it.

    Without feedback it guesses a tenth of its digits, since a reply that is certain has no gradient under any loss.
    """

    title = "FCO where every retry is solved"
    rates: ClassVar[dict[str, float]] = {"MulFeRL": 1e-3, "No FCO": 1e-3}
    pieces = (*Cipher.pieces, *(word for words in TOLD for word in words.values()))
    budget = 80_000

    def example(self, progress: float) -> tuple[str, str]:
        prompt, digits = self.rng.choice(self.train_tasks)["prompt"], "".join(self.rng.choices(DIGITS, k=3))
        if self.rng.random() < 0.5:
            return f"{prompt}{OPEN}{_dictation(digits)}{CLOSE}", f"{ANSWER}{digits}}}"
        pairs = zip(prompt, digits, strict=False)
        believed = "".join(digit if self.rng.random() < 0.1 else self._belief[letter] for letter, digit in pairs)
        return prompt, f"{OPEN}{CLOSE}{ANSWER}{believed}}}"

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        method, provider = (MulFeRLTrainer, MulFeRLConfig), {"feedback_provider": dictate}
        return self.fit(method, GRADER, 8, None, provider, learning_rate=rate, **KNOWS_SLOT | OPTIONS[arm])

    @staticmethod
    def findings(results: Results) -> Iterator[str]:
        yield from lead(results, "MulFeRL", "No FCO")
