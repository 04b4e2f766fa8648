"""The reward for maths and multiple choice."""

import json
import re
import socket
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial

from ..rollouts.tree import Task, Text
from ..rollouts.verdict import Verdict
from ..sandbox.limits import Limits
from ..sandbox.pool import Helper, Pool
from ..support.records import Column, Record
from ..text.reasoning import finished, without_reasoning
from .answers.choices import as_letter, chosen_letter
from .answers.exponents import as_written, written_out
from .faults import Fault, FaultCounter
from .pooled import PooledReward

Gold = str | int | float | None

_MAX_REPLY = 20_000  # characters, from the end, in which the answer is looked for
_IN_A_BASE = re.compile(r"\d+_\{?(\d+)\}?")  # math-verify would ignore the base
_NO_ANSWER = "No final answer was found. Put it in \\boxed{}."


class MathReward(PooledReward):
    """Compares each completion's final answer with the column `answer`, and returns a [`Verdict`] of 1 or 0.

    Expressions are compared by math-verify, in processes that are killed at the limits, so it may be called from any
    thread. An `answer` that is one of the letters A to J is graded as a multiple choice. One that cannot be read
    gives `None`. Feedback never contains the gold answer. The columns `answer_rtol` and `answer_atol`, if they exist,
    allow numbers a relative and an absolute error.

    Args:
        timeout (`float`, *optional*, defaults to `5.0`):
            CPU seconds for one comparison. An answer that takes longer scores 0.
        memory_mb (`int`, *optional*, defaults to `1024`):
            Address space of a worker.
        workers (`int`, *optional*):
            Comparisons run at once. If `None`, it is this rank's share of the available cores.
        max_consecutive_faults (`int`, *optional*, defaults to `64`):
            Faults in a row after which the reward raises an error.
    """

    def __init__(
        self,
        *,
        timeout: float = 5.0,
        memory_mb: int = 1024,
        workers: int | None = None,
        max_consecutive_faults: int = 64,
    ) -> None:
        self.__name__ = type(self).__name__
        self._limits = Limits(timeout, memory_mb=memory_mb)
        self._faults = FaultCounter(self.__name__, max_consecutive_faults)
        self._pool = Pool(partial(_Worker, memory_mb), workers)

    def __call__(
        self,
        prompts: Sequence[Text] | None = None,
        completions: Sequence[Text] = (),
        *,
        answer: Sequence[Gold],
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Column,
    ) -> list[Verdict | None]:
        if isinstance(answer, str) or len(answer) != len(completions):
            raise ValueError(f"answer must have one entry for each of the {len(completions)} completions.")
        completions = finished(prompts, completions, columns)
        tolerances = [columns.get(name) or [None] * len(answer) for name in ("answer_rtol", "answer_atol")]
        jobs = [
            (without_reasoning(completion)[-_MAX_REPLY:], gold_text(gold), float(rtol or 0), float(atol or 0))
            for completion, gold, rtol, atol in zip(completions, answer, *tolerances, strict=True)
        ]
        results = self._pool.map_distinct(self._grade, jobs)
        return self._faults.settle([results[job] for job in jobs], log_metric)

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row has no answer. The trainers call this before they sample."""
        if not gold_text(task["answer"]):
            raise ValueError(f"'answer' must be a number or non-empty text, but got {task['answer']!r}.")

    def _grade(self, job: tuple[str, str, float, float]) -> Verdict | Fault:
        reply, gold, *tolerance = job
        if letter := as_letter(gold):
            found = chosen_letter(reply)
            return _verdict(found == letter, found)
        reply, originals = written_out(reply, gold)
        try:
            with self._pool.borrow() as worker:
                worker.send(
                    {"gold": _boxed(gold), "reply": reply, "tolerance": tolerance, "timeout": self._limits.timeout}
                )
                if not worker.receive().get("readable"):
                    return Fault(f"the gold answer {gold!r:.100} cannot be read")
                result = worker.receive()
        except OSError as error:
            return Fault(f"its worker failed: {error}")
        if "died" in result:
            return Verdict(0.0, "The final answer is too large to evaluate. Simplify it.", solved=False)
        words = {word.lower() for text in (gold, result["found"] or "") if (word := _word(text))}
        bases = {match[1] for text in (gold, result["found"] or "") if (match := _IN_A_BASE.fullmatch(text))}
        if gold.lower() in ("true", "false"):  # math-verify reads these as products, or as values, by their case
            return _verdict(bool(result["found"]) and _word(result["found"].lower()) == gold.lower(), result["found"])
        is_correct = result["correct"] and len(bases) < 2 and len(words) < 2
        return _verdict(is_correct, as_written(result["found"] or "", originals))


def gold_text(answer: Gold) -> str:
    if isinstance(answer, float):
        return format(Decimal(repr(answer)), "f").removesuffix(".0") if answer == answer else ""
    return str(answer).strip() if isinstance(answer, str | int) else ""


def _boxed(gold: str) -> str:
    """Bare, `3\\sqrt{13}` would be read as 3."""
    if "\\boxed" in gold:
        return gold
    gold = re.sub(r"(?<!\\)\$|^\\[(\[]|\\[)\]]$", "", gold)
    gold = re.sub(r"(?<=\d)\.(?=/)", "", gold.replace("np.arc", "\\arc"))  # some of Minerva's answers are Python
    gold = re.sub(r"^(-?[\d.]+)[eE]\+?(-?\d+)$", r"\1 \\times 10^{\2}", gold)
    return f"$\\boxed{{{gold}}}$" if gold.count("{") - gold.count("\\{") == gold.count("}") - gold.count("\\}") else ""


def _word(text: str) -> str | None:
    """math-verify reads a word as a product of letters, and so takes "on" for "no". Not so "xy" for "yx"."""
    word = re.sub(r"\\text|[{}$\s]", "", text)
    return word if re.fullmatch(r"no|on|(?=.*[aeiou])[a-z]{4,}|yes", word, re.IGNORECASE) else None


def _verdict(correct: bool, found: str | None) -> Verdict:
    if correct:
        return Verdict(1.0, "The final answer is correct.", solved=True)
    return Verdict(0.0, f"The final answer, {found}, is not correct." if found else _NO_ANSWER, solved=False)


class _Worker(Helper):
    def __init__(self, memory_mb: int) -> None:
        super().__init__(f"{__package__}.answers.worker", socket.SOCK_STREAM, MEMORY_MB=str(int(memory_mb)))
        self._lines = self.socket.makefile("rb")

    def send(self, request: Record) -> None:
        self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self) -> Record:
        if not (line := self._lines.readline()):
            raise ConnectionError(f"it ended with status {self.process.wait()}")
        return dict(json.loads(line))
