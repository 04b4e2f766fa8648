"""A tiny random model of each family. Windows are shorter than any prompt."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests import kit

WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 12}
LINEAR = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1, "linear_num_value_heads": 2}
LINEAR |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
TEXT_ONLY = {
    "olmo3": WINDOWS,
    "gemma3_text": WINDOWS,
    "mistral": {"sliding_window": 12},
    "gemma2": WINDOWS | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 16},
    "gpt_oss": WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": EXPERTS,
    "mixtral": {"num_local_experts": 4},
    "qwen3_5_text": LINEAR,
    "qwen3_next": LINEAR | EXPERTS | {"shared_expert_intermediate_size": 32},
    "olmo_hybrid": LINEAR,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
NAMES = (*TEXT_ONLY, "gemma4_text", "gemma4", "gemma3", "qwen3_5")
HYBRIDS = ("qwen3_5_text", "qwen3_5", "qwen3_next", "olmo_hybrid", "lfm2")
UNSHARED = HYBRIDS if kit.transformers_is_before("5.25") else ()
_VISION = {"hidden_size": 16, "intermediate_size": 16}
_WRAPPED = {
    "gemma3": ("gemma3_text", {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32, "patch_size": 2}),
    "qwen3_5": ("qwen3_5_text", {"depth": 1, "num_heads": 1, "out_hidden_size": 64}),
}


def build(name, **overrides):
    if name in ("gemma4", "gemma4_text"):
        return kit.tiny_gemma4(name == "gemma4", **WINDOWS | overrides)
    if name in TEXT_ONLY:
        return kit.tiny_model(name, **TEXT_ONLY[name] | overrides)
    inner, vision = _WRAPPED[name]
    config = AutoConfig.for_model(name, text_config=build(inner, **overrides).config, vision_config=_VISION | vision)
    torch.manual_seed(0)
    return (AutoModelForImageTextToText if name == "qwen3_5" else AutoModelForCausalLM).from_config(config)


def save(folder, name, **overrides):
    build(name, **overrides).save_pretrained(folder)
    kit.tokenizer().save_pretrained(folder)
    return str(folder)
