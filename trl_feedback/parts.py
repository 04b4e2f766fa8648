"""What a new method is made of. docs/contributing.md builds one."""

from .config import FeedbackConfig, option
from .retry.contexts import Contexts
from .retry.critic import FeedbackSource
from .retry.failures import RetryFailures
from .rewards.leaks import withhold_gold
from .rollouts.loop import grow
from .rollouts.tree import Attempt, Group
from .trainer.method import Comparison, Method, Stateful, Toolkit
from .trainer.retry_config import RetryConfig
from .trainer.trainer import FeedbackTrainer
from .trainer.update.objectives import PairLoss, PolicyLoss
from .trl_compat.hub import Card

__all__ = [
    "Attempt",
    "Card",
    "Comparison",
    "Contexts",
    "FeedbackConfig",
    "FeedbackSource",
    "FeedbackTrainer",
    "Group",
    "Method",
    "PairLoss",
    "PolicyLoss",
    "RetryConfig",
    "RetryFailures",
    "Stateful",
    "Toolkit",
    "grow",
    "option",
    "withhold_gold",
]
