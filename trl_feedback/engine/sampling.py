"""Samples any number of completions from any number of contexts, with TRL's generator."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from transformers.integrations import is_deepspeed_zero3_enabled
from trl.extras.profiling import profiling_context

from ..packing import decoding
from ..packing.attention import head_shape
from ..rollouts.tree import Group, Ids, Sample, Text
from ..text.replies import ReplyReader
from .bridge.patching import swapped
from .bridge.ranks import Ranks
from .run.checks import refuse
from .update.planning import split_evenly

_SMALL_CACHE_BYTES = 2**29  # a key-value cache that any machine can spare
_MAX_EXTRA_ROWS = 256  # each row also holds a few vectors of the vocabulary's size


class Sampler:
    def __init__(self, trainer: Any, ranks: Ranks) -> None:
        self._trainer = trainer
        self._ranks = ranks
        self._reader = ReplyReader(trainer._tokenizer, trainer.processing_class.chat_template)

    def tokenize(self, prompts: Sequence[Text]) -> list[Ids]:
        """Render contexts as TRL does, which is how the model will see them in deployment."""
        ids, images, _ = self._trainer._tokenize_prompts(list(prompts))
        if images:
            raise refuse("images in prompts", "attempts are stored and trained as text only", "Remove them")
        return [np.asarray(row, dtype=np.int32) for row in ids]

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Keep vLLM awake for all of a step's turns. TRL would put it to sleep, and push the weights, at each."""
        trainer = self._trainer
        vllm = trainer.vllm_generation if trainer.use_vllm else None
        if vllm is not None and vllm.mode == "colocate":
            engine = vllm.llm.llm_engine  # an interrupted step leaves requests, whose outputs would join the next
            engine.abort_request(list(engine.output_processor.request_states), internal=True)
        if vllm is None or vllm.mode != "colocate" or not vllm.enable_sleep_mode:
            yield
            return
        with profiling_context(trainer, "sync_weights"):
            vllm.sync_weights()  # wakes the weights, which sleep discarded
        trainer._last_loaded_step = trainer.state.global_step
        vllm.llm.wake_up(tags=["kv_cache"])
        with swapped(vllm, enable_sleep_mode=False):
            yield
        vllm.llm.sleep(level=2)
        vllm._llm_weights_sleeping = True

    def sample(self, groups: Sequence[Group], size: int) -> list[Sample]:
        """Sample `size` times from each group's context, and return this rank's share of the rows. A collective."""
        rows = [group for group in groups for _ in range(size)]
        mine = self._ranks.share(rows)
        if self._trainer.use_vllm:
            # The server keeps every `size`-th prompt of all ranks' rows, which are each context `size` times in order.
            with self._counting_cache_hits(f"turn_{groups[0].turn}" if groups[0].task else "critic"):
                return self._generate(mine, size)
        # Under ZeRO-3 each batch is a collective, so a rank that has run out of rows samples a spare one.
        batches = self._batches(mine)
        count = max(self._ranks.concatenate([len(batches)]))
        with self._decoder():
            sampled = [self._generate(batch, 1) for batch in batches + [rows[:1]] * (count - len(batches))]
        return [sample for batch in sampled[: len(batches)] for sample in batch]

    @contextmanager
    def _counting_cache_hits(self, label: str) -> Iterator[None]:
        """Record the share of context tokens that colocated vLLM had cached. A server publishes its own counts."""
        vllm = self._trainer.vllm_generation
        if vllm.mode != "colocate":
            yield
            return
        generate, counts = vllm.llm.generate, np.zeros(2)

        def counting(*args: Any, **kwargs: Any) -> Any:
            outputs = generate(*args, **kwargs)
            for output in outputs:
                counts[:] += output.num_cached_tokens or 0, len(output.prompt_token_ids)
            return outputs

        with swapped(vllm.llm, generate=counting):
            yield
        cached, total = np.sum(self._ranks.concatenate([counts]), axis=0)
        self._trainer._record({f"sampling/prefix_cache_hit_rate/{label}": float(cached / total)})

    @property
    def _shares_cache(self) -> bool:
        trainer, args = self._trainer, self._trainer.args
        stays_sharded = is_deepspeed_zero3_enabled() and not args.ds3_gather_for_generation
        is_plain = args.cache_implementation is None and set(args.generation_kwargs or ()) <= decoding.SUPPORTED_OPTIONS
        return bool(trainer._scorer.packed and is_plain and args.max_completion_length and not stays_sharded)

    @contextmanager
    def _decoder(self) -> Iterator[None]:
        if not self._shares_cache:
            yield
            return
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        with swapped(
            model,
            generate=partial(
                model.generate, custom_generate=decoding.decode, multiple=self._trainer.pad_to_multiple_of or 1
            ),
        ):
            yield

    def _batches(self, rows: Sequence[Group]) -> list[Sequence[Group]]:
        """Batches of TRL's first-turn size, or larger where a shared cache fits more rows in the same memory."""
        trainer, args = self._trainer, self._trainer.args
        size = args.generation_batch_size // self._ranks.count
        size = size if trainer.model.training else args.per_device_eval_batch_size
        if self._shares_cache and rows:
            longest, completion = max(len(group.prompt_ids) for group in rows), args.max_completion_length
            per_row = completion + longest * len(set(rows)) / len(rows)
            tokens = max(size * (longest + completion), _SMALL_CACHE_BYTES / _cache_bytes_per_token(trainer.model))
            size = min(int(tokens / per_row), max(size, _MAX_EXTRA_ROWS))
        return split_evenly(rows, -(-len(rows) // size)) if rows else []

    def _generate(self, rows: Sequence[Group], repeats: int) -> list[Sample]:
        contexts = {group: group.prompt_ids.tolist() for group in dict.fromkeys(rows)}
        ids, logprobs, supports = self._trainer._generate_single_turn([contexts[g] for g in rows], None, {}, repeats)
        if len(ids) != len(rows):
            raise RuntimeError(f"The generator returned {len(ids)} completions for {len(rows)} contexts.")
        return self.as_samples(rows, ids, logprobs, supports)

    def as_samples(self, rows: Sequence[Group], ids: Any, logprobs: Any = None, supports: Any = None) -> list[Sample]:
        """From the lists that TRL's generators return."""
        endings, samples = {*self._trainer.eos_token_ids, self._trainer._tokenizer.pad_token_id}, []
        for row, group in enumerate(rows):
            truncated = not len(ids[row]) or ids[row][-1] not in endings
            is_chat, context = not isinstance(group.prompt, str), group.prompt_ids.tolist()
            reply = self._reader.read(context, ids[row], is_chat, truncated, group.prefill, self._trainer.tools)
            sample = Sample(np.asarray(ids[row], np.int32), reply.completion, truncated, unfinished=reply.unfinished)
            sample.logprobs = None if logprobs is None else np.asarray(logprobs[row], np.float32)
            sample.support = None if supports is None else flatten_support(supports[row])
            samples.append(sample)
        return samples

    def as_episode(self, group: Group, sample: Sample, completion: Text, written: Sequence[int] | None) -> Sample:
        """A sample from TRL's own loops, whose `completion` may hold tools' results. Its last reply is read again."""
        if written is None:
            return sample
        start = max((index + 1 for index, flag in enumerate(written) if not flag), default=0)
        context, last = [*group.prompt_ids.tolist(), *sample.ids[:start].tolist()], sample.ids[start:].tolist()
        sample.completion, sample.written, sample.unfinished = completion, np.asarray(written, np.int32), ""
        if last and self._reader.is_unfinished(context, last, sample.truncated):
            reply = self._reader.read(context, last, not isinstance(completion, str), sample.truncated)
            sample.completion = "" if isinstance(completion, str) else [*completion[:-1], *reply.completion]
            sample.unfinished = reply.unfinished
        return sample


def _cache_bytes_per_token(model: Any) -> int:
    _, heads, features = head_shape(model.config)
    return int(2 * model.config.num_hidden_layers * heads * features * model.dtype.itemsize)


def flatten_support(support: Sequence[Sequence[int]]) -> tuple[Ids, Ids]:
    return np.fromiter(itertools.chain(*support), np.int32), np.fromiter(map(len, support), np.int32)
