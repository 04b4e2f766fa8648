"""The path by which a checkpoint of a user's own method names `FeedbackConfig`."""

from ..config import FeedbackConfig

__all__ = ["FeedbackConfig"]
