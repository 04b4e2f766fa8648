"""The trainer that all methods share."""

from . import bridge  # noqa: F401  (it checks TRL's version before anything imports TRL)
