"""Name the largest of three digits, under a verifier whose verdicts are flipped at the rates 0.2 and 0.3.

The warm start names it one time in five, and otherwise the smallest.
"""

import itertools
from statistics import fmean

from recipes.studies.toys.study import Remembering, Study
from trl_feedback import NoiseCorrectedGRPOConfig, NoiseCorrectedGRPOTrainer
from trl_feedback.noise import FlippedVerifier
from trl_feedback.rewards import MathReward

GRADER = Remembering(MathReward(workers=1), "answer")


class Largest(Study):
    pieces = (*"0123456789", "=")
    warm_start_steps, max_tokens, budget = 400, 2, 10_000

    def problems(self):
        return [
            [{"prompt": f"{''.join(order)}=", "answer": max(digits)} for order in itertools.permutations(digits)]
            for digits in itertools.combinations("0123456789", 3)
        ]

    def example(self, progress):
        task = self.rng.choice(self.train_tasks)
        return task["prompt"], task["answer"] if self.rng.random() < 0.2 else min(task["prompt"])

    def solved_when_told(self, false_positive_rate, false_negative_rate):
        rates = {"false_positive_rate": false_positive_rate, "false_negative_rate": false_negative_rate}
        method, noisy = (NoiseCorrectedGRPOTrainer, NoiseCorrectedGRPOConfig), FlippedVerifier(GRADER, 0.2, 0.3)
        model, tasks = self.fit(method, noisy, 16, learning_rate=3e-3, beta=0.5, **rates), self.test_tasks * 12
        replies = self.sample(model, [task["prompt"] for task in tasks])
        return fmean(GRADER.grade(reply, task)[0] for reply, task in zip(replies, tasks, strict=True))
