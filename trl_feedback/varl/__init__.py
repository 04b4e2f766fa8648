"""VARL: correct answers that also look like human demonstrations (arXiv 2607.01181)."""

from .edits import edit_distance, edit_shape
from .features import SummaryFeatures, raw_text

__all__ = ["SummaryFeatures", "edit_distance", "edit_shape", "raw_text"]
