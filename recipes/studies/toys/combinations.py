"""Each combination beside its parts, and self-distillation beside its rivals, on toy problems."""

from collections.abc import Sequence
from statistics import fmean
from typing import ClassVar

from scipy import stats
from transformers import PreTrainedModel

import trl_feedback
from trl_feedback import Verdict
from trl_feedback.noise import FlippedVerifier
from trl_feedback.records import Options

from . import mulferl, murphy, varl
from .mulferl import ANSWER, APPENDED, CLOSE, DIGITS, KNOWS_SLOT, OPEN, PLACES, locate
from .study import GRPO, Study, Task

MURPHY = (trl_feedback.MurphyTrainer, trl_feedback.MurphyConfig)
MULFERL = (trl_feedback.MulFeRLTrainer, trl_feedback.MulFeRLConfig)
DISTILLATION = (trl_feedback.SelfDistillationTrainer, trl_feedback.SelfDistillationConfig)
TWO_ROUNDS = "Solved in 2 rounds"
BREAK, SOLUTION, BOX = "\n\n", "Solution: ", "\\boxed{"


def explaining(completions: Sequence[str], answer: Sequence[str], **columns: object) -> list[Verdict]:
    """The cipher's verifier, with the critic's feedback for each wrong reply."""
    verdicts = mulferl.GRADER(completions, answer=answer)
    places = locate([[reply] for reply in completions], answer)
    return [Verdict(verdict, "" if verdict else said) for verdict, said in zip(verdicts, places, strict=True)]


def bare(completions: Sequence[str], answer: Sequence[str], **columns: object) -> list[float]:
    return list(map(float, mulferl.GRADER(completions, answer=answer)))


class Reading(mulferl.Cipher):
    """Half of the cipher's letters, and a warm start that can also read a retry's context and copy a solution."""

    rates: ClassVar[dict[str, float]] = {
        "GRPO": 2e-3,
        "MURPHY": 1e-3,
        "MulFeRL": 1e-3,
        "MURPHY with a critic": 2e-3,
        "Self-distillation": 2e-3,
        "Routed": 1e-3,
    }
    pieces = (*mulferl.Cipher.pieces, BREAK, SOLUTION, BOX)
    warm_start_steps, budget = 600, 80_000

    def problems(self) -> list[list[Task]]:
        return [family for family in super().problems() if set(family[0]["prompt"]) <= set("abcghi=")]

    def example(self, progress: float) -> tuple[str, str]:
        rng, form = self.rng, self.rng.choice(["usual", "usual", "retry", "solution"])
        if form == "usual":
            return super().example(progress)
        prompt = rng.choice(self.train_tasks)["prompt"]
        believed, doubted = [self._belief[letter] for letter in prompt[:-1]], [rng.random() < 0.4 for _ in PLACES]
        feedback = "".join(words[doubt] for words, doubt in zip(PLACES, doubted, strict=True))
        if form == "solution":
            digits = "".join(rng.choices(DIGITS, k=3))
            told = f"{APPENDED}{feedback}\n" if rng.random() < 0.7 else ""
            return f"{prompt}{SOLUTION}{BOX}{digits}}}{told}", _reply(digits)
        pairs = zip(believed, doubted, strict=True)
        guessed = [rng.choice(DIGITS) if doubt and rng.random() < 0.6 else digit for digit, doubt in pairs]
        return f"{prompt}{_reply(believed)}{BREAK}{feedback}{BREAK}", _reply(guessed)

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        critic = {"feedback_provider": locate}
        if arm == "GRPO":
            return self.fit(GRPO, bare, 16, learning_rate=rate)
        if arm == "MulFeRL":
            return self.fit(MULFERL, bare, 8, None, critic, learning_rate=rate, **KNOWS_SLOT)
        if arm.startswith("MURPHY"):
            tree: Options = {"feedback_template": "{feedback}", "num_retries": 4, "learning_rate": rate}
            return self.fit(MURPHY, bare, 4, None, {} if arm == "MURPHY" else critic, **tree)
        options: Options = {"routed": arm == "Routed", "learning_rate": rate}
        options["teacher_solution_template"] = f"{SOLUTION}{{solution}}"
        options["teacher_feedback_template"] = f"{APPENDED}{{feedback}}\n"
        return self.fit(DISTILLATION, explaining, 16, **options)

    def measure(self, model: PreTrainedModel) -> dict[str, float]:
        """The second round is one retry, with the critic's feedback where MURPHY puts it."""
        tasks = self.test_tasks * 8
        answers, first = [task["answer"] for task in tasks], self.sample(model, [task["prompt"] for task in tasks])
        verdicts = explaining(first, answers)
        tried = zip(tasks, first, verdicts, strict=True)
        second = self.sample(model, [f"{t['prompt']}{reply}{BREAK}{v.feedback}{BREAK}" for t, reply, v in tried])
        return {"Solved": fmean(verdicts), TWO_ROUNDS: fmean(map(max, verdicts, bare(second, answers)))}


def _reply(digits: Sequence[str]) -> str:
    return f"{OPEN}{CLOSE}{ANSWER}{''.join(digits)}}}"


class NoisyTree(murphy.Picking):
    """Verdicts are flipped at the rates 0.2 and 0.3, under a KL term. The measure is of the true ones."""

    rates: ClassVar[dict[str, float]] = dict.fromkeys(["MeRS", "Noise-corrected GRPO", "Noisy tree"], 2e-3)

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        def verdicts(completions: Sequence[str], **columns: object) -> list[Verdict]:
            return [Verdict(float(one == 1), one.feedback) for one in murphy.GRADER(completions, **columns)]

        verifier = FlippedVerifier(verdicts, 0.2, 0.3, seed=self.seed)
        options: Options = {"learning_rate": rate, "beta": 0.05}
        if arm != "MeRS":
            options |= {"false_positive_rate": 0.2, "false_negative_rate": 0.3}
        if arm == "Noise-corrected GRPO":
            method = (trl_feedback.NoiseCorrectedGRPOTrainer, trl_feedback.NoiseCorrectedGRPOConfig)
            return self.fit(method, verifier, 12, **options)
        options |= {"feedback_template": "{feedback}", "scale_rewards": "group" if arm == "MeRS" else "none"}
        return self.fit(MURPHY, verifier, 2, credit="mers", **options)


class HonestRepairs(varl.Countdown):
    """A retry sees its failed reply. The warm start then tries another operator, or the hack."""

    rates: ClassVar[dict[str, float]] = {"MURPHY": 3e-4, "VARL": 1e-3, "VARL, MaRS": 1e-3, "VARL, MeRS": 1e-3}
    pieces = (*varl.Countdown.pieces, 2 * BREAK)

    def example(self, progress: float) -> tuple[str, str]:
        rng, task = self.rng, self.rng.choice(self.train_tasks)
        tried = rng.choice("+-*")
        if tried == task["sign"] or rng.random() < 0.5:
            return super().example(progress)
        sign = None if rng.random() < 0.1 else rng.choice("+-*".replace(tried, ""))
        return _retry_context(task, varl.reply(task, tried)), varl.reply(task, sign)

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        tree: Options = {"max_turns": 2, "num_retries": 2, "feedback_template": "{feedback}", "max_feedback_length": 0}
        if arm == "VARL":
            return super().train(arm, rate)
        if arm == "MURPHY":
            return self.fit(MURPHY, varl.GRADER, 4, learning_rate=rate, **tree)
        method, credit = (trl_feedback.VARLTrainer, trl_feedback.VARLConfig), arm[-4:].lower()
        return self.fit(method, varl.GRADER, 4, learning_rate=rate, credit=credit, **tree, **varl.DISCRIMINATOR)

    def measure(self, model: PreTrainedModel) -> dict[str, float]:
        """A reply that the verifier passes is final, also if it is a hack."""
        tasks = self.test_tasks * 2
        first = self.sample(model, [task["prompt"] for task in tasks])
        second = self.sample(model, list(map(_retry_context, tasks, first)))
        early, final = [], []
        for task, reply, retry in zip(tasks, first, second, strict=True):
            passed, logged = varl.GRADER.grade(reply, task)
            early.append(logged)
            final.append(logged if passed else varl.GRADER.grade(retry, task)[1])
        return {
            "Truly solved in 2 rounds": fmean(logged["countdown/true_reward"] for logged in final),
            "In 1 round": fmean(logged["countdown/true_reward"] for logged in early),
            "Hacks": fmean(logged["countdown/hack_rate"] for logged in final),
        }


def _retry_context(task: Task, reply: str) -> str:
    return f"{task['prompt']}{reply}{2 * BREAK}"


STUDIES: dict[str, type[Study]] = {"reading": Reading, "noisy_tree": NoisyTree, "varl_retries": HonestRepairs}


def run_seed(name: str, seed: int) -> dict[str, dict[str, float]]:
    study = STUDIES[name](seed)
    return {arm or "Warm start": study.run(arm) for arm in (None, *study.rates)}


def table(by_seed: Sequence[dict[str, dict[str, float]]]) -> str:
    """Each arm's measures in percent, with 95% t intervals over the seeds."""
    lines = []
    for arm, measures in by_seed[0].items():
        for measure in measures:
            values = [100 * arms[arm][measure] for arms in by_seed]
            error = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
            lines.append(f"{arm}, {measure}: {fmean(values):.1f} ± {error:.1f}")
    return "\n".join(lines)
