"""What is known of a model's training, and whether a backend can prompt it in the same way."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ..generation.inference_config import FILE, InferenceConfig, find_file, inference_config_of
from ..generation.target import Target
from ..generation.tools import TOOL_TIMEOUT, Factories, Toolbox, named_factory, named_tools
from ..text.replies import Tool

UNTRAINED = InferenceConfig(prompt_format="chat")  # of a model that this package did not train


def saved_model(target: Target, settings_from: str | os.PathLike[str] | None) -> str | None:
    """The folder or Hub id that speaks for an endpoint's model. Its name tells nothing, unless it is a folder."""
    if settings_from is not None:
        return os.fspath(settings_from)
    return str(target.model) if os.path.isdir(str(target.model)) else None


def trained_config(target: Target, settings_from: str | os.PathLike[str] | None) -> InferenceConfig | None:
    """How the model was prompted in training, or `None` if this package did not train it."""
    if settings_from is None and not target.is_endpoint:
        inference = inference_config_of(target.model, target.loading)
        if inference is None and getattr(target.model, "peft_config", None):
            raise ValueError(
                "A loaded adapter does not say how it was trained, or on what. Pass its folder or Hub id as the model, "
                "or as settings_from."
            )
        return inference
    source = saved_model(target, settings_from)
    inference = inference_config_of(source, {"token": target.loading.get("token")}) if source else None
    if inference is None and settings_from is not None:
        raise FileNotFoundError(f"settings_from={source!r} is not a model with a {FILE}.")
    return inference


def toolbox_for(
    tools: Sequence[Tool | str] | None,
    factory: Factories | str | None,
    timeout: float | None,
    max_iterations: int | None,
) -> Toolbox | None:
    """The toolbox that a user's options describe, if they give tools or environments."""
    if tools or factory is not None:
        return Toolbox(named_tools(tools), named_factory(factory), TOOL_TIMEOUT if timeout is None else timeout)
    for name, value in {"tool_timeout": timeout, "max_tool_calling_iterations": max_iterations}.items():
        if value is not None:
            raise ValueError(f"{name} has no effect without tools or environment_factory. Leave it unset.")
    return None


def check_inference_config(
    target: Target, inference: InferenceConfig, max_turns: int, toolbox: Toolbox | None, without_tools: bool
) -> None:
    """Refuse to prompt a model otherwise than in its training, unless the user has asked for that."""
    missing = [name for name in inference.tools if name not in (toolbox.names if toolbox else ())]
    if missing and not without_tools:
        raise ValueError(
            f"The model was trained with tools ({', '.join(missing)}). Pass them as tools or environment_factory or, "
            "to sample it without them, set without_tools=True, or --without_tools."
        )
    if target.is_endpoint and max_turns > 1 and inference.feedback_placement == "slot":
        raise ValueError(
            "The model was trained with feedback at the start of its own reply, which an endpoint cannot be given. "
            'Sample it with backend="vllm", or set feedback_template="{feedback}" to send feedback as a new turn.'
        )
    if target.is_endpoint and max_turns > 1 and inference.max_context_length and target.tokenizer is None:
        raise ValueError(
            f"max_context_length={inference.max_context_length} is in tokens, which an endpoint does not count. Set "
            "settings_from to a saved model that has its tokenizer, or pass that as processing_class."
        )


def with_tokenizer(target: Target, settings_from: str | os.PathLike[str] | None) -> Target:
    """The target with the saved model's tokenizer, if it is an endpoint, which counts no tokens itself."""
    source = saved_model(target, settings_from) if target.is_endpoint and target.tokenizer is None else None
    if not source or find_file(source, "tokenizer_config.json", {}) is None:
        return target
    from ..generation.loading import load_tokenizer

    return replace(target, tokenizer=load_tokenizer(source, {}))
