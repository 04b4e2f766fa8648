"""The policy in training: transformers, colocated vLLM or a vLLM server, each through TRL's generator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from transformers import GenerationConfig, PreTrainedTokenizerBase
from transformers.integrations import is_deepspeed_zero3_enabled
from trl import GRPOTrainer
from trl.extras.profiling import profiling_context

from ....backends.tokens import Generated, TokenPolicy
from ....packing import decoding
from ....rollouts.tree import Group, Ids, Text
from ....support.peers import split_evenly
from ....support.records import Options
from ....text.prompts import Prompts
from ....text.replies import ReplyReader, end_of_turn
from ....text.tools import TextTools
from ...refusals import refuse
from ..patching import swapped, unwrapped
from ..trainer import TrlTrainer

if TYPE_CHECKING:
    from vllm import RequestOutput, SamplingParams

Record = Callable[[Mapping[str, float]], None]


class TrlGenerator:
    """With a vLLM server. It keeps every `repeats`-th context of all ranks' seats, and samples it that often."""

    def __init__(self, trainer: TrlTrainer) -> None:
        self._trainer = trainer

    def awake(self) -> AbstractContextManager[None]:
        """Around all the turns of one batch."""
        return nullcontext()

    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        contexts = {group: group.prompt_ids.tolist() for group in dict.fromkeys(seats)}
        ids, logprobs, supports = self._trainer._generate_single_turn(
            [contexts[seat] for seat in seats], None, {}, repeats
        )
        return as_generated(self._trainer, ids, logprobs, supports)

    def limited_to(self, max_tokens: int) -> AbstractContextManager[None]:
        """Inside the block, completions end after so many tokens."""
        return swapped(self._trainer.vllm_generation, max_completion_length=max_tokens)


class _Colocated(TrlGenerator):
    def __init__(self, trainer: TrlTrainer, record: Record) -> None:
        super().__init__(trainer)
        self._vllm, self._record = trainer.vllm_generation, record

    @contextmanager
    def awake(self) -> Iterator[None]:
        """TRL would put vLLM to sleep, and push the weights, at each turn."""
        trainer, vllm = self._trainer, self._vllm
        engine = vllm.llm.llm_engine  # an interrupted step leaves requests, whose outputs would join the next
        engine.abort_request(list(engine.output_processor.request_states), internal=True)
        if not vllm.enable_sleep_mode:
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

    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        """Also records the share of context tokens that vLLM had cached."""
        llm_generate, outputs = self._vllm.llm.generate, []

        def keeping_outputs(
            *args: object, sampling_params: "SamplingParams", **kwargs: object
        ) -> "list[RequestOutput]":
            outputs.extend(llm_generate(*args, sampling_params=without_text(sampling_params), **kwargs))
            return outputs

        with swapped(self._vllm.llm, generate=keeping_outputs):
            generated = super().generate(seats, repeats)
        counts = [(output.num_cached_tokens or 0, len(output.prompt_token_ids)) for output in outputs]
        labels = [f"turn_{seat.turn}" if seat.task else "critic" for seat in seats[:1]]
        parts = self._trainer.ranks.gather(lambda: (labels, counts))
        cached, total = np.sum([count for _, part in parts for count in part], axis=0)
        label = next(label for labels, _ in parts for label in labels)
        self._record({f"sampling/prefix_cache_hit_rate/{label}": float(cached / total)})
        return generated


def without_text(params: "SamplingParams") -> "SamplingParams":
    """Only the tokens are read. vLLM needs the text too if it is to stop at a string."""
    params.detokenize = bool(params.stop)
    return params


class _Transformers(TrlGenerator):
    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        trainer, generated = self._trainer, []
        batches = self._batches(seats)
        most_batches = max(trainer.ranks.concatenate([len(batches)]))
        spare = Group({}, "", np.array([trainer._tokenizer.pad_token_id], np.int32))
        with self._decoder(), self._without_model_defaults():
            for batch in batches:
                generated += super().generate(batch, 1)
            for _ in range(most_batches - len(batches)):  # under ZeRO-3, each batch is a collective
                super().generate([spare], 1)
        return generated

    def limited_to(self, max_tokens: int) -> AbstractContextManager[None]:
        return swapped(self._trainer.generation_config, max_new_tokens=max_tokens)

    def _without_model_defaults(self) -> AbstractContextManager[None]:
        """transformers fills what the trainer leaves unset, such as `min_p`, from the checkpoint's own config."""
        return swapped(unwrapped(self._trainer.model), generation_config=GenerationConfig())

    @property
    def _shares_cache(self) -> bool:
        args = self._trainer.args
        stays_sharded = is_deepspeed_zero3_enabled() and not args.ds3_gather_for_generation
        is_plain = args.cache_implementation is None and set(args.generation_kwargs or ()) <= decoding.SUPPORTED_OPTIONS
        return self._trainer.sharing.decodes and is_plain and bool(args.max_completion_length) and not stays_sharded

    def _decoder(self) -> AbstractContextManager[None]:
        if not self._shares_cache:
            return nullcontext()
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        generate = partial(model.generate, custom_generate=decoding.decode, multiple=self._trainer.sharing.multiple)
        return swapped(model, generate=generate)

    def _batches(self, seats: Sequence[Group]) -> list[Sequence[Group]]:
        """Batches of TRL's first-turn size, or larger where a shared cache fits more rows in the same memory."""
        if not seats:
            return []
        trainer, args = self._trainer, self._trainer.args
        size = args.per_device_eval_batch_size
        if trainer.model.training:
            size = args.attempts_per_generation // trainer.ranks.count
        if self._shares_cache:
            size = decoding.rows_that_fit(trainer.model, seats, size, args.max_completion_length or 0)
        return split_evenly(seats, -(-len(seats) // size))


def generator_for(trainer: TrlTrainer, record: Record) -> TrlGenerator:
    if not trainer.use_vllm:
        return _Transformers(trainer)
    return _Colocated(trainer, record) if trainer.vllm_mode == "colocate" else TrlGenerator(trainer)


def is_trls_own(trainer: TrlTrainer) -> bool:
    """Whether no subclass has put its own sampling in the place of TRL's."""
    return getattr(trainer._generate_single_turn, "__func__", None) is GRPOTrainer._generate_single_turn


def policy_for(trainer: TrlTrainer, generator: TrlGenerator) -> TokenPolicy:
    reader = ReplyReader(trainer._tokenizer, getattr(trainer.processing_class, "chat_template", None), trainer.tools)
    return TokenPolicy(generator, reader, trainer.ranks)


def as_generated(
    trainer: TrlTrainer,
    ids: Sequence[Sequence[int]],
    logprobs: Sequence[Sequence[float]] | None,
    supports: Sequence[Sequence[Sequence[int]]] | None,
) -> list[Generated]:
    """From the lists that TRL's generators return."""
    endings = {*trainer.eos_token_ids, trainer._tokenizer.pad_token_id}
    generated = []
    for row, tokens in enumerate(ids):
        truncated = not len(tokens) or tokens[-1] not in endings
        generated.append(
            Generated(tokens, truncated, logprobs[row] if logprobs else None, supports[row] if supports else None)
        )
    return generated


def stop_at_end_of_turn(trainer: TrlTrainer) -> None:
    """TRL sees to this only where the dataset's own prompts are chats. Its generators all hold this one list."""
    token = end_of_turn(trainer._tokenizer)
    if token is not None and token not in trainer.eos_token_ids:
        trainer.eos_token_ids.append(token)
        trainer.model.generation_config.eos_token_id = trainer.eos_token_ids


def tokenizer_of(trainer: TrlTrainer) -> PreTrainedTokenizerBase:
    return trainer._tokenizer


def prompts_for(trainer: TrlTrainer, limit: int) -> Prompts:
    """Contexts are rendered by TRL, which is how the model will see them in deployment."""

    def render_in(environment: str | None, prompt: Text) -> Ids:
        with swapped(trainer, _batch_environments=[environment]):
            (ids,), images, _ = trainer._tokenize_prompts([prompt])
        if images:
            raise refuse("images in prompts", "attempts are stored and trained as text only", "Remove them")
        return np.asarray(ids, dtype=np.int32)

    def render(prompt: Text) -> Ids:
        """Of several environments, the one with the longest list of tools decides what fits."""
        names = getattr(trainer, "_env_tools", [None])
        return max((render_in(name, prompt) for name in names), key=len)

    return Prompts(render, TextTools(trainer._tokenizer), limit, bool(trainer._tokenizer.chat_template))


def critic_prompts_for(trainer: TrlTrainer, prompts: Prompts) -> Prompts:
    """The policy as its own critic does not think aloud, and is asked in a form at whose end it stops."""

    def render(prompt: Text) -> Ids:
        options: Options = {**trainer.chat_template_kwargs, "enable_thinking": False}
        with swapped(trainer, chat_template_kwargs=options):
            return prompts.render(prompt)

    # A base model that trains on plain text does not stop at the end of its chat template's turn.
    tokenizer = trainer._tokenizer
    is_chat = bool(tokenizer.chat_template) and end_of_turn(tokenizer) in (None, *trainer.eos_token_ids)
    return Prompts(render, prompts.text, prompts.limit, is_chat)
