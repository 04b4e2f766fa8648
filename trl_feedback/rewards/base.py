"""What the built-in rewards share: they keep their own faults apart from wrong answers, and may own processes."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from ..options import require_count
from ..rollouts.verdict import Verdict
from ..sandbox.pool import Helper, Pool

logger = logging.getLogger(__name__)

LogMetric: TypeAlias = Callable[[str, float], None]  # TRL's `log_metric`
_MOST_FOR_ONE_TASK = 16  # a bad task faults on every attempt, which says nothing of the grader


@dataclass(frozen=True)
class Fault:
    """A failure of the grader itself, which says nothing about the attempt."""

    cause: str


class FaultCounter:
    """Counts the faults since a grader last scored an attempt, and raises once they reach a limit."""

    def __init__(self, name: str, limit: int) -> None:
        require_count("max_consecutive_faults", limit)
        self._name, self._limit = name, limit
        self._run = Counter[int]()  # by the hash of their task
        self.latest: list[str] = []  # the causes of the last call's faults

    def settle(
        self,
        results: Sequence[Verdict | Fault],
        tasks: Sequence[object],
        log_metric: LogMetric | None,
    ) -> list[Verdict | None]:
        """Turn faults into `None`, which is unscorable. `tasks` has what tells each result's task from others."""
        faults = [result for result in results if isinstance(result, Fault)]
        self.latest = [fault.cause for fault in faults]
        if log_metric and results:
            log_metric(f"rewards/{self._name}/fault_rate", len(faults) / len(results))
        for cause in list(dict.fromkeys(self.latest))[:3]:
            logger.warning(f"{self._name} could not score an attempt: {cause}")
        run = Counter[int]()
        if len(faults) == len(results):
            run = self._run + Counter(hash(repr(task)) for task in tasks)
        self._run = run
        if faults and sum(min(count, _MOST_FOR_ONE_TASK) for count in run.values()) >= self._limit:
            raise RuntimeError(
                f"{self._name} failed on {run.total()} attempts in a row. Last cause: {faults[-1].cause}"
            )
        return [None if isinstance(result, Fault) else result for result in results]


class BaseReward:
    """A reward function that has a name, by which TRL logs it, and counts its faults."""

    def __init__(self, max_consecutive_faults: int) -> None:
        self.__name__ = type(self).__name__
        self._faults = FaultCounter(self.__name__, max_consecutive_faults)


class PooledReward(BaseReward):
    """A reward function that grades in a pool of helper processes."""

    _pool: Pool[Helper]

    @property
    def _concurrency(self) -> int:
        return self._pool.size

    def close(self) -> None:
        """End the workers now. They start again if they are needed."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
