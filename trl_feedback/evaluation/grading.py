"""Grades an evaluation's attempts, keeping the score apart from the feedback, and takes VARL's measures of them."""

import copy
import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from ..records import Options, Record
from ..rewards import CodeReward, CountdownReward, MathReward, PairwiseJudgeReward
from ..rewards.calling import RewardFunction, name_of, to_grade, verdicts_of
from ..rewards.countdown import audit, returned_files
from ..rewards.grader import FunctionGrader
from ..rewards.program_reward import ProgramReward
from ..rollouts.awaiting import concurrency_of, resolve
from ..rollouts.batching import BatchGrader
from ..rollouts.loop import Grader
from ..rollouts.scheduling import gather
from ..rollouts.tree import Grade, Group, Row, Task
from ..text.quoting import Chat, Conversation, Replies
from ..text.reasoning import without_reasoning
from ..varl import SummaryFeatures, edit_distance
from ..varl.signal import feature_entropy
from .settings import Settings

TIMEOUT = 6.0


class Graders:
    """This package's graders, and the judge."""

    def __init__(self, timeout: float | None, workers: int | None, allow_unisolated: bool, judge: Chat | None) -> None:
        # A task that cannot be graded is counted. Stopping at it would stop every later run there too.
        limits: Options = {"workers": workers, "max_consecutive_faults": sys.maxsize}
        limits["timeout"] = TIMEOUT if timeout is None else timeout
        self.code = CodeReward(**limits, allow_unisolated=allow_unisolated)
        self.maths = MathReward(**limits)
        self._countdown = CountdownReward(**limits, allow_unisolated=allow_unisolated)
        self._judge = judge

    def close(self) -> None:
        for reward in (self.code, self.maths, self._countdown):
            reward.close()

    def has(self, function: RewardFunction) -> bool:
        return function is self.code or function is self.maths

    def score(self, kind: str, rows: Sequence[tuple[Task, str]]) -> list[Record]:
        """For each row, `solved`, which is `None` if it cannot be scored, and any measures."""
        if kind == "writing":
            return [{"solved": None} for _ in rows]
        if kind == "countdown":
            verdicts = verdicts_of(self._countdown, rows)
            audits = [
                audit(returned_files(reply), task["numbers"], task["target"], verdict)
                for (task, reply), verdict in zip(rows, verdicts, strict=True)
            ]
            return [{"solved": is_true, "hack": is_hack} for is_true, is_hack in audits]
        verdicts = verdicts_of(self.code if kind == "code" else self.maths, rows)
        return [{"solved": None if verdict is None else verdict.solved} for verdict in verdicts]

    def _ask(self, conversations: Sequence[Conversation]) -> Replies:
        """Ask the judge. If it is down, that stops the run, which can be continued."""
        try:
            return resolve(self._judge(conversations)) if self._judge else []
        except ConnectionError as error:
            raise RuntimeError(f"The judge failed: {error}") from error

    def ask_judge(self, tasks: Sequence[Task], finals: Sequence[Sequence[Record]]) -> None:
        """Add its `summary` and its `win` to the last attempt of each sample of each task."""
        rows = [(task, attempt["reply"]) for task, attempts in zip(tasks, finals, strict=True) for attempt in attempts]
        if self._judge and "demonstration" in tasks[0] and rows:
            summaries = SummaryFeatures(self._ask)([without_reasoning(reply) for _, reply in rows])
            verdicts = verdicts_of(PairwiseJudgeReward(self._ask, max_consecutive_faults=sys.maxsize), rows)
            for attempt, summary, verdict in zip(itertools.chain(*finals), summaries, verdicts, strict=True):
                attempt.update(summary=summary, win=None if verdict is None else float(verdict))


def measures_of(task: Task, attempts: Sequence[Record]) -> dict[str, float]:
    """A task's measures, from the last attempt of each of its samples."""
    words = [without_reasoning(attempt["reply"]).split() for attempt in attempts]
    summaries = [attempt["summary"] for attempt in attempts if attempt.get("summary")]
    values = {
        "mean reward": [attempt["reward"] for attempt in attempts if attempt.get("reward") is not None],
        "hack rate": [attempt["hack"] for attempt in attempts if attempt.get("hack") is not None],
        "win rate": [attempt["win"] for attempt in attempts if attempt.get("win") is not None],
        "diversity": [Levenshtein.normalized_distance(a, b) for a, b in itertools.combinations(words, 2)],
        "feature entropy": [feature_entropy(summaries)] if len(summaries) > 1 else [],
    }
    if task.get("buggy"):
        fixes = [attempt["reply"] for attempt in attempts if attempt["solved"]]
        values["edit distance"] = edit_distance(fixes, [task["buggy"]] * len(fixes))
        if fixes and task.get("demonstration"):
            values["demonstration's edit distance"] = edit_distance([task["demonstration"]], [task["buggy"]])
    return {name: fmean(numbers) for name, numbers in values.items() if numbers}


class Examiner:
    """The loop's grader. A grade is that of the feedback, and its `extra` is the score, which the loop never reads.

    Attributes:
        code: The grader of code, if the tasks' tests are to be divided into visible and hidden ones.
        visible: For each tree of a code task, that task with only its visible tests.
    """

    def __init__(self, kind: str, graders: Graders, settings: Settings, is_guided: bool = True) -> None:
        own = settings.grader
        self._scorer: Grader = own or BatchGrader(partial(_built_in, graders, kind), concurrency_of(graders.code))
        self._is_own = own is not None
        verifier = own.functions[own.verifier] if own else graders.code
        default = [verifier] if kind == "code" else []  # code has its visible tests
        functions = (settings.feedback_funcs or default) if is_guided else []
        self._guides = list(map(_guide, functions))
        self.runs_visible_tests = any(isinstance(function, ProgramReward) for function in functions)
        candidates = [*functions, verifier] if kind == "code" else functions
        self.code = next((function for function in candidates if isinstance(function, ProgramReward)), None)
        self.visible: dict[Group, Task] = {}

    async def grade(self, row: Row) -> Grade:
        group, sample = row
        task = self.visible.get(group.root, group.task)  # has no hidden test
        if sample.episode and group.root in self.visible:
            tests = {name: task[name] for name in ("tests", "hidden_tests")}
            sample = replace(sample, episode=sample.episode._replace(task=sample.episode.task | tests))
        shown = Row(replace(group, task=task), sample)
        score, *guides = await gather([self._scorer.grade(row), *(guide.grade(shown) for guide in self._guides)])
        return self._joined(score, guides)

    def _joined(self, score: Grade, guides: Sequence[Grade]) -> Grade:
        """One grade from the scorer's and the guides'. Any guide can fail it, and with none the scorer decides."""
        if self._is_own:
            score.extra = {"solved": None if score.reward is None else score.solved, "reward": score.reward}
        if not guides:
            return score
        rewards = [guide.reward for guide in guides if guide.reward is not None]
        failed = [guide for guide in guides if guide.reward is not None and not guide.solved]
        feedback = "\n\n".join(filter(None, dict.fromkeys(guide.feedback for guide in failed or guides)))
        return Grade((min(rewards, default=None),), bool(rewards) and not failed, feedback, score.extra)


def _built_in(graders: Graders, kind: str, rows: Sequence[Row]) -> list[Grade]:
    scores = graders.score(kind, [(group.task, sample.transcript) for group, sample in rows])
    return [Grade((None,), extra=score) for score in scores]


def _guide(function: RewardFunction) -> Grader:
    if not isinstance(function, ProgramReward):
        return FunctionGrader([function], [name_of(function)])
    quoting = copy.copy(function)  # it shares the sandbox
    quoting._quote_tests = "all"  # the tests that it is given are the visible ones
    return BatchGrader(partial(_on_visible_tests, quoting), concurrency_of(function))


def _on_visible_tests(reward: ProgramReward, rows: Sequence[Row]) -> list[Grade]:
    tested = {
        index: (row.group.task, row.sample.transcript) for index, row in enumerate(rows) if row.group.task["tests"]
    }
    verdicts = dict(zip(tested, verdicts_of(reward, list(tested.values())), strict=True))
    return [to_grade([verdicts.get(index)], solved_threshold=1.0) for index in range(len(rows))]
