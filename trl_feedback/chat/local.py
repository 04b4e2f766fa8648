"""A model in this process."""

from collections.abc import Sequence
from typing import Any

from ..rollouts.tree import as_text
from .endpoint import Conversation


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
            If `None`, it is this process's accelerator when it is called, or the CPU.
        **model_kwargs:
            Passed to `from_pretrained`.
    """

    def __init__(
        self, model: str, *, max_tokens: int = 512, batch_size: int = 8, device: str | None = None, **model_kwargs: Any
    ) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        from ..engine.bridge.patching import unsharded
        from ..text.replies import ReplyReader, stop_tokens
        from ..text.tools import TextTools

        self._tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        with unsharded():
            self._model = AutoModelForCausalLM.from_pretrained(model, **model_kwargs).eval().requires_grad_(False)
        self._endings = stop_tokens(self._tokenizer, self._model.generation_config.eos_token_id)
        self._reader = ReplyReader(self._tokenizer)
        self._name, self._text = model, TextTools(self._tokenizer)
        self._max_tokens, self._batch_size, self._device = max_tokens, batch_size, device

    def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        import torch

        model, tokenizer = self._model, self._tokenizer
        model.to(self._device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        room = getattr(model.config, "max_position_embeddings", 2**20) - self._max_tokens
        replies: list[str] = []
        for start in range(0, len(conversations), self._batch_size):
            prompts = [self._text.as_prompt(turns, room) for turns in conversations[start : start + self._batch_size]]
            options = {"padding": True, "return_tensors": "pt"}
            if tokenizer.chat_template:
                inputs = tokenizer.apply_chat_template(prompts, add_generation_prompt=True, return_dict=True, **options)
            else:
                inputs = tokenizer(prompts, **options)
            settings = {"do_sample": False, "max_new_tokens": self._max_tokens, "pad_token_id": tokenizer.pad_token_id}
            ids = model.generate(**inputs.to(model.device), **settings, eos_token_id=self._endings, synced_gpus=False)
            width = inputs["input_ids"].size(1)
            replies += [self._read(row[:width], row[width:]) for row in ids.tolist()]
        return [reply.strip() or None for reply in replies]

    def _read(self, context: list[int], ids: list[int]) -> str:
        end = next((index for index, token in enumerate(ids) if token in self._endings), None)
        reply = self._reader.read(context, ids[:end], bool(self._tokenizer.chat_template), truncated=end is None)
        return as_text(reply.completion)
