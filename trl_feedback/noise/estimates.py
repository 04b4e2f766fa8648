"""Error rates from counts."""

from ..scores.error_counts import Counts, Estimates

__all__ = ["Counts", "Estimates"]
