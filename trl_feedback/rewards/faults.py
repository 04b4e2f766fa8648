"""Keeps a grader's own faults apart from wrong answers, and stops a run in which they persist."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..rollouts.verdict import Verdict
from ..support.counts import require_count

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fault:
    cause: str


class FaultCounter:
    def __init__(self, name: str, limit: int) -> None:
        require_count("max_consecutive_faults", limit)
        self._name, self._limit = name, limit
        self._run = 0
        self.latest: list[str] = []  # the causes of the last call's faults

    def settle(
        self, results: Sequence[Verdict | Fault], log_metric: Callable[[str, float], None] | None
    ) -> list[Verdict | None]:
        """Turn faults into `None`, which is unscorable."""
        faults = [result for result in results if isinstance(result, Fault)]
        self.latest = [fault.cause for fault in faults]
        if log_metric and results:
            log_metric(f"rewards/{self._name}/fault_rate", len(faults) / len(results))
        for cause in list(dict.fromkeys(self.latest))[:3]:
            logger.warning(f"{self._name} could not score an attempt: {cause}")
        # One bad task faults a whole group, so only calls in which nothing at all was scored make a run.
        self._run = self._run + len(faults) if len(faults) == len(results) else 0
        if faults and self._run >= self._limit:
            raise RuntimeError(f"{self._name} failed on {self._run} attempts in a row. Last cause: {faults[-1].cause}")
        return [None if isinstance(result, Fault) else result for result in results]
