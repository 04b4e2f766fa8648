"""The feedback providers. They live in `retry`, since MURPHY uses them too. Pickles name this path."""

from ..retry.providers import CriticFeedback, VerifierFeedback

__all__ = ["CriticFeedback", "VerifierFeedback"]
