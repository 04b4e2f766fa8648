"""MulFeRL: verbal feedback for groups in which every attempt failed (arXiv 2601.22900)."""

from ..retry.providers import CriticFeedback, VerifierFeedback
from .slot import SlotTemplate

__all__ = ["CriticFeedback", "SlotTemplate", "VerifierFeedback"]
