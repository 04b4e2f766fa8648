"""Samples from a transformers model that no trainer holds."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase
from trl.trainer.utils import pad

from ..rollouts.tree import Group
from ..text.prompts import Prompts
from ..text.replies import ReplyReader, stop_tokens
from .loading import Loading, adapter_config, load_adapter, load_tokenizer
from .sampling import Backend, Sampling, seed_of
from .tokens import Generated, TokenPolicy, up_to_stop


class TransformersGenerator:
    """With `own_defaults`, the model's generation config counts too. Without, it samples as the other backends do."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        sampling: Sampling,
        batch_size: int,
        own_defaults: bool = False,
    ) -> None:
        self._model, self._sampling, self._batch_size = model, sampling, batch_size
        self._pad = tokenizer.pad_token_id or 0
        self._stops = stop_tokens(tokenizer, model.generation_config.eos_token_id)
        self._options = {} if own_defaults else _without_defaults(model)
        self._options |= {"do_sample": sampling.temperature > 0}
        self._options |= {"eos_token_id": self._stops or None, "pad_token_id": self._pad, "use_cache": True}
        if sampling.temperature > 0:
            self._options |= {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}

    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        order = sorted(range(len(seats)), key=lambda row: len(seats[row].prompt_ids))
        generated: dict[int, Generated] = {}
        with self._seeded(seed_of(seats[0])), _evaluating(self._model):
            for start in range(0, len(order), self._batch_size):
                rows = order[start : start + self._batch_size]
                batch = self._batch([seats[row].prompt_ids.tolist() for row in rows])
                generated.update(zip(rows, batch, strict=True))
        return [generated[row] for row in range(len(seats))]

    def _batch(self, contexts: list[list[int]]) -> list[Generated]:
        rows = [torch.tensor(ids, device=self._model.device) for ids in contexts]
        ids = pad(rows, self._pad, "left")
        mask = pad(list(map(torch.ones_like, rows)), 0, "left")
        generate: Callable[..., torch.Tensor] = self._model.generate  # type: ignore[assignment]
        length = {"max_new_tokens": self._sampling.reply_length(window_of(self._model) - ids.size(1))}
        outputs = generate(input_ids=ids, attention_mask=mask, synced_gpus=False, **self._options | length)
        return [up_to_stop(row, self._stops) for row in outputs[:, ids.size(1) :].tolist()]

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        if self._sampling.temperature == 0:
            yield
            return
        with torch.random.fork_rng(range(torch.accelerator.device_count())):
            torch.manual_seed(seed)
            yield


def _without_defaults(model: PreTrainedModel) -> dict[str, float | list[int] | None]:
    """Options of `generate` that undo the model's generation config."""
    settings = [name for name in model.generation_config.to_diff_dict() if not name.startswith(("_", "transformers"))]
    return dict.fromkeys(settings) | {"num_beams": 1, "num_return_sequences": 1}


@contextmanager
def _evaluating(model: PreTrainedModel) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


def load(model: str, loading: Loading) -> PreTrainedModel:
    placement = {"device_map": "auto", "dtype": "auto"} if torch.accelerator.is_available() else {"dtype": "float32"}
    if adapter_config(model, loading):
        return load_adapter(model, placement | loading)  # type: ignore[return-value]
    return AutoModelForCausalLM.from_pretrained(model, **placement | loading)


def window_of(model: PreTrainedModel) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


def backend(
    model: str | PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase | None,
    sampling: Sampling,
    loading: Loading,
    batch_size: int,
) -> Backend:
    if tokenizer is None:
        tokenizer = load_tokenizer(model if isinstance(model, str) else str(model.name_or_path), loading)
    loaded, reader = load(model, loading) if isinstance(model, str) else model, ReplyReader(tokenizer)
    prompts = Prompts.of(tokenizer, sampling.room_in(window_of(loaded)), sampling.chat_template_kwargs)

    def sampled_with(sampling: Sampling) -> Backend:
        generator = TransformersGenerator(loaded, tokenizer, sampling, batch_size)
        return Backend(TokenPolicy(generator, reader), prompts, sampled_with, tokenizer)

    return sampled_with(sampling)
