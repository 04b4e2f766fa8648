"""Noise-corrected GRPO: learning from a verifier that is sometimes wrong (arXiv 2510.18924)."""

from .calibrate import calibrate
from .calibration import Calibration
from .flipping import FlippedVerifier

__all__ = ["Calibration", "FlippedVerifier", "calibrate"]
