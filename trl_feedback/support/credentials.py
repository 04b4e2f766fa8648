"""Removes keys and passwords from settings that are about to be saved or shown."""

import re
from typing import Any

_NAMES = ("token", "hub_token", "hf_token", "use_auth_token", "api_key")


def without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: None if key in _NAMES else without_credentials(item) for key, item in value.items()}
    if type(value) is str:
        return re.sub(r"^(https?://)[^/@\s]*@", r"\1", value)
    return value
