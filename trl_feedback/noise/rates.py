"""A verifier's error rates, their estimates from counts of its mistakes, and the reward that undoes them. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

from ..records import Record
from ..rollouts.advantages import Array


class Rates(NamedTuple):
    """How often a verifier passes a wrong answer, and how often it fails a right one."""

    false_positive: float
    false_negative: float

    @property
    def signal(self) -> float:
        """`J = 1 - fp - fn`: how much more often a right answer passes than a wrong one."""
        return 1.0 - self.false_positive - self.false_negative

    def checked(self) -> "Rates":
        if not (self.false_positive >= 0 and self.false_negative >= 0 and self.signal > 1e-9):
            raise ValueError(
                f"false_positive_rate={self.false_positive} and false_negative_rate={self.false_negative} must be at "
                "least 0 and sum to less than 1. A verifier whose rates sum to 1 or more carries no usable signal."
            )
        return self


def debias(verdicts: Array, rates: Rates) -> Array:
    """`r^ = (r - fp) / J`, whose expectation is the true reward."""
    return (verdicts - rates.false_positive) / rates.signal


RATE_COLUMNS = ("false_positive_rate", "false_negative_rate")
SHRINKAGE = 20.0  # a prior rate counts as this many examples
MIN_SIGNAL = 0.05  # estimates are scaled back to keep `1 - fp - fn` at least this


@dataclass
class Counts:
    """A verifier's mistakes, with the numbers of wrong and right answers that it was tried on."""

    false_positives: float = 0
    wrong: float = 0
    false_negatives: float = 0
    right: float = 0

    def add(self, passed: bool, is_right: bool) -> None:
        self.false_positives += passed and not is_right
        self.false_negatives += is_right and not passed
        self.wrong += not is_right
        self.right += is_right

    def toward(self, prior: Rates) -> Rates:
        """The rates that these counts give, shrunk toward a prior."""
        fp = (self.false_positives + SHRINKAGE * prior.false_positive) / (self.wrong + SHRINKAGE)
        fn = (self.false_negatives + SHRINKAGE * prior.false_negative) / (self.right + SHRINKAGE)
        limit = max(1 - MIN_SIGNAL, sum(prior))
        scale = limit / (fp + fn) if fp + fn > limit else 1.0
        return Rates(fp * scale, fn * scale)


@dataclass
class Estimates:
    """Estimated rates: overall counts shrunk toward the starting rates, and each stratum's toward the overall."""

    start: Rates
    overall: Counts = field(default_factory=Counts)
    strata: dict[str, Counts] = field(default_factory=dict)

    def rates(self, stratum: str | None = None) -> Rates:
        overall = self.overall.toward(self.start) if any(astuple(self.overall)) else self.start
        return self.strata[stratum].toward(overall) if stratum in self.strata else overall

    def rates_for(self, task: Record, stratum_column: str | None, where: str = "A task") -> Rates:
        """The task's own columns, or else the estimates for its stratum."""
        if stratum_column and stratum_column not in task:
            raise ValueError(f"{where} has no stratum column {stratum_column!r}. Its columns are {sorted(task)}.")
        try:
            rates = list(self.rates(str(task[stratum_column]) if stratum_column else None))
            for place, column in enumerate(RATE_COLUMNS):
                if task.get(column) is not None:
                    rates[place] = float(task[column])
            return Rates(*rates).checked()
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from error

    def check_tasks(self, tasks: Sequence[Record], stratum_column: str | None) -> None:
        has_rates = len(tasks) and any(column in tasks[0] for column in RATE_COLUMNS)
        for row in range(len(tasks) if has_rates else min(len(tasks), 1)):
            self.rates_for(tasks[row], stratum_column, f"Dataset row {row}")

    def observe(self, checks: Iterable[tuple[str | None, bool, bool]], decay: float) -> None:
        """Fade all earlier evidence by `decay`, and add (stratum, whether it passed, whether it was right)."""
        self.overall = Counts(*(decay * count for count in astuple(self.overall)))
        self.strata = {name: Counts(*(decay * n for n in astuple(counts))) for name, counts in self.strata.items()}
        for stratum, passed, is_right in checks:
            self.overall.add(passed, is_right)
            if stratum is not None:
                self.strata.setdefault(stratum, Counts()).add(passed, is_right)

    def state(self) -> Record:
        strata = {name: astuple(counts) for name, counts in self.strata.items()}
        return {"start": self.start, "overall": astuple(self.overall), "strata": strata}

    @classmethod
    def from_state(cls, state: Record) -> "Estimates":
        strata = {name: Counts(*counts) for name, counts in state["strata"].items()}
        return cls(Rates(*state["start"]), Counts(*state["overall"]), strata)
