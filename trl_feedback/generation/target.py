"""A model, and the backend through which it is sampled. Each backend is imported only as it starts."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ..options import require_count
from ..records import Options
from .client import key_for
from .sampler import InferenceSampler, Sampling

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_BATCH_SIZES = {"transformers": 32, "vllm": 512, "openai": 16}


@dataclass(frozen=True)
class Target:
    """The model to sample from, and how it is reached."""

    model: "str | PreTrainedModel"
    backend: str
    base_url: str | None
    api_key_env: str | None
    tokenizer: "PreTrainedTokenizerBase | None"
    loading: Options
    batch_size: int

    @classmethod
    def chosen(
        cls,
        model: "str | os.PathLike[str] | PreTrainedModel",
        backend: str | None,
        base_url: str | None,
        api_key_env: str | None,
        tokenizer: "PreTrainedTokenizerBase | None",
        loading: Options | None,
        batch_size: int | None,
    ) -> Self:
        """Build one from a user's options, each of which must apply to the backend."""
        model = os.fspath(model) if isinstance(model, os.PathLike) else model
        backend = backend or ("openai" if base_url else "transformers")
        if backend not in _BATCH_SIZES:
            raise ValueError(f"backend must be one of {', '.join(_BATCH_SIZES)}, but got {backend!r}.")
        if backend != "transformers" and not isinstance(model, str):
            raise ValueError("A loaded model needs the transformers backend, and its tokenizer as processing_class.")
        if backend == "openai":
            key_for(base_url, None, api_key_env)
        elif base_url or api_key_env:
            option = "base_url" if base_url else "api_key_env"
            raise ValueError(f"{option} is for an endpoint, but the backend is {backend!r}. Leave it unset.")
        if loading and (backend == "openai" or not isinstance(model, str)):
            raise ValueError("model_kwargs is for loading a model, but this one is loaded already. Leave it unset.")
        batch_size = _BATCH_SIZES[backend] if batch_size is None else batch_size
        require_count("batch_size", batch_size)
        return cls(model, backend, base_url, api_key_env, tokenizer, loading or {}, batch_size)

    @property
    def is_endpoint(self) -> bool:
        return self.backend == "openai"

    def start(self, sampling: Sampling) -> InferenceSampler:
        model = self.model
        if self.backend == "transformers" or not isinstance(model, str):
            from . import transformers

            return transformers.start(model, self.tokenizer, sampling, self.loading, self.batch_size)
        if self.backend == "vllm":
            from . import vllm

            return vllm.start(model, self.tokenizer, sampling, self.loading)
        from . import endpoint

        return endpoint.start(model, self.base_url, self.api_key_env, self.tokenizer, sampling, self.batch_size)
