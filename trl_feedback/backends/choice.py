"""Starts the backend that a name asks for. Each is imported only then, since an endpoint needs no torch."""

from typing import TYPE_CHECKING

from .sampling import Backend, Sampling

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from .loading import Loading

BATCH_SIZES = {"transformers": 32, "vllm": 512, "openai": 16}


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
