"""Every private name of TRL and of transformers' trainer, behind typed interfaces. Nothing else may use one."""

from importlib.metadata import version

from .contract import require_supported_trl

require_supported_trl(version("trl"))
