"""Checks options, refuses those that cannot work, and takes the secrets out of those that are saved."""

import re
from typing import Any


def require_count(name: str, value: int | None, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but got {value!r}.")


def refuse(option: str, reason: str, fix: str) -> ValueError:
    """The error for an option that is not supported, with the reason and what to do instead."""
    return ValueError(f"trl_feedback does not support {option}: {reason}. {fix}.")


_NAMES = ("token", "hub_token", "hf_token", "use_auth_token", "api_key")


def without_credentials(value: Any) -> Any:
    """A copy of a value without the tokens and keys in its dicts, or the password in its URL."""
    if isinstance(value, dict):
        return {key: None if key in _NAMES else without_credentials(item) for key, item in value.items()}
    if type(value) is str:
        return re.sub(r"^(https?://)[^/@\s]*@", r"\1", value)
    return value


def require_seconds(name: str, value: float | None) -> None:
    if not 0 <= (value or 0) < float("inf"):
        raise ValueError(f"{name} must be a number of seconds, or 0 for no limit, but got {value!r}.")
