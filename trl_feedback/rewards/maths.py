"""The reward for maths and multiple choice."""

import json
import socket
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..records import Record
from ..rollouts.awaiting import concurrency_of
from ..rollouts.tree import Task, Text, question_of
from ..rollouts.verdict import Verdict
from ..sandbox.limits import Limits
from ..sandbox.pool import Helper, Pool
from ..text.quoting import Chat, request
from ..text.reasoning import finished, without_reasoning
from .answers.choices import as_letter, chosen_letter
from .answers.finding import Found, final_answer
from .answers.markup import plain
from .base import Fault, LogMetric, PooledReward
from .judge import QUOTED, ask
from .leaks import Gold, gold_text

_MAX_REPLY = 20_000  # characters, from the end, in which the answer is looked for
_NO_ANSWER = "No final answer was found. Put it in \\boxed{}."
_ARE_THEY_EQUAL = (
    "Does the given answer mean the same as the reference answer? Do not solve the task. An answer that offers "
    f"alternatives, or only a part of the reference, does not. {QUOTED} End with a line that says only YES or NO."
)


class _Job(NamedTuple):
    """One comparison of a reply's final answer with the gold answer, and its tolerances."""

    found: Found | None
    gold: str
    relative: float
    absolute: float


class MathReward(PooledReward):
    r"""Compares each completion's final answer with the column `answer`, and returns a [`Verdict`] of 1 or 0.

    Answers are compared in processes that are killed at the limits, so it may be called from any thread. An `answer`
    that is one of the letters A to J is graded as a multiple choice. One that cannot be read gives `None`. Feedback
    never contains the gold answer. The columns `answer_rtol` and `answer_atol`, if they exist, allow numbers a relative
    and an absolute error.

    Markdown, HTML and control tokens are removed, and Chinese, Japanese and Korean are read by their key words and
    numbers. The answer is then the whole expression in the first of these that a reply has:

    - Its last `\boxed{}`, `\fbox{}`, `<answer>` or `<|begin_of_box|>`, unless a later correction replaces it.
    - The rest of the sentence after its last "the answer is", "Answer:" or `####`.
    - Its last mathematics in bold, or else its last expression.

    A value that the reply rejects or only supposes is no answer, nor is one of over 2,000 characters. Answers side by
    side are one list. These are equal:

    - Numbers: `0.625`, `\frac58`, `62.5\%` and `5:8`, but not `0.62`. A decimal of six significant digits, four of them
      after the point, may be a rounded value. A gold answer of three, such as `1.41`, accepts `\sqrt2`.
    - Expressions that agree at 8 fixed points, or at 32 if signs can matter. `R` is not `r`, and `\log` has base 10.
      Sums, integrals and limits are read by math-verify.
    - Equations and functions: `y = 2x + 3` and `2x - y + 3 = 0`; `f(t) = t^2` and `f(x) = x^2`.
    - Sets: `(2, \infty)`, `x > 2` and `\{x \mid x > 2\}`. Tuples in their order, and lists in any.
    - With a condition that goes without saying: `1/x` and `1/x, x \ne 0`, but not `x^2` and `x^2 (x > 0)`.
    - Units: `250 cm`, `2.5 m` and `250`; `60^\circ` and `\pi/3`. A lone letter after a number is a unit only if the
      gold answer has no variable. Write `5 \cdot m` for the product alone.
    - Words, only to the same words. For sentences, use `judge`.

    With a judge, `rewards/MathReward/judge_rate` is the share that it was asked about, and `overrule_rate` the share
    that it turned into 1. If that climbs in training, the model may be learning to please the judge.

    Args:
        timeout (`float`, *optional*, defaults to `5.0`):
            CPU seconds for one comparison. An answer that takes longer scores 0.
        memory_mb (`int`, *optional*, defaults to `1024`):
            Address space of a worker.
        workers (`int`, *optional*):
            Comparisons run at once. If `None`, it is this rank's share of the available cores.
        max_consecutive_faults (`int`, *optional*, defaults to `64`):
            Faults in a row after which the reward raises an error.
        judge (`Callable`, *optional*):
            A `ChatEndpoint`, a `LocalChat`, or any function from conversations to replies. It is asked only about
            answers that the rules find and cannot show equal to the gold answer.
    """

    def __init__(
        self,
        *,
        timeout: float = 5.0,
        memory_mb: int = 1024,
        workers: int | None = None,
        max_consecutive_faults: int = 64,
        judge: Chat | None = None,
    ) -> None:
        if judge is not None and not callable(judge):
            raise TypeError(f"judge must be a function from conversations to replies, but got {judge!r:.100}.")
        self._judge = judge
        super().__init__(max_consecutive_faults)
        self._limits = Limits(timeout, memory_mb=memory_mb)
        self._pool: Pool[_Worker] = Pool(partial(_Worker, memory_mb), workers)

    def __call__(
        self,
        prompts: Sequence[Text] | None = None,
        completions: Sequence[Text] = (),
        *,
        answer: Sequence[Gold],
        answer_rtol: Sequence[float | None] | None = None,
        answer_atol: Sequence[float | None] | None = None,
        log_metric: LogMetric | None = None,
        **columns: object,
    ) -> list[Verdict | None]:
        if isinstance(answer, str) or len(answer) != len(completions):
            raise ValueError(f"answer must have one entry for each of the {len(completions)} completions.")
        completions = finished(prompts, completions, columns)
        exact = [None] * len(answer)
        jobs = list(map(_job, completions, answer, answer_rtol or exact, answer_atol or exact))
        graded = self._pool.map_distinct(self._grade, jobs)
        results = [graded[job] for job in jobs]
        if self._judge:
            questions = [question_of(prompt) for prompt in prompts] if prompts else [""] * len(jobs)
            cases = list(zip(questions, jobs, strict=True))
            results = self._with_second_opinions(self._judge, cases, results, log_metric)
        return self._faults.settle(results, list(zip(prompts or answer, answer, strict=True)), log_metric)

    @property
    def _concurrency(self) -> int:
        return concurrency_of(self._judge) if self._judge else self._pool.size

    def check_task(self, task: Task) -> None:
        """Raise `ValueError` if a dataset row has no answer. The trainers call this before they sample."""
        if not gold_text(task["answer"]):
            raise ValueError(f"'answer' must be a number or non-empty text, but got {task['answer']!r}.")

    def _grade(self, job: _Job) -> Verdict | Fault:
        found = job.found or Found("")
        if letter := as_letter(job.gold):
            return _verdict(found.text == letter, found.text)
        tolerance = [job.relative, job.absolute]
        comparison = {"gold": job.gold, "answer": found.text, "boxes": found.boxes, "tolerance": tolerance}
        try:
            with self._pool.borrow() as worker:
                worker.send(comparison | {"timeout": self._limits.timeout})
                if not worker.receive().get("readable"):
                    return Fault(f"the gold answer {job.gold!r:.100} cannot be read")
                result = worker.receive()
        except OSError as error:
            return Fault(f"its worker failed: {error}")
        if "died" in result:
            return Verdict(0.0, "The final answer is too large to evaluate. Simplify it.", solved=False)
        return _verdict(result["correct"], found.text)

    def _with_second_opinions(
        self,
        judge: Chat,
        cases: list[tuple[str, _Job]],
        results: list[Verdict | Fault],
        log_metric: LogMetric | None,
    ) -> list[Verdict | Fault]:
        """Ask the judge about the answers that the rules could not show to be right.

        The judge has seen the gold answer, so its reason is not passed on. A judge that fails gives a fault.
        """
        doubted = {}
        for (question, job), result in zip(cases, results, strict=True):
            if job.found and not as_letter(job.gold) and (isinstance(result, Fault) or not result.solved):
                doubted[question, job] = job.found.text
        requests = [
            request(_ARE_THEY_EQUAL, {"Task": question, "Reference answer": job.gold, "Given answer": given})
            for (question, job), given in doubted.items()
        ]
        opinions: dict[tuple[str, _Job], Verdict | Fault] = {}
        for (case, given), ruling in zip(doubted.items(), ask(judge, requests, ("YES", "NO")), strict=True):
            opinions[case] = ruling if isinstance(ruling, Fault) else _verdict(ruling.is_first, given)
        if log_metric and cases:
            asked = [opinions[case] for case in cases if case in opinions]
            log_metric(f"rewards/{self.__name__}/judge_rate", len(asked) / len(cases))
            log_metric(f"rewards/{self.__name__}/overrule_rate", asked.count(_verdict(True, "")) / len(cases))
        # With a judge, a gold answer that the rules cannot read is no fault, and a reply with no answer is wrong.
        return [
            opinions.get(case, result if case[1].found else _verdict(False, ""))
            for case, result in zip(cases, results, strict=True)
        ]


def _job(completion: Text, gold: Gold, relative: float | None, absolute: float | None) -> _Job:
    reply, reference = plain(without_reasoning(completion)[-_MAX_REPLY:]), gold_text(gold)
    if as_letter(reference):
        letter = chosen_letter(reply)
        return _Job(Found(letter) if letter else None, reference, 0, 0)
    return _Job(final_answer(reply), reference, float(relative or 0), float(absolute or 0))


def _verdict(correct: bool, found: str) -> Verdict:
    if correct:
        return Verdict(1.0, "The final answer is correct.", solved=True)
    return Verdict(0.0, f"The final answer, {found[:200]}, is not correct." if found else _NO_ANSWER, solved=False)


class _Worker(Helper):
    """The connection to one process that compares answers."""

    def __init__(self, memory_mb: int) -> None:
        super().__init__(f"{__package__}.answers.worker", socket.SOCK_STREAM, MEMORY_MB=str(int(memory_mb)))
        self._lines = self.socket.makefile("rb")

    def send(self, request: Record) -> None:
        self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self) -> Record:
        if not (line := self._lines.readline()):
            raise ConnectionError(f"it ended with status {self.process.wait()}")
        return dict(json.loads(line))
