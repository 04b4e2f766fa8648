"""Chooses how a batch's trees are grown: each rank streams its own, or all ranks go turn by turn."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from ...retry.critic import Critic
from ...retry.events import Events
from ...retry.loop import Expander, Policy, grow
from ...retry.streaming import CaseExpander, stream
from ...rollouts.shipping import with_task_of, without_tasks
from ...rollouts.tree import Group
from ..bridge.ranks import Ranks
from ..bridge.rewards import TrlRewards
from ..bridge.sampling.alarm import NoCollectives, apart
from ..bridge.sampling.requests import Requests
from ..config import FeedbackConfig
from .reporting import Reporter, TimedGrader

logger = logging.getLogger(__name__)


@dataclass
class Driver:
    """`obstacle` says why the trainer itself cannot stream, if it cannot."""

    args: FeedbackConfig
    ranks: Ranks
    policy: Policy
    requests: Requests | None
    rewards: TrlRewards
    reporter: Reporter
    obstacle: Callable[[], str | None]
    _said: set[str | None] = field(default_factory=set)

    def grow(self, trees: Sequence[Group], expander: Expander | None, seed: str) -> Sequence[Group]:
        """The grown trees, on every rank. A collective."""
        for index, tree in enumerate(trees):
            tree.name = f"{seed} {index}"
        reason = self._reason_for_lockstep(len(trees), expander)
        is_first = reason not in self._said
        if is_first and self.ranks.index == 0:
            level = logging.WARNING if self.requests and reason and not self.args.lockstep else logging.INFO
            logger.log(level, f"Sampling turn by turn, since {reason}." if reason else "Streaming each attempt.")
        self._said.add(reason)
        self.reporter.record({"sampling/streamed": float(reason is None)} if self.requests else {})
        if reason:
            grow(trees, self.policy, TimedGrader(self.rewards, self.reporter.timed), expander)
            return trees
        assert self.requests and isinstance(expander, CaseExpander | None)
        guard = NoCollectives() if is_first and self.ranks.count > 1 else nullcontext()
        return self._stream(trees, self.requests, expander, guard)

    def _reason_for_lockstep(self, trees: int, expander: Expander | None) -> str | None:
        if self.requests is None:
            return "transformers decodes in batches"
        if self.args.lockstep:
            return "lockstep is set"
        if not isinstance(expander, CaseExpander | None):
            return f"{type(expander).__name__} expands whole turns"
        return self.obstacle() or self.rewards.obstacle or self.requests.obstacle(trees)

    def _stream(
        self,
        trees: Sequence[Group],
        requests: Requests,
        expander: CaseExpander | None,
        guard: AbstractContextManager[object],
    ) -> list[Group]:
        mine = self.ranks.share(trees)
        together = apart(self.ranks, self.args.ddp_timeout)
        with together as check, requests.open() as policy, self.reporter.timed("grading"), guard:
            seconds = stream(mine, policy, self.rewards.staged(), expander, Events(check))
            self.reporter.count("sampling", seconds.sampling)
        grown = self.ranks.concatenate(without_tasks(mine))
        requests.report(self.reporter.record)
        if expander and isinstance(expander.critic, Critic):
            expander.critic.settle()
        return list(map(with_task_of, trees, grown))
