"""The critic or judge that a command's options name."""

from pathlib import Path

from ..rewards.naming import load_named
from ..text.quoting import Chat
from .endpoint import ChatEndpoint
from .local import LocalChat


def named_chat(
    name: str,
    base_url: str | None,
    is_remote: bool = False,
    thinking: bool = True,
    local_max_tokens: int = 512,
    api_key_env: str | None = None,
) -> Chat:
    """A model at an endpoint, the user's function as `file.py:name` or `module:name`, or a local model."""
    template_options = None if thinking else {"enable_thinking": False}
    if base_url or is_remote:
        return ChatEndpoint(name, base_url, api_key_env=api_key_env, chat_template_kwargs=template_options)
    if api_key_env:
        raise ValueError(f"A key's variable is named for {name}, which is not at an endpoint. Give its base_url too.")
    if ":" not in name or Path(name).exists():
        return LocalChat(name, max_tokens=local_max_tokens, chat_template_kwargs=template_options)
    if not thinking:
        raise ValueError(f"Thinking cannot be switched off for {name}, which is a function. Leave that option unset.")
    return load_named(name, "the judge or critic")
