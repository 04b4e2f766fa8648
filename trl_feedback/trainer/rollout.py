"""Grows a batch's trees: each rank streams its own where it can, and otherwise all ranks go in lockstep."""

import copy
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from transformers import TrainerState

from ..config import FeedbackConfig
from ..generation.episodes import EpisodeSampler, Rules
from ..rollouts.batching import BatchGrader
from ..rollouts.loop import Expander, Grader, Sampler, grow
from ..rollouts.ranks import Ranks
from ..rollouts.tree import Grade, Group, Row, Task, attempts_of
from ..trl_compat.abort_signal import NoCollectives, working_apart
from ..trl_compat.episodes import OwnReplies, RolloutFuncSampler
from ..trl_compat.rewards import TrlRewards
from ..trl_compat.sampler import TransformersSampler, TrlSampler
from ..trl_compat.trainer import TrlTrainer
from ..trl_compat.vllm import ColocatedSampler, ServerSampler, StreamingSampler
from .reporting import Reporter
from .step_ahead import StepAhead

logger = logging.getLogger(__name__)


def sampler_for(trainer: TrlTrainer) -> TrlSampler:
    if not trainer.use_vllm:
        return TransformersSampler(trainer)
    return ColocatedSampler(trainer) if trainer.vllm_mode == "colocate" else ServerSampler(trainer)


@dataclass
class RolloutWorker:
    """One rank's part in sampling and grading. With `episodes`, attempts are played by those rules."""

    trainer: TrlTrainer
    sampler: TrlSampler
    episodes: Rules | None
    rewards: TrlRewards
    reporter: Reporter
    _explained: set[str | None] = field(default_factory=set)

    @property
    def args(self) -> FeedbackConfig:
        return self.trainer.args

    @property
    def ranks(self) -> Ranks:
        return self.trainer.ranks

    def grow(self, trees: Sequence[Group], expander: Expander | None) -> Sequence[Group]:
        """Grow a batch's trees, and return all of them on every rank. A collective."""
        sampler, reporter = self.sampler, self.reporter
        reason = self.reason_for_lockstep(len(trees))
        is_first = self._explain(reason)
        with reporter.timed("sampling"), sampler.awake():
            if reason is None and isinstance(sampler, StreamingSampler):
                trees = self._stream(trees, sampler, expander, is_first)
            else:
                self._grow(trees, BatchGrader(self._grade_turn), expander, lockstep=True)
        if isinstance(sampler, StreamingSampler):
            reporter.record({"sampling/streamed": float(reason is None), **sampler.metrics()})
        return _stamped(trees, self.trainer.state.global_step)

    def start(self, ahead: StepAhead, trees: Sequence[Group], expander: Expander | None, state: TrainerState) -> None:
        """Give the server the present weights, and grow this rank's trees in the background. A collective."""
        assert isinstance(self.sampler, StreamingSampler)
        with self.reporter.timed("sampling"):
            streaming = self.sampler.streaming()
        mine, version = self.ranks.share(trees), self.trainer.state.global_step
        grader = self.rewards.streaming_grader(state, lambda name, value: ahead.logged.append((name, value)))

        def grow_mine(watch: Callable[[], None]) -> Sequence[Group]:
            with streaming:
                self._grow(mine, grader, expander, watch=watch)
            return _stamped(mine, version)

        ahead.start(grow_mine)

    def finish(self, ahead: StepAhead, trees: Sequence[Group]) -> Sequence[Group]:
        """Wait for the trees that `start` began, and return all of them on every rank. A collective."""
        with self.reporter.timed("sampling"):
            grown = self.ranks.join(lambda: without_tasks(ahead.wait()))
        ahead.arrive()
        for name, value in ahead.logged:
            self.rewards.keep_metric(name, value)
        self.reporter.record({"sampling/streamed": 1.0})
        return list(map(with_task_of, trees, grown))

    def _grow(
        self,
        trees: Sequence[Group],
        grader: Grader,
        expander: Expander | None,
        lockstep: bool = False,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        sampler: Sampler = self.sampler
        if self.trainer.rollout_func:
            sampler = RolloutFuncSampler(self.trainer, self.sampler)
        if not self.episodes:
            grow(trees, sampler, grader, expander, lockstep=lockstep, watch=watch)
            return
        own = OwnReplies(self.trainer, self.sampler)
        episodes = EpisodeSampler(own if lockstep else sampler, self.episodes, self.ranks, own.in_step, is_strict=True)
        with episodes.playing():
            grow(trees, episodes, episodes.grading(grader), expander, lockstep=lockstep, watch=watch)

    def reason_for_lockstep(self, trees: int) -> str | None:
        if not isinstance(self.sampler, StreamingSampler):
            return "transformers decodes in batches"
        if self.args.lockstep:
            return "lockstep is set"
        if self.trainer.rollout_func:
            return "a rollout_func takes whole batches"
        return self.rewards.obstacle or self.sampler.obstacle(trees)

    def _explain(self, reason: str | None) -> bool:
        """Say how attempts are sampled, the first time that it is so. Returns whether this is that time."""
        if reason in self._explained:
            return False
        self._explained.add(reason)
        if self.ranks.index == 0:
            is_unexpected = reason and isinstance(self.sampler, StreamingSampler) and not self.args.lockstep
            message = f"Sampling turn by turn, since {reason}." if reason else "Streaming each attempt."
            logger.log(logging.WARNING if is_unexpected else logging.INFO, message)
        return True

    def _grade_turn(self, rows: Sequence[Row]) -> list[Grade]:
        with self.reporter.timed("grading"):
            return self.rewards.grade_turn(rows)

    def _stream(
        self, trees: Sequence[Group], sampler: StreamingSampler, expander: Expander | None, is_first: bool
    ) -> list[Group]:
        """Grow this rank's share of the trees at its own pace, and then exchange them."""
        mine, busy_before = self.ranks.share(trees), sampler.busy.seconds
        guard = NoCollectives() if is_first and self.ranks.count > 1 else nullcontext()  # it slows every torch call
        with (
            working_apart(self.ranks, self.args.ddp_timeout) as check,
            sampler.streaming(),
            self.reporter.timed("grading"),
            guard,
        ):
            self._grow(
                mine, self.rewards.streaming_grader(self.trainer.state, self.rewards.keep_metric), expander, watch=check
            )
            self.reporter.count("sampling", sampler.busy.seconds - busy_before)
        return list(map(with_task_of, trees, self.ranks.concatenate(without_tasks(mine))))


def _stamped(trees: Sequence[Group], version: int) -> Sequence[Group]:
    for attempt in attempts_of(trees):
        attempt.sample.policy_version = version
    return trees


def without_tasks(trees: Sequence[Group]) -> list[Group]:
    """Copies of trees to send to other ranks, which have the tasks already. They share samples and grades."""
    return [_with_task(copy.copy(tree), {}) for tree in trees]


def with_task_of(own: Group, grown: Group) -> Group:
    """A tree that was received without its task, with that of this rank's `own` first-turn group."""
    return _with_task(grown, own.task)


def _with_task(group: Group, task: Task) -> Group:
    group.task, group.attempts = task, [copy.copy(attempt) for attempt in group.attempts]
    for attempt in group.attempts:
        attempt.group = group
        if attempt.retry:
            attempt.retry = _with_task(copy.copy(attempt.retry), task)
            attempt.retry.parent = attempt
    return group
