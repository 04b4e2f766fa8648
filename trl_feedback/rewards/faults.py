"""Keeps a grader's own faults apart from wrong answers, and stops a run in which they persist."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..options import require_count
from ..rollouts.verdict import Verdict

logger = logging.getLogger(__name__)

_MOST_FOR_ONE_TASK = 16  # a bad task faults on every attempt, which says nothing of the grader


@dataclass(frozen=True)
class Fault:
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
        log_metric: Callable[[str, float], None] | None,
    ) -> list[Verdict | None]:
        """Turn faults into `None`, which is unscorable. `tasks` has what tells each result's task from others."""
        faults = [result for result in results if isinstance(result, Fault)]
        self.latest = [fault.cause for fault in faults]
        if log_metric and results:
            log_metric(f"rewards/{self._name}/fault_rate", len(faults) / len(results))
        for cause in list(dict.fromkeys(self.latest))[:3]:
            logger.warning(f"{self._name} could not score an attempt: {cause}")
        run = self._run + Counter(hash(repr(task)) for task in tasks) if len(faults) == len(results) else Counter()
        self._run = run
        if faults and sum(min(count, _MOST_FOR_ONE_TASK) for count in run.values()) >= self._limit:
            raise RuntimeError(
                f"{self._name} failed on {run.total()} attempts in a row. Last cause: {faults[-1].cause}"
            )
        return [None if isinstance(result, Fault) else result for result in results]
