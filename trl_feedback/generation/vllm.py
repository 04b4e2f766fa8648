"""Samples from a vLLM engine that no trainer holds."""

import atexit
import importlib.util
import weakref
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import AutoConfig, PreTrainedTokenizerBase

from ..records import Options
from ..rollouts.scheduling import result_of
from ..rollouts.tree import Group, Sample
from ..text.prompts import Prompts
from ..text.replies import ReplyReader, stop_tokens
from .loading import adapter_config, base_of, hub_access, load_tokenizer
from .sampler import Generated, InferenceSampler, Sampling, seed_of
from .vllm_engine import RunningEngine, options_for_seeds

# The options of an adapter that vLLM follows, or that do not bear on its output. It ignores most others in silence.
_FOLLOWED = """r lora_alpha use_rslora target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out
    lora_dropout task_type base_model_name_or_path revision inference_mode auto_mapping peft_version""".split()
_PLAIN_STARTS = ("gaussian", "orthogonal")  # values of `init_lora_weights` that leave the base model as it is
_MOST_RANK = 512


def _engine_options(model: str, loading: Options) -> tuple[Options, str | None]:
    """The arguments of vLLM's `LLM`, and the folder of the adapter that each request is to use."""
    adapter = adapter_config(model, loading)
    if adapter is None:
        return {"model": model, **loading}, None
    folder = model if Path(model).is_dir() else snapshot_download(model, **hub_access(loading))
    base, loading = base_of(model, adapter, loading)
    if feature := unserved_feature(adapter, folder, base, loading):
        raise ValueError(
            f"vLLM cannot serve the adapter {model} exactly, because it has {feature}. Set backend to transformers, "
            "or save the model whole with `trl-feedback export --merge`."
        )
    rank = 2 ** (max(adapter["r"], 8) - 1).bit_length()
    return {"model": base, "enable_lora": True, "max_lora_rank": rank, **loading}, folder


def unserved_feature(adapter: Options, folder: str, base: str, loading: Options) -> str | None:
    """What the adapter in `folder` has beyond plain LoRA, if anything."""
    return _unserved_option(adapter) or _unserved_weights(folder, base, loading)


def _unserved_option(adapter: Options) -> str | None:
    from peft import LoraConfig

    defaults = LoraConfig().to_dict()
    for name, value in adapter.items():
        is_plain = name in _FOLLOWED or (name == "init_lora_weights" and value in _PLAIN_STARTS)
        if (value and value != defaults.get(name) and not is_plain) or (name == "r" and value > _MOST_RANK):
            return f"{name}={value!r}"
    return None


def _unserved_weights(folder: str, base: str, loading: Options) -> str | None:
    from peft import load_peft_weights

    names = list(load_peft_weights(folder, device="cpu"))
    if whole := [name for name in names if not name.endswith((".lora_A.weight", ".lora_B.weight"))]:
        return f"added tokens or other weights of its own ({whole[0]})"
    config = AutoConfig.from_pretrained(base, trust_remote_code=loading.get("trust_remote_code"), **hub_access(loading))
    if config.get_text_config() is not config and not any(".language_model." in name for name in names):
        return "the layer names of a multimodal model's text part alone"
    return None


@dataclass(frozen=True)
class VLLMSampler(InferenceSampler):
    """Gives vLLM each attempt as a request of its own, while it decodes the others."""

    engine: RunningEngine
    reader: ReplyReader
    stops: list[int]
    window: int

    def running(self) -> AbstractContextManager[None]:
        return self.engine.running()

    async def sample(self, group: Group, index: int) -> Sample:
        from vllm import SamplingParams

        params = SamplingParams(
            temperature=self.sampling.temperature,
            top_p=self.sampling.top_p,
            stop_token_ids=self.stops,
            max_tokens=group.max_tokens or self.sampling.reply_length(self.window - len(group.prompt_ids)),
            seed=seed_of(group),
            detokenize=False,
        )
        (output,) = (await result_of(self.engine.start(group.prompt_ids, params))).outputs
        return Generated(list(output.token_ids), output.finish_reason == "length").as_sample(group, self.reader)


def start(model: str, tokenizer: PreTrainedTokenizerBase | None, sampling: Sampling, loading: Options) -> VLLMSampler:
    options, folder = _engine_options(model, loading)
    if importlib.util.find_spec("vllm") is None:
        raise ImportError("The vllm backend needs vLLM. Install this package with its extra, [vllm].")
    from vllm import LLM
    from vllm.lora.request import LoRARequest

    tokenizer = tokenizer or load_tokenizer(model, loading)
    llm = LLM(**{"generation_config": "vllm", **options_for_seeds(), **options})
    # At exit, multiprocessing waits for the engine's process, and vLLM's own finalizer may be due only after that.
    core = weakref.ref(llm.llm_engine.engine_core)
    atexit.register(lambda: (alive := core()) and alive.shutdown())
    engine = RunningEngine(llm, LoRARequest("adapter", 1, folder) if folder else None)
    stops, window = stop_tokens(tokenizer, None), llm.model_config.max_model_len  # vLLM adds the model's own stops
    prompts = Prompts.of(tokenizer, sampling.room_in(window), sampling.chat_template_kwargs)
    return VLLMSampler(sampling, prompts, tokenizer, engine, ReplyReader(tokenizer), stops, window)
