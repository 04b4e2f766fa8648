"""How an option that would not work as it does in TRL is refused."""


def refuse(option: str, reason: str, fix: str) -> ValueError:
    return ValueError(f"trl_feedback does not support {option}: {reason}. {fix}.")
