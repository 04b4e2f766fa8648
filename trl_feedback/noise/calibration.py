"""A calibration. It lives in `scores`, since MURPHY uses it too."""

from ..scores.calibration import Calibration

__all__ = ["Calibration"]
