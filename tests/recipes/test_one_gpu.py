"""The configs for one small GPU: what they say of their memory, and a QLoRA run from start to export."""

import re
from pathlib import Path

import pytest
import torch
import yaml
from peft import LoraConfig
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Qwen3Config

from tests import kit
from trl_feedback import MurphyConfig, cli
from trl_feedback.generation.loading import load_adapter
from trl_feedback.trainer import memory

CONFIGS = Path(__file__).parents[2] / "recipes" / "configs" / "murphy"
SHAPES = {  # hidden size, intermediate size, layers and heads; and the published count of parameters, in billions
    "Qwen/Qwen3-1.7B": (2048, 6144, 28, 16, 1.7),
    "Qwen/Qwen3-4B": (2560, 9728, 36, 32, 4.0),
    "Qwen/Qwen3-8B": (4096, 12288, 36, 32, 8.2),
}


@pytest.mark.parametrize("name", ["lora-16gb", "lora-24gb", "qlora-16gb", "qlora-24gb"])
def test_a_config_states_what_the_trainer_would_reckon_and_leaves_room(name, tmp_path):
    text, card = (CONFIGS / f"{name}.yaml").read_text(), int(name[-4:-2]) * memory.GB
    settings = yaml.safe_load(text)
    *sizes, billions = SHAPES[settings["model_name_or_path"]]
    shape = dict(
        zip(["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"], sizes, strict=True)
    )
    Qwen3Config(**shape, num_key_value_heads=8, tie_word_embeddings=billions < 8).save_pretrained(tmp_path)
    own = {key: value for key, value in settings.items() if key in MurphyConfig.__dataclass_fields__}
    args = MurphyConfig(**own, use_cpu=True, model_init_kwargs={"dtype": settings["dtype"]})
    adapter = LoraConfig(r=settings["lora_r"], target_modules=settings["lora_target_modules"])
    size = memory.size_of(str(tmp_path), args, adapter, BitsAndBytesConfig(load_in_4bit=True) if "q" in name else None)
    held = sum(item.bytes for item in memory.footprint(size, args, memory.Division(), card).values())
    assert round((size.weights - size.trained) / 1e9, 1) == billions and held < card - 4 * memory.GB
    assert re.search(r"holds (\S+) GB", text)[1] == f"{held / memory.GB:.1f}"
    assert not args.use_vllm or memory.vllm_needs(size, args) + 2 * memory.GB < args.vllm_gpu_memory_utilization * card


def varied(completion_ids, **_):
    return kit.verifier(completion_ids)


def test_a_qlora_run_is_saved_resumed_evaluated_and_exported(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reward = f"--reward_funcs {__name__}:varied"
    flags = f"train murphy --config {CONFIGS}/qlora-16gb.yaml --model_name_or_path {tiny} --dataset_name tiny-python"
    flags += f" {reward} --dtype float32 --max_completion_length 6 --learning_rate 1e-2 --save_steps 1"
    flags += " --gradient_accumulation_steps 1 --resume_from_checkpoint auto"
    for folder, steps in (("whole", 2), ("parts", 1), ("parts", 2)):
        assert cli.main(f"{flags} --output_dir {folder} --max_steps {steps}".split()) == 0
    whole, parts = (kit.flat(load_file(f"{name}/adapter_model.safetensors").values()) for name in ("whole", "parts"))
    assert parts.allclose(whole, atol=1e-6)
    assert cli.main(f"eval parts --tasks tiny-repairs --limit 2 {reward}".split()) == 0
    assert cli.main("export parts --output merged --merge".split()) == 0
    models = [AutoModelForCausalLM.from_pretrained(path) for path in ("merged", tiny)] + [load_adapter("parts", {})]
    merged, base, adapted = (model(torch.arange(5, 25)[None]).logits for model in models)
    assert merged.allclose(adapted, atol=1e-4) and not merged.allclose(base, atol=1e-2)
