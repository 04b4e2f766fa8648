"""The trainer that all methods share. It is the only part of the package that touches TRL's private names."""

from importlib.metadata import version

from .contract import require_supported_trl

require_supported_trl(version("trl"))
