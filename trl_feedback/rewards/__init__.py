"""Reward functions for this package's trainers and for stock `GRPOTrainer`."""

from .code import CodeReward
from .countdown import CountdownReward
from .judge import JudgeReward, PairwiseJudgeReward
from .kinds import MixedReward
from .maths import MathReward

__all__ = ["CodeReward", "CountdownReward", "JudgeReward", "MathReward", "MixedReward", "PairwiseJudgeReward"]
