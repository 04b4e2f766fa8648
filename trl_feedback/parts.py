"""What a new method is made of. docs/contributing.md builds one."""

from .engine.bridge.hub import Card
from .engine.config import FeedbackConfig, option
from .engine.method import Comparison, Method, Toolkit
from .engine.trainer import FeedbackTrainer
from .engine.trees import RetryConfig
from .engine.update.objectives import PairLoss, PolicyLoss
from .retry.contexts import Contexts
from .retry.failures import RetryFailures
from .rollouts.loop import grow
from .rollouts.tree import Attempt, Group

__all__ = [
    "Attempt",
    "Card",
    "Comparison",
    "Contexts",
    "FeedbackConfig",
    "FeedbackTrainer",
    "Group",
    "Method",
    "PairLoss",
    "PolicyLoss",
    "RetryConfig",
    "RetryFailures",
    "Toolkit",
    "grow",
    "option",
]
