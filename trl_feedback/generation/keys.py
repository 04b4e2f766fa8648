"""Which key an endpoint is sent."""

import os
import re
from urllib.parse import urlsplit


def is_openai(base_url: str | None) -> bool:
    """Whether OpenAI's environment variables are meant for it: it is OpenAI, or it is `OPENAI_BASE_URL`."""
    if not base_url or base_url.rstrip("/") == os.environ.get("OPENAI_BASE_URL", "").rstrip("/"):
        return True
    address = urlsplit(base_url)
    return address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")


def key_for(base_url: str | None, api_key: str | None, api_key_env: str | None) -> str:
    """The key that is given, or that in the variable that is named, or OpenAI's where it belongs. It may be empty."""
    if api_key and api_key_env:
        raise ValueError("api_key and api_key_env both give a key. Leave one of them unset.")
    if api_key_env:
        api_key = os.environ.get(api_key_env, "").strip()
        if not api_key:
            is_name = re.fullmatch(r"[A-Z][A-Z0-9_]*", api_key_env)  # anything else may be the key itself
            named = api_key_env if is_name else "the one that it names"
            raise ValueError(f"api_key_env must name a variable that holds the key, but {named} is not set.")
    elif not api_key and is_openai(base_url):
        api_key = os.environ.get("OPENAI_API_KEY")
    key = (api_key or "").strip()
    if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
        raise ValueError("OpenAI needs a key. Set OPENAI_API_KEY, or give another server's base_url.")
    if not (key.isascii() and key.isprintable()):  # the HTTP client's own error would quote it
        raise ValueError("The endpoint's key has a line break, or a character that is not ASCII. Copy it again.")
    return key
