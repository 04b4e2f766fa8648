"""Reward functions for this package's trainers and for stock `GRPOTrainer`."""

from .code import CodeReward

__all__ = ["CodeReward"]
