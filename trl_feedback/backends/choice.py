"""Starts the backend that a name asks for. Each is imported only then, since an endpoint needs no torch."""

from typing import TYPE_CHECKING

from .sampling import Backend, Sampling

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from .loading import Loading

BATCH_SIZES = {"transformers": 32, "vllm": 512, "openai": 16}


def chosen(name: str | None, model: "str | PreTrainedModel", base_url: str | None) -> str:
    name = name or ("openai" if base_url else "transformers")
    if name not in BATCH_SIZES:
        raise ValueError(f"backend must be one of {', '.join(BATCH_SIZES)}, but got {name!r}.")
    if base_url and name != "openai":
        raise ValueError(f"base_url is for an endpoint, but the backend is {name!r}. Leave one of them unset.")
    if name != "transformers" and not isinstance(model, str):
        raise ValueError("A loaded model needs the transformers backend, and its tokenizer as processing_class.")
    return name


def start(
    name: str,
    model: "str | PreTrainedModel",
    sampling: Sampling,
    *,
    tokenizer: "PreTrainedTokenizerBase | None",
    loading: "Loading",
    base_url: str | None,
    batch_size: int,
) -> Backend:
    if name == "transformers" or not isinstance(model, str):
        from . import transformers

        return transformers.backend(model, tokenizer, sampling, loading, batch_size)
    if name == "vllm":
        from . import vllm

        return vllm.backend(model, tokenizer, sampling, loading)
    from . import endpoint

    return endpoint.backend(model, base_url, sampling, batch_size)
