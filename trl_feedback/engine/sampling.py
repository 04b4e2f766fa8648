"""Samples any number of completions from any number of contexts, with TRL's generator."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from trl.chat_template_utils import parse_response
from trl.extras.profiling import profiling_context

from ..rollouts.tree import Group, Ids, Sample, Text
from .checks import refuse
from .patching import swapped
from .ranks import Ranks


class Sampler:
    def __init__(self, trainer: Any, ranks: Ranks) -> None:
        self._trainer = trainer
        self._ranks = ranks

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
            return self._generate(mine, size)
        # Batches are no larger than TRL's first-turn batch. Under ZeRO-3 each is a collective, so a rank that has
        # run out of rows samples a spare one.
        args = self._trainer.args
        training = self._trainer.model.training
        batch = args.generation_batch_size // self._ranks.count if training else args.per_device_eval_batch_size
        samples: list[Sample] = []
        for start in range(0, self._ranks.largest_share(rows), batch):
            chunk = mine[start : start + batch]
            samples += self._generate(chunk or rows[:1], 1)[: len(chunk)]
        return samples

    def _generate(self, rows: Sequence[Group], repeats: int) -> list[Sample]:
        contexts = {group: group.prompt_ids.tolist() for group in dict.fromkeys(rows)}
        ids, logprobs, supports = self._trainer._generate_single_turn([contexts[g] for g in rows], None, {}, repeats)
        if len(ids) != len(rows):
            raise RuntimeError(f"The generator returned {len(ids)} completions for {len(rows)} contexts.")
        endings = {*self._trainer.eos_token_ids, self._trainer._tokenizer.pad_token_id}
        return [
            Sample(
                ids=np.asarray(ids[row], dtype=np.int32),
                completion=self._decode(group, contexts[group], list(ids[row])),
                truncated=not ids[row] or ids[row][-1] not in endings,
                logprobs=None if logprobs is None else np.asarray(logprobs[row], dtype=np.float32),
                support=None if supports is None else _flatten(supports[row]),
            )
            for row, group in enumerate(rows)
        ]

    def _decode(self, group: Group, prompt_ids: list[int], ids: list[int]) -> Text:
        tokenizer = self._trainer._tokenizer
        if isinstance(group.prompt, str):
            return str(tokenizer.decode(ids, skip_special_tokens=True))
        if getattr(tokenizer, "response_template", None) or getattr(tokenizer, "response_schema", None):
            return [parse_response(tokenizer, ids, prefix=prompt_ids, tools=self._trainer.tools)]
        return [{"role": "assistant", "content": tokenizer.decode(ids, skip_special_tokens=True)}]


def _flatten(support: Sequence[Sequence[int]]) -> tuple[Ids, Ids]:
    return np.fromiter(itertools.chain(*support), np.int32), np.fromiter(map(len, support), np.int32)
