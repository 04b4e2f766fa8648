"""The result of a calibration, its statistics, and its file."""

import json
import math
import os
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path

from ..records import Record
from .rates import Counts, Estimates, Rates

VERSION = 1
Interval = tuple[float, float]


@dataclass(frozen=True)
class Calibration:
    """A verifier's measured error rates. Get one from [`calibrate`], or from a file with `Calibration.load`."""

    counts: Counts
    threshold: float | None = None  # a score passes if it reaches this; `None` for a verifier that gives 0 or 1
    confidence: float = 0.95
    source: str = "labelled"  # or "corrupted", if the wrong answers were made from gold ones
    unscorable: int = 0
    stratum_column: str | None = None
    strata: dict[str, Counts] = field(default_factory=dict)

    @property
    def false_positive_rate(self) -> float:
        return self.counts.false_positives / self.counts.wrong

    @property
    def false_negative_rate(self) -> float:
        return self.counts.false_negatives / self.counts.right

    @property
    def false_positive_interval(self) -> Interval:
        return _interval(self.counts.false_positives, self.counts.wrong, self.confidence)

    @property
    def false_negative_interval(self) -> Interval:
        return _interval(self.counts.false_negatives, self.counts.right, self.confidence)

    @property
    def signal_interval(self) -> Interval:
        """The interval for `1 - fp - fn`. Each rate's interval gets half of the allowed error."""
        wider = replace(self, confidence=(1 + self.confidence) / 2)
        fp, fn = wider.false_positive_interval, wider.false_negative_interval
        return 1 - fp[1] - fn[1], 1 - fp[0] - fn[0]

    def examples_needed(self, precision: float) -> tuple[int, int]:
        """About how many more wrong and right answers would bring each interval within `precision` of its rate."""
        from scipy.stats import norm

        if not 0 < precision < 1:
            raise ValueError(f"precision must be between 0 and 1, but got {precision}.")

        def more(errors: float, total: float) -> int:
            rate, z = (errors + 2) / (total + 4), norm.ppf((1 + self.confidence) / 2)
            return max(math.ceil(z**2 * rate * (1 - rate) / precision**2 + 1 / precision - total), 0)

        return more(*astuple(self.counts)[:2]), more(*astuple(self.counts)[2:])

    def _estimates(self) -> Estimates:
        start = Rates(self.false_positive_rate, self.false_negative_rate).checked()
        return Estimates(start, replace(self.counts), {name: replace(counts) for name, counts in self.strata.items()})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON. The rates and intervals there are for people, and `load` works from the counts."""
        names = ("false_positive_rate", "false_negative_rate", "false_positive_interval", "false_negative_interval")
        content = {"version": VERSION, **{name: getattr(self, name) for name in names}, **asdict(self)}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        partial = Path(f"{os.fspath(path)}.partial")
        partial.write_text(json.dumps(content, indent=2) + "\n")
        partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        try:
            content: Record = json.loads(Path(path).read_text(encoding="utf-8-sig"))
            if content["version"] != VERSION:
                raise ValueError(f"it has format {content['version']}, and this release reads format {VERSION}")
            fields = {name: content[name] for name in cls.__dataclass_fields__}
            strata = {name: Counts(**counts) for name, counts in content["strata"].items()}
            fields.update(counts=Counts(**content["counts"]), strata=strata)
            loaded = cls(**fields)
            for name in ("false_positive_rate", "false_negative_rate"):
                if not math.isclose(content[name], getattr(loaded, name), abs_tol=1e-9):
                    raise ValueError(f"its {name} disagrees with its counts; to choose rates, set them in the config")
            loaded._estimates()
        except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            cause = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"{path} is not a calibration that can be used: {cause}") from error
        return loaded


def _interval(errors: float, total: float, confidence: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    from scipy.stats import binomtest

    interval = binomtest(int(errors), int(total)).proportion_ci(confidence)
    return float(interval.low), float(interval.high)
