"""The samplers of a trainer. Each goes through TRL's own generation, and this file has the one on transformers."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from transformers import GenerationConfig

from ..generation.sampler import Generated
from ..packing import decoding
from ..rollouts.batching import Batcher
from ..rollouts.ranks import split_evenly
from ..rollouts.tree import Group, Sample
from ..text.replies import ReplyReader
from .patching import swapped, unwrapped
from .trainer import TrlTrainer


class TrlSampler:
    """A `Sampler` that deals each turn's sequences to the ranks, and gives every sample to all of them.

    A sequence stands here as its group, which is repeated for each attempt that it is to have.
    """

    def __init__(self, trainer: TrlTrainer) -> None:
        self._trainer, self._batcher = trainer, Batcher(self._sample_turn)
        template = getattr(trainer.processing_class, "chat_template", None)
        self.reader = ReplyReader(trainer.text_tokenizer, template)

    async def sample(self, group: Group, index: int) -> Sample:
        return await self._batcher.one(group, key=group.max_tokens or 0)  # one call of TRL has one limit

    def awake(self) -> AbstractContextManager[None]:
        """The block around all the turns of one batch."""
        return nullcontext()

    def generate(self, sequences: Sequence[Group], repeats: int) -> list[Generated]:
        """One completion for each of this rank's sequences. A collective.

        Over all ranks, they come in runs of `repeats` equal ones, of which a vLLM server is sent only the first.
        """
        contexts = {group: group.prompt_ids.tolist() for group in dict.fromkeys(sequences)}
        prompts = [contexts[group] for group in sequences]
        return as_generated(self._trainer, *self._trainer._generate_single_turn(prompts, None, {}, repeats))

    def _limited_to(self, max_tokens: int) -> AbstractContextManager[None]:
        """End completions after so many tokens, inside this block."""
        raise NotImplementedError

    def _sample_turn(self, sequences: Sequence[Group]) -> list[Sample]:
        ranks, limit = self._trainer.ranks, sequences[0].max_tokens
        mine = ranks.share(sequences)
        with self._limited_to(limit) if limit else nullcontext():
            generated = self.generate(mine, math.gcd(*(group.size for group in sequences)))
        if len(generated) != len(mine):
            raise RuntimeError(f"The generator returned {len(generated)} completions for {len(mine)} contexts.")
        pairs = zip(mine, generated, strict=True)
        return ranks.join(lambda: [sequence.as_sample(group, self.reader) for group, sequence in pairs])


class TransformersSampler(TrlSampler):
    """Samples with the policy itself, in batches that fit its memory."""

    def generate(self, sequences: Sequence[Group], repeats: int) -> list[Generated]:
        trainer, generated = self._trainer, []
        batches = self._batches(sequences)
        most_batches = max(trainer.ranks.concatenate([len(batches)]))
        spare = Group({}, "", np.array([trainer.text_tokenizer.pad_token_id], np.int32))
        # Autocast keeps the 16-bit copies of float32 weights until its outermost block ends, even one that is off.
        casting_once = torch.autocast(trainer.accelerator.device.type, enabled=False)
        with self._decoder(), self._without_model_defaults(), decoding.without_cudnn(), casting_once:
            for batch in batches:
                generated += super().generate(batch, 1)
            for _ in range(most_batches - len(batches)):  # with sharded weights, each batch is a collective
                super().generate([spare], 1)
        trainer.engine.release(trainer.model)
        return generated

    def _limited_to(self, max_tokens: int) -> AbstractContextManager[None]:
        return swapped(self._trainer.generation_config, max_new_tokens=max_tokens)

    def _without_model_defaults(self) -> AbstractContextManager[None]:
        """Hide the checkpoint's generation config, from which transformers would fill options such as `min_p`."""
        return swapped(unwrapped(self._trainer.model), generation_config=GenerationConfig())

    @property
    def _shares_cache(self) -> bool:
        args = self._trainer.args
        stays_sharded = self._trainer.engine.samples_sharded
        is_plain = args.cache_implementation is None and set(args.generation_kwargs or ()) <= decoding.SUPPORTED_OPTIONS
        return self._trainer.sharing.decodes and is_plain and bool(args.max_completion_length) and not stays_sharded

    def _decoder(self) -> AbstractContextManager[None]:
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        if self._trainer.engine.samples_sharded and self._trainer.ranks.count > 1:  # a rank that is done must go on
            return swapped(model, generate=partial(model.generate, synced_gpus=True))
        if not self._shares_cache:
            return nullcontext()
        generate = partial(model.generate, custom_generate=decoding.decode, multiple=self._trainer.sharing.multiple)
        return swapped(model, generate=generate)

    def _batches(self, sequences: Sequence[Group]) -> list[Sequence[Group]]:
        """Batches of TRL's first-turn size, or larger where a shared cache fits more rows in the same memory."""
        if not sequences:
            return []
        trainer, args = self._trainer, self._trainer.args
        size = args.per_device_eval_batch_size
        if trainer.model.training:
            size = args.attempts_per_generation // trainer.ranks.count
        if self._shares_cache:
            size = decoding.rows_that_fit(trainer.model, sequences, size, args.max_completion_length or 0)
        return split_evenly(sequences, -(-len(sequences) // size))


def as_generated(
    trainer: TrlTrainer,
    ids: Sequence[Sequence[int]],
    logprobs: Sequence[Sequence[float]] | None,
    supports: Sequence[Sequence[Sequence[int]]] | None,
) -> list[Generated]:
    """The sequences in the lists that TRL's generators return."""
    endings = {*trainer.eos_token_ids, trainer.text_tokenizer.pad_token_id}
    generated = []
    for row, tokens in enumerate(ids):
        truncated = not len(tokens) or tokens[-1] not in endings
        generated.append(
            Generated(tokens, truncated, logprobs[row] if logprobs else None, supports[row] if supports else None)
        )
    return generated
