"""Reward functions for this package's trainers and for stock `GRPOTrainer`."""

from .code import CodeReward
from .maths import MathReward

__all__ = ["CodeReward", "MathReward"]
