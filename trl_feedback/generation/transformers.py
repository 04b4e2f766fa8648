"""Samples from a transformers model that no trainer holds."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase
from trl.trainer.utils import pad

from ..packing import decoding
from ..records import Options
from ..rollouts.batching import Batcher
from ..rollouts.tree import Group, Sample
from ..text.prompts import Prompts
from ..text.replies import ReplyReader, stop_tokens
from .loading import adapter_config, load_adapter, load_tokenizer, without_dropout
from .sampler import Generated, InferenceSampler, Sampling, seed_of


@dataclass(frozen=True)
class TransformersSampler(InferenceSampler):
    """Samples each turn in padded batches of like length."""

    tokenizer: PreTrainedTokenizerBase
    model: PreTrainedModel
    batch_size: int
    own_defaults: bool = False  # whether the model's generation config counts, which no other backend would follow
    shares_prefixes: bool = False  # whether `decoding` suits the model
    lockstep = True

    async def sample(self, group: Group, index: int) -> Sample:
        return await self._batcher.one(group)

    @cached_property
    def _batcher(self) -> Batcher[Group, Sample]:
        return Batcher(self._sample_turn)

    @cached_property
    def _reader(self) -> ReplyReader:
        return ReplyReader(self.tokenizer)

    def _sample_turn(self, groups: Sequence[Group]) -> list[Sample]:
        order = sorted(range(len(groups)), key=lambda row: len(groups[row].prompt_ids))
        generated: dict[int, Generated] = {}
        with self._seeded(seed_of(groups[0])), without_dropout(self.model), decoding.without_cudnn():
            for start in range(0, len(order), self.batch_size):
                rows = order[start : start + self.batch_size]
                batch = self._limited(groups[row] for row in rows)._generate(
                    [groups[row].prompt_ids.tolist() for row in rows]
                )
                generated.update(zip(rows, batch, strict=True))
        return [self._as_sample(generated[row], group) for row, group in enumerate(groups)]

    def _limited(self, groups: Iterable[Group]) -> "TransformersSampler":
        """This sampler, with no longer replies than any of the groups has room for."""
        limits = [group.max_tokens or 0 for group in groups]
        if not all(limits):
            return self
        return replace(self, sampling=replace(self.sampling, max_completion_length=max(limits)))

    @cached_property
    def _stops(self) -> list[int]:
        return stop_tokens(self.tokenizer, self.model.generation_config.eos_token_id)

    def _as_sample(self, generated: Generated, group: Group) -> Sample:
        """Its text lacks the token that ended it, which need not be a special one."""
        ids = generated.ids
        sample = generated._replace(ids=ids[:-1] if ids and ids[-1] in self._stops else ids).as_sample(
            group, self._reader
        )
        sample.ids = np.asarray(ids, np.int32)
        return sample

    def _generate(self, contexts: list[list[int]]) -> list[Generated]:
        model, sampling, pad_id = self.model, self.sampling, self.tokenizer.pad_token_id or 0
        rows = [torch.tensor(ids, device=model.device) for ids in contexts]
        ids, mask = pad(rows, pad_id, "left"), pad(list(map(torch.ones_like, rows)), 0, "left")
        stops = self._stops
        options: Options = {} if self.own_defaults else _without_defaults(model)
        options |= {"eos_token_id": stops or None, "pad_token_id": pad_id, "use_cache": True, "do_sample": False}
        options["max_new_tokens"] = sampling.reply_length(window_of(model) - ids.size(1))
        if sampling.temperature > 0:
            options |= {"do_sample": True, "temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}
        if self.shares_prefixes and sampling.max_completion_length:  # its cache is made whole at the start
            options["custom_generate"] = decoding.decode
        generate: Callable[..., torch.Tensor] = model.generate  # type: ignore[assignment]
        outputs = generate(input_ids=ids, attention_mask=mask, synced_gpus=False, **options)
        return [_up_to_stop(row, stops) for row in outputs[:, ids.size(1) :].tolist()]

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        if self.sampling.temperature == 0:
            yield
            return
        with torch.random.fork_rng(range(torch.accelerator.device_count())):
            torch.manual_seed(seed)
            yield


def _up_to_stop(ids: Sequence[int], stops: Sequence[int]) -> Generated:
    """A row without what pads it."""
    for index, token in enumerate(ids):
        if token in stops:
            return Generated(ids[: index + 1], truncated=False)
    return Generated(ids, truncated=True)


def _without_defaults(model: PreTrainedModel) -> dict[str, float | list[int] | None]:
    """Options of `generate` that undo the model's generation config."""
    settings = [name for name in model.generation_config.to_diff_dict() if not name.startswith(("_", "transformers"))]
    return dict.fromkeys(settings) | {"num_beams": 1, "num_return_sequences": 1}


def load(model: str, loading: Options) -> PreTrainedModel:
    placement = {"device_map": "auto", "dtype": "auto"} if torch.accelerator.is_available() else {"dtype": "float32"}
    if adapter_config(model, loading):
        return load_adapter(model, placement | loading)  # type: ignore[return-value]
    return AutoModelForCausalLM.from_pretrained(model, **placement | loading)


def window_of(model: PreTrainedModel) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


def start(
    model: str | PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase | None,
    sampling: Sampling,
    loading: Options,
    batch_size: int,
) -> TransformersSampler:
    if tokenizer is None:
        tokenizer = load_tokenizer(model if isinstance(model, str) else str(model.name_or_path), loading)
    loaded = load(model, loading) if isinstance(model, str) else model
    prompts = Prompts.of(tokenizer, sampling.room_in(window_of(loaded)), sampling.chat_template_kwargs)
    shares = isinstance(model, str) and bool(sampling.max_completion_length) and decoding.suits(loaded)
    return TransformersSampler(sampling, prompts, tokenizer, loaded, batch_size, shares_prefixes=shares)
