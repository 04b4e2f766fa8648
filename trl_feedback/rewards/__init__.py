"""Reward functions for this package's trainers and for stock `GRPOTrainer`."""

from .code import CodeReward
from .command import CommandReward, run_command
from .countdown import CountdownReward
from .judge import JudgeReward, PairwiseJudgeReward
from .kinds import MixedReward
from .maths import MathReward

__all__ = [
    "CodeReward",
    "CommandReward",
    "CountdownReward",
    "JudgeReward",
    "MathReward",
    "MixedReward",
    "PairwiseJudgeReward",
    "run_command",
]
