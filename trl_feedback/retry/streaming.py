"""The loop without turns: an attempt is graded when it ends, and its retries start when it is graded."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeAlias, runtime_checkable

from ..rollouts.tree import Attempt, Grade, Group, Row, Sample
from ..support.records import Column
from .events import Events, Work

Case: TypeAlias = Sequence[Attempt]  # failures that get one retry together
Scope: TypeAlias = Literal["attempt", "group", "turn"]
Aside: TypeAlias = Callable[[Callable[[], Sequence[Group]]], list[Sample | None]]


class Stream(Protocol):
    """A policy that takes requests while it works on others."""

    def start(self, group: Group, place: str) -> Future[Column]:
        """Start one attempt. `place` says where in which tree it is, and is the same in whatever order things end."""

    def read(self, group: Group, done: Future[Column]) -> Sample | None: ...


@runtime_checkable
class StagedGrader(Protocol):
    def stages(self) -> Sequence[Work[Row, Column]]:
        """Those with a `concurrency` get single attempts. The others get whole groups."""

    def combine(self, results: Sequence[Column]) -> Grade: ...


class Adviser(Protocol):
    def work(self, sample_aside: Aside) -> Work[Case, str | None]:
        """`sample_aside` samples some groups without grading them. It is for other threads than the loop's."""


@runtime_checkable
class CaseExpander(Protocol):
    """An expander in two steps, between which a critic may be asked."""

    @property
    def waits_for(self) -> Scope:
        """What `cases` must see at once. A turn is that of one tree."""

    @property
    def critic(self) -> Adviser | None: ...

    def cases(self, attempts: Sequence[Attempt]) -> Sequence[Case]: ...

    def retry(self, case: Case, advice: str | None) -> Group | None: ...


class Seconds(NamedTuple):
    total: float
    sampling: float  # with at least one request in the sampler

    @property
    def idle_share(self) -> float:
        return 1 - self.sampling / self.total if self.total else 0.0


def stream(
    trees: Sequence[Group],
    policy: Stream,
    grader: StagedGrader,
    expander: CaseExpander | None = None,
    events: Events | None = None,
) -> Seconds:
    """Grow the same trees as `grow` does."""
    events = events or Events()
    started, flight = events.now(), _Flight(policy, grader, expander, events)
    for tree in trees:
        flight.open(tree, tree.name)
    events.run()
    return Seconds(events.now() - started, flight.busy.seconds)


@dataclass(eq=False)
class _Growing:
    """A group and its seats. Those that the policy refused have no row."""

    group: Group
    place: str
    sampled: int = 0
    rows: dict[int, Row] = field(default_factory=dict)
    results: dict[int, dict[int, Column]] = field(default_factory=lambda: defaultdict(dict))  # by seat and stage
    attempts: dict[int, Attempt] = field(default_factory=dict)

    @property
    def is_done(self) -> bool:
        return self.sampled == self.group.size and len(self.attempts) == len(self.rows)


class _Flight:
    def __init__(self, policy: Stream, grader: StagedGrader, expander: CaseExpander | None, events: Events) -> None:
        self._policy, self._grader, self._expander, self._events = policy, grader, expander, events
        self._stages = grader.stages()
        self._advice = expander.critic.work(self._sample_aside) if expander and expander.critic else None
        self._places: dict[Attempt, str] = {}
        self._turns: dict[Group, list[_Growing]] = defaultdict(list)  # each tree's latest
        self._unadvised: Counter[Group] = Counter()  # each tree's cases that wait for the critic
        self.busy = _Busy(events.now)

    def open(self, group: Group, place: str) -> None:
        growing = _Growing(group, place)
        self._turns[group.root].append(growing)
        for seat in range(group.size):
            self._sample(group, f"{place}/{seat}", partial(self._sampled, growing, seat))

    def _sample(self, group: Group, place: str, then: Callable[[Sample | None], None]) -> None:
        request = self.busy.until(self._policy.start(group, place))
        self._events.after(request, lambda done: then(self._policy.read(group, done)))

    def _sampled(self, growing: _Growing, seat: int, sample: Sample | None) -> None:
        growing.sampled += 1
        if sample is not None:
            sample.index = seat
            growing.rows[seat] = Row(growing.group, sample)
            self._grade(growing, [seat], singly=True)
        if growing.sampled == growing.group.size and growing.rows:
            self._grade(growing, sorted(growing.rows), singly=False)
        if growing.is_done:
            self._close(growing)

    def _grade(self, growing: _Growing, seats: list[int], singly: bool) -> None:
        rows = [growing.rows[seat] for seat in seats]
        for index, stage in enumerate(self._stages):
            if bool(stage.concurrency) == singly:
                self._events.request(stage, rows, partial(self._graded, growing, seats, index), growing.group.turn)

    def _graded(self, growing: _Growing, seats: list[int], stage: int, results: Sequence[Column]) -> None:
        for seat, result in zip(seats, results, strict=True):
            known = growing.results[seat]
            known[stage] = result
            if len(known) == len(self._stages):
                grade = self._grader.combine([known[index] for index in sorted(known)])
                attempt = growing.attempts[seat] = Attempt(growing.group, growing.rows[seat].sample, grade)
                self._places[attempt] = f"{growing.place}/{seat}"
                self._expand("attempt", [attempt])
        if growing.is_done:
            self._close(growing)

    def _close(self, growing: _Growing) -> None:
        group = growing.group
        group.attempts += [growing.attempts[seat] for seat in sorted(growing.attempts)]
        if group.parent and group.attempts:
            group.parent.retry = group
        self._expand("group", group.attempts)
        self._end_turn(group.root)

    def _end_turn(self, tree: Group) -> None:
        turn = self._turns[tree]
        if self._unadvised[tree] or not all(growing.is_done for growing in turn):
            return
        del self._turns[tree]
        groups = {growing.group for growing in turn}
        self._expand("turn", [attempt for group in tree.walk() if group in groups for attempt in group.attempts])

    def _expand(self, scope: Scope, attempts: Sequence[Attempt]) -> None:
        if not self._expander or self._expander.waits_for != scope or not attempts:
            return
        for case in self._expander.cases(attempts):
            if self._advice is None:
                self._retry(case, None)
            else:
                self._unadvised[case[0].group.root] += 1
                self._events.request(self._advice, [case], partial(self._advised, case), case[0].group.turn)

    def _advised(self, case: Case, advice: Sequence[str | None]) -> None:
        tree = case[0].group.root
        self._unadvised[tree] -= 1
        self._retry(case, advice[0])
        self._end_turn(tree)

    def _retry(self, case: Case, advice: str | None) -> None:
        if self._expander and (group := self._expander.retry(case, advice)):
            self.open(group, self._places[case[0]])

    def _sample_aside(self, make_groups: Callable[[], Sequence[Group]]) -> list[Sample | None]:
        def begin(answer: Future[list[Sample | None]]) -> None:
            groups, samples = make_groups(), dict[int, Sample | None]()

            def keep(index: int, sample: Sample | None) -> None:
                samples[index] = sample
                if len(samples) == len(groups):
                    answer.set_result([samples[index] for index in range(len(groups))])

            for index, group in enumerate(groups):
                self._sample(group, "aside", partial(keep, index))

        return self._events.ask_from_another_thread(begin)


class _Busy:
    """The time during which any of some futures is not done."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.seconds = 0.0
        self._now, self._lock, self._count = now, threading.Lock(), 0

    def until(self, future: Future[Column]) -> Future[Column]:
        with self._lock:
            self.seconds -= 0 if self._count else self._now()
            self._count += 1
        future.add_done_callback(self._end)
        return future

    def _end(self, future: Future[Column]) -> None:
        with self._lock:
            self._count -= 1
            self.seconds += 0 if self._count else self._now()
