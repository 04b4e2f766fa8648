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
from transformers import AutoConfig, PreTrainedTokenizerBase

from ..retry.streaming import Stream
from ..rollouts.tree import Group, Sample
from ..text.prompts import Prompts
from ..text.replies import ReplyReader, stop_tokens
from .engine import RunningEngine, options_for_seeds
from .loading import Loading, adapter_config, base_of, hub_access, load_tokenizer
from .sampling import Backend, Sampling, seed_of
from .tokens import Generated, TokenPolicy

if TYPE_CHECKING:
    from vllm import LLM, RequestOutput, SamplingParams
    from vllm.lora.request import LoRARequest


# The options of an adapter that vLLM follows, or that do not bear on its output. It ignores most others in silence.
_FOLLOWED = """r lora_alpha use_rslora target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out
    lora_dropout task_type base_model_name_or_path revision inference_mode auto_mapping peft_version""".split()
_PLAIN_STARTS = ("gaussian", "orthogonal")  # values of `init_lora_weights` that leave the base model as it is
_MOST_RANK = 512


def _engine_options(model: str, loading: Loading) -> tuple[Loading, str | None]:
    """The arguments of vLLM's `LLM`, and the folder of the adapter that each request is to use."""
    adapter = adapter_config(model, loading)
    if adapter is None:
        return {"model": model, **loading}, None
    folder = model if Path(model).is_dir() else snapshot_download(model, **hub_access(loading))
    base, loading = base_of(model, adapter, loading)
    if feature := _unserved_option(adapter) or _unserved_weights(folder, base, loading):
        raise ValueError(
            f"vLLM cannot serve the adapter {model} exactly, because it has {feature}. Set backend to transformers, "
            "or save the model whole with merge_and_unload()."
        )
    rank = 2 ** (max(adapter["r"], 8) - 1).bit_length()
    return {"model": base, "enable_lora": True, "max_lora_rank": rank, **loading}, folder


def _unserved_option(adapter: Loading) -> str | None:
    from peft import LoraConfig

    defaults = LoraConfig().to_dict()
    for name, value in adapter.items():
        is_plain = name in _FOLLOWED or (name == "init_lora_weights" and value in _PLAIN_STARTS)
        if (value and value != defaults.get(name) and not is_plain) or (name == "r" and value > _MOST_RANK):
            return f"{name}={value!r}"
    return None


def _unserved_weights(folder: str, base: str, loading: Loading) -> str | None:
    from peft import load_peft_weights

    names = list(load_peft_weights(folder, device="cpu"))
    if whole := [name for name in names if not name.endswith((".lora_A.weight", ".lora_B.weight"))]:
        return f"added tokens or other weights of its own ({whole[0]})"
    config = AutoConfig.from_pretrained(base, trust_remote_code=loading.get("trust_remote_code"), **hub_access(loading))
    if config.get_text_config() is not config and not any(".language_model." in name for name in names):
        return "the layer names of a multimodal model's text part alone"
    return None


@dataclass(frozen=True)
class VLLMGenerator:
    llm: "LLM"
    adapter: "LoRARequest | None"
    stops: list[int]
    sampling: Sampling

    def generate(self, seats: Sequence[Group], repeats: int) -> list[Generated]:
        prompts = [{"prompt_token_ids": seat.prompt_ids.tolist()} for seat in seats]
        outputs = self.llm.generate(prompts, list(map(self.params, seats)), lora_request=self.adapter, use_tqdm=False)
        return list(map(_generated, outputs))

    def params(self, seat: Group) -> "SamplingParams":
        from vllm import SamplingParams

        sampling = self.sampling
        options = {"temperature": sampling.temperature, "top_p": sampling.top_p, "stop_token_ids": self.stops}
        length = sampling.reply_length(self.llm.model_config.max_model_len - len(seat.prompt_ids))
        return SamplingParams(**options, max_tokens=length, seed=seed_of(seat), detokenize=False)

    @contextmanager
    def stream(self, policy: TokenPolicy) -> Iterator[Stream]:
        engine = RunningEngine(self.llm, self.adapter)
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
    options, folder = _engine_options(model, loading)
    if importlib.util.find_spec("vllm") is None:
        raise ImportError("The vllm backend needs vLLM. Install this package with its extra, [vllm].")
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    tokenizer = tokenizer or load_tokenizer(model, loading)
    llm = LLM(**{"generation_config": "vllm", **options_for_seeds(), **options})
    adapter = LoRARequest("adapter", 1, folder) if folder else None
    stops, reader = stop_tokens(tokenizer, None), ReplyReader(tokenizer)  # vLLM adds the model's own stops
    prompts = Prompts.of(tokenizer, sampling.room_in(llm.model_config.max_model_len), sampling.chat_template_kwargs)

    def sampled_with(sampling: Sampling) -> Backend:
        generator = VLLMGenerator(llm, adapter, stops, sampling)
        policy = TokenPolicy(generator, reader)
        return Backend(policy, prompts, sampled_with, tokenizer, partial(generator.stream, policy))

    return sampled_with(sampling)
