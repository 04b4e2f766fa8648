"""Noise-corrected GRPO: learning from a verifier that is sometimes wrong (arXiv 2510.18924)."""

from ..scores.calibration import Calibration
from .calibrate import calibrate
from .flipping import FlippedVerifier

__all__ = ["Calibration", "FlippedVerifier", "calibrate"]
