"""The range of TRL releases whose private interface the engine is written against."""

SUPPORTED = "1.20"


def require_supported_trl(installed: str) -> None:
    if installed.split(".")[:2] != SUPPORTED.split("."):
        raise ImportError(
            f"trl_feedback needs TRL {SUPPORTED}.x, but {installed} is installed. Its trainers call private parts of "
            f"GRPOTrainer, which change between releases. Run: pip install 'trl~={SUPPORTED}.0'"
        )
