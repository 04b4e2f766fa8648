"""Samples from a vLLM engine that no trainer holds."""

import importlib.util
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerBase

from ..retry.streaming import Stream
from ..rollouts.tree import Group, Sample
from ..text.prompts import Prompts
from ..text.replies import ReplyReader, stop_tokens
from .engine import RunningEngine, options_for_seeds
from .loading import Loading, adapter_config, load_tokenizer
from .sampling import Backend, Sampling, seed_of
from .tokens import Generated, TokenPolicy

if TYPE_CHECKING:
    from vllm import RequestOutput, SamplingParams


class VLLMGenerator:
    def __init__(self, model: str, stops: list[int], sampling: Sampling, loading: Loading) -> None:
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        self._stops, self._sampling, self._adapter = stops, sampling, None
        options: Loading = {"model": model, "generation_config": "vllm", **options_for_seeds()}
        if adapter := adapter_config(model):
            rank = max([adapter["r"], *(adapter.get("rank_pattern") or {}).values(), 8])
            lora = {"enable_lora": True, "max_lora_rank": 2 ** (rank - 1).bit_length()}
            options = {**options, **lora, "model": adapter["base_model_name_or_path"]}
            self._adapter = LoRARequest("adapter", 1, model if Path(model).is_dir() else snapshot_download(model))
        self._llm = LLM(**{**options, **loading})
        self.window: int = self._llm.model_config.max_model_len

    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        prompts = [{"prompt_token_ids": seat.prompt_ids.tolist()} for seat in seats]
        outputs = self._llm.generate(prompts, list(map(self.params, seats)), lora_request=self._adapter, use_tqdm=False)
        return list(map(_generated, outputs))

    def params(self, seat: Group) -> "SamplingParams":
        from vllm import SamplingParams

        sampling = self._sampling
        options = {"temperature": sampling.temperature, "top_p": sampling.top_p, "stop_token_ids": self._stops}
        return SamplingParams(**options, max_tokens=sampling.max_completion_length, seed=seed_of(seat))

    @contextmanager
    def stream(self, policy: TokenPolicy) -> Iterator[Stream]:
        engine = RunningEngine(self._llm, self._adapter)
        with engine.running():
            yield _Stream(engine, self, policy)


@dataclass(frozen=True)
class _Stream:
    engine: RunningEngine
    generator: VLLMGenerator
    policy: TokenPolicy

    def start(self, group: Group, place: str) -> "Future[RequestOutput]":
        return self.engine.start(group.prompt_ids, self.generator.params(group))

    def read(self, group: Group, done: "Future[RequestOutput]") -> Sample:
        return self.policy.read(group, _generated(done.result()))


def _generated(output: "RequestOutput") -> Generated:
    return Generated(list(output.outputs[0].token_ids), output.outputs[0].finish_reason == "length")


def backend(model: str, tokenizer: PreTrainedTokenizerBase | None, sampling: Sampling, loading: Loading) -> Backend:
    if importlib.util.find_spec("vllm") is None:
        raise ImportError("The vllm backend needs vLLM. Install this package with its extra, [vllm].")
    tokenizer = tokenizer or load_tokenizer(model, loading)
    generator = VLLMGenerator(model, stop_tokens(tokenizer, None), sampling, loading)  # vLLM adds the model's own stops
    prompts = Prompts.of(tokenizer, sampling.room_in(generator.window), sampling.chat_template_kwargs)
    policy = TokenPolicy(generator, ReplyReader(tokenizer))
    return Backend(policy, prompts, tokenizer=tokenizer, stream=partial(generator.stream, policy))
