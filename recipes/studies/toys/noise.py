"""Noise correction: name the largest of three digits, under a verifier whose verdicts are flipped at random.

The warm start names it one time in five, and otherwise the smallest.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any, ClassVar

from transformers import PreTrainedModel

from trl_feedback import NoiseCorrectedGRPOConfig, NoiseCorrectedGRPOTrainer
from trl_feedback.noise import FlippedVerifier
from trl_feedback.rewards import MathReward

from .study import GRPO, Remembering, Study, Task
from .tables import Results, estimate, percent, verdict

GRADER = Remembering(MathReward(workers=1), "answer")
KL = {"KL": 0.5, "no KL": 0.0}
FLIPS = {  # (false positives, false negatives), for tasks that start with an even digit and with an odd one
    "flips 0.1/0.1": [(0.1, 0.1)] * 2,
    "flips 0.2/0.3": [(0.2, 0.3)] * 2,
    "flips per task": [(0.05, 0.1), (0.3, 0.3)],
}
RATES = ("true rates", "estimated rates")
ARMS = [
    f"{kl}, {arm}"
    for kl in KL
    for arm in ["clean", *(f"{flips}, {how}" for flips in FLIPS for how in ("uncorrected", *RATES))]
]
BEST_AT_THE_MIDDLE_RATE = ("no KL, flips 0.2/0.3, unc", "no KL, flips per task, true", "no KL, flips per task, est")
CALIBRATION_EXAMPLES = 600


def rates_of(flips: str, parity: int) -> dict[str, float]:
    return dict(zip(("false_positive_rate", "false_negative_rate"), FLIPS[flips][parity], strict=True))


def noisy(flips: str, seed: int) -> Callable[..., Any]:
    """The rates reach the verifier here, and not through the dataset, where the trainer would see them."""
    flipped = FlippedVerifier(GRADER, 0.0, 0.0, seed=seed)

    def verifier(**columns: Any) -> Any:
        rates = [rates_of(flips, parity) for parity in columns["parity"]]
        return flipped(**columns | {name: [row[name] for row in rates] for name in rates[0]})

    return verifier


class Largest(Study):
    title = "Noise correction"
    rates: ClassVar[dict[str, float]] = {arm: 1e-3 if arm.startswith(BEST_AT_THE_MIDDLE_RATE) else 3e-3 for arm in ARMS}
    pieces = (*"0123456789", "=")
    warm_start_steps, max_tokens, budget = 400, 2, 10_000

    def problems(self) -> list[list[Task]]:
        return [
            [
                {"prompt": f"{''.join(order)}=", "answer": max(digits), "parity": int(order[0]) % 2}
                for order in itertools.permutations(digits)
            ]
            for digits in itertools.combinations("0123456789", 3)
        ]

    def example(self, progress: float) -> tuple[str, str]:
        task = self.rng.choice(self.train_tasks)
        return task["prompt"], task["answer"] if self.rng.random() < 0.2 else min(task["prompt"])

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        kl, *noise = arm.split(", ")
        options: dict[str, Any] = {"tasks_per_step": 16, "learning_rate": rate, "beta": KL[kl]}
        if noise == ["clean"]:
            return self.fit(GRPO, GRADER, **options)
        flips, how = noise
        method, verifier = (NoiseCorrectedGRPOTrainer, NoiseCorrectedGRPOConfig), noisy(flips, self.seed)
        if how == "uncorrected":
            return self.fit(GRPO, verifier, **options)
        if how == "true rates":
            tasks = [task | rates_of(flips, task["parity"]) for task in self.train_tasks]
            return self.fit(method, verifier, tasks=tasks, **options)
        labelled = [
            task | {"completion": task["answer"] if is_right else min(task["prompt"]), "label": is_right}
            for task in random.Random(self.seed).sample(self.train_tasks, CALIBRATION_EXAMPLES // 2)
            for is_right in (True, False)
        ]
        strata = "parity" if len(set(FLIPS[flips])) > 1 else None
        return self.fit(method, verifier, arguments={"calibration_dataset": labelled}, stratum_column=strata, **options)

    def measure(self, model: PreTrainedModel) -> dict[str, float]:
        tasks = self.test_tasks * 12
        replies = self.sample(model, [task["prompt"] for task in tasks])
        return {"Solved": fmean(GRADER.grade(reply, task)[0] for reply, task in zip(replies, tasks, strict=True))}

    @staticmethod
    def findings(results: Results) -> Iterator[str]:
        for flips, how in itertools.product(FLIPS, RATES):
            if not {"KL, clean", f"KL, {flips}, uncorrected", f"KL, {flips}, {how}"} <= set(results):
                continue
            uncorrected = percent(results, f"KL, {flips}, uncorrected")
            gap, gain = (percent(results, arm) - uncorrected for arm in ("KL, clean", f"KL, {flips}, {how}"))
            share = f"{fmean(gain) / fmean(gap):.0%}" if fmean(gap) > 0 else "no gap"
            measured = f"{share}; {estimate(gain)} of {estimate(gap)} points"
            target = f"with KL and {flips}, {how} recover 70% of the gap to clean"
            yield verdict(target, fmean(gap) > 0 and fmean(gain) >= 0.7 * fmean(gap), measured, gain)
