"""Samples from a vLLM engine that no trainer holds."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerBase

from ..rollouts.tree import Group
from ..text.prompts import Prompts
from ..text.replies import ReplyReader, stop_tokens
from .loading import Loading, adapter_config, load_tokenizer
from .sampling import Backend, Sampling, seed_of
from .tokens import Generated, TokenPolicy


class VLLMGenerator:
    def __init__(self, model: str, stops: list[int], sampling: Sampling, loading: Loading) -> None:
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        self._stops, self._sampling, self._adapter = stops, sampling, None
        options: Loading = {"model": model, "generation_config": "vllm"}
        if adapter := adapter_config(model):
            rank = max([adapter["r"], *(adapter.get("rank_pattern") or {}).values(), 8])
            lora = {"enable_lora": True, "max_lora_rank": 2 ** (rank - 1).bit_length()}
            options = {**options, **lora, "model": adapter["base_model_name_or_path"]}
            self._adapter = LoRARequest("adapter", 1, model if Path(model).is_dir() else snapshot_download(model))
        self._llm = LLM(**{**options, **loading})
        self.window: int = self._llm.model_config.max_model_len

    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        from vllm import SamplingParams

        sampling = self._sampling
        options = {"temperature": sampling.temperature, "top_p": sampling.top_p, "stop_token_ids": self._stops}
        outputs = self._llm.generate(
            [{"prompt_token_ids": seat.prompt_ids.tolist()} for seat in seats],
            [
                SamplingParams(**options, max_tokens=sampling.max_completion_length, seed=seed_of(seat))
                for seat in seats
            ],
            lora_request=self._adapter,
            use_tqdm=False,
        )
        completions = [output.outputs[0] for output in outputs]
        return [Generated(list(one.token_ids), one.finish_reason == "length") for one in completions]


def backend(model: str, tokenizer: PreTrainedTokenizerBase | None, sampling: Sampling, loading: Loading) -> Backend:
    if importlib.util.find_spec("vllm") is None:
        raise ImportError("The vllm backend needs vLLM. Install this package with its extra, [vllm].")
    tokenizer = tokenizer or load_tokenizer(model, loading)
    generator = VLLMGenerator(model, stop_tokens(tokenizer, None), sampling, loading)  # vLLM adds the model's own stops
    prompts = Prompts.of(tokenizer, sampling.room_in(generator.window), sampling.chat_template_kwargs)
    return Backend(TokenPolicy(generator, ReplyReader(tokenizer)), prompts, tokenizer=tokenizer)
