"""A critic or a judge that is a model in this process."""

import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from ..generation.sampler import Sampling
from ..records import Options
from ..rollouts.scheduling import run
from ..text.prompts import Prompts
from ..text.quoting import Conversation
from .sampled import SamplerChat

if TYPE_CHECKING:
    import torch

_ONE_AT_A_TIME = threading.Lock()  # a judge and a critic may be one model, and are called from two threads


class LocalChat:
    """Replies greedily with a local model, of which each rank holds a whole copy, also under ZeRO-3.

    Args:
        model (`str`):
            A Hub id or a path.
        max_tokens (`int`, *optional*, defaults to `512`):
            Most tokens in a reply.
        batch_size (`int`, *optional*, defaults to `8`):
            Conversations per batch.
        device (`str`, *optional*):
            If `None`, it is this rank's accelerator, or the CPU.
        chat_template_kwargs (`dict`, *optional*):
            For its chat template. `{"enable_thinking": False}` switches Qwen3's thinking off.
        **model_kwargs:
            Passed to `from_pretrained`.
    """

    def __init__(
        self,
        model: str,
        *,
        max_tokens: int = 512,
        batch_size: int = 8,
        device: str | None = None,
        chat_template_kwargs: Options | None = None,
        **model_kwargs: Any,
    ) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        from ..generation.transformers import TransformersSampler, window_of
        from ..sharding.weights import unsharded

        tokenizer = AutoTokenizer.from_pretrained(model)
        with unsharded():
            self._model = AutoModelForCausalLM.from_pretrained(model, **model_kwargs).eval().requires_grad_(False)
        prompts = Prompts.of(tokenizer, window_of(self._model) - max_tokens, chat_template_kwargs)
        sampler = TransformersSampler(
            Sampling(max_tokens), prompts, tokenizer, self._model, batch_size, own_defaults=True
        )
        self._chat = SamplerChat(sampler, prompts)
        self._name, self._device = model, device

    def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        import torch

        device = torch.device(self._device) if self._device else _device_of_rank()
        is_numbered = device.type != "cpu" and device.index is not None
        with _ONE_AT_A_TIME, torch.accelerator.device_index(device.index) if is_numbered else nullcontext():
            self._model.to(device)
            return run(self._chat(conversations), lockstep=True)


def _device_of_rank() -> "torch.device":
    """This rank's device, as the launcher has it. A new thread's current device would always be the first."""
    import torch
    from accelerate import state

    if state.is_initialized():
        return state.PartialState().device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    rank = int(os.environ.get("LOCAL_RANK", -1))
    if accelerator is None or rank < 0:
        return accelerator or torch.device("cpu")
    return torch.device(accelerator.type, rank % torch.accelerator.device_count())
