"""Language models that critique or judge. Each is a callable from conversations to replies."""

from .endpoint import ChatEndpoint
from .local import LocalChat

__all__ = ["ChatEndpoint", "LocalChat"]
