"""The options that choose who gives feedback."""

from dataclasses import dataclass

from ...chat.choice import named_chat
from ...config import option
from ...retry.critic import Provider
from ...retry.providers import CriticFeedback
from ...rewards.naming import load_named
from .settings import TaskArguments


@dataclass
class CriticArguments(TaskArguments):
    """The options of a recipe whose method can ask a critic."""

    feedback_source: str = option(
        "auto",
        "Who gives feedback. 'auto' is feedback_model if there is one, or else the verifier; in MulFeRL, the policy "
        "if the verifier does not explain.",
        choices=["auto", "verifier", "policy", "local", "endpoint"],
    )
    feedback_provider: str | None = option(None, "Your own provider, as FILE.py:NAME or MODULE:NAME.")
    feedback_model: str | None = option(None, "The local or endpoint model's name.")
    feedback_base_url: str | None = option(None, "The endpoint.")
    feedback_api_key_env: str | None = option(None, "The environment variable that holds its key.")
    feedback_thinking: bool = option(True, "Whether that model may think aloud, where its chat template has a switch.")


def critic_for(script: CriticArguments, explains: bool = True) -> Provider | None:
    """The feedback provider, or `None` for the verifier alone.

    `explains` is whether the verifier can be expected to say what went wrong.
    """
    source = script.feedback_source
    if script.feedback_provider:
        if source != "auto":
            raise ValueError(f"--feedback_provider and --feedback_source {source} both give feedback. Use one.")
        return load_named(script.feedback_provider, "--feedback_provider")
    if source == "auto" and script.feedback_model:
        source = "endpoint" if script.feedback_base_url else "local"
    if source in ("local", "endpoint"):
        if not script.feedback_model:
            raise ValueError(f"--feedback_source {source} needs --feedback_model.")
        url, key = (script.feedback_base_url, script.feedback_api_key_env) if source == "endpoint" else (None, None)
        chat = named_chat(script.feedback_model, url, source == "endpoint", script.feedback_thinking, api_key_env=key)
        return CriticFeedback(chat)
    return None if source == "verifier" or (source == "auto" and explains) else CriticFeedback()
