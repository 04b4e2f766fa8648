"""Error rates from counts. They live in `scores`, since MURPHY uses them too."""

from ..scores.error_counts import Counts, Estimates

__all__ = ["Counts", "Estimates"]
