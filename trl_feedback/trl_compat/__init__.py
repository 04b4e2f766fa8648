"""Every private name of TRL and of transformers' trainer, behind typed interfaces. Nothing else may use one."""

from importlib.metadata import version

SUPPORTED = "1.20"


def require_supported_trl(installed: str) -> None:
    if installed.split(".")[:2] != SUPPORTED.split("."):
        raise ImportError(
            f"trl_feedback needs TRL {SUPPORTED}.x, but {installed} is installed. Its trainers call private parts of "
            f"GRPOTrainer, which change between releases. Run: pip install 'trl~={SUPPORTED}.0'"
        )


require_supported_trl(version("trl"))
