"""The peak memory of a config for one small GPU, on any card at least as large: `small_cards.py NAME [STEPS]`.

The model is a random one of the config's shape, so nearly every reply runs to its limit. Prompts are near theirs.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import yaml

from tests import kit
from trl_feedback.cli.recipes import prepare

from .rig import QWEN3_1_7B

QWEN3_4B = QWEN3_1_7B | {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
QWEN3_4B |= {"num_attention_heads": 32}
QWEN3_8B = QWEN3_4B | {"hidden_size": 4096, "intermediate_size": 12288, "tie_word_embeddings": False}
SHAPES = {"Qwen/Qwen3-1.7B": QWEN3_1_7B, "Qwen/Qwen3-4B": QWEN3_4B, "Qwen/Qwen3-8B": QWEN3_8B}
CARD_GIB = {"16gb": 15.5, "24gb": 22.0}  # a little under the nominal sizes
CONTEXT_GIB = 0.7  # CUDA's own, which torch's allocator does not count


def measure(name, folder, steps=2):
    path = Path(f"recipes/configs/murphy/{name}.yaml")
    config, card = yaml.safe_load(path.read_text()), CARD_GIB[name.rpartition("-")[2]]
    with torch.device("cuda"):
        model = kit.tiny_model("qwen3", **SHAPES[config["model_name_or_path"]], initializer_range=0.02)
    model.to(torch.bfloat16).save_pretrained(folder / "model")
    kit.tokenizer().save_pretrained(folder / "model")
    del model
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    prompts = ({"prompt": f"{number:03}. " * 240} for number in range(32))  # 1,200 tokens, none of them shared
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, prompts)))

    total = torch.cuda.mem_get_info()[1] / 2**30
    torch.cuda.set_per_process_memory_fraction((card - CONTEXT_GIB) / total)
    flags = {"config": path, "model_name_or_path": folder / "model", "dataset_name": folder / "tasks.jsonl"}
    flags |= {"output_dir": folder / "run", "reward_funcs": "tests.benchmarks.rig:part_marks", "max_steps": steps}
    if config.get("use_vllm"):
        flags["vllm_gpu_memory_utilization"] = config["vllm_gpu_memory_utilization"] * card / total
    prepare("murphy", [f"--{flag}={value}" for flag, value in flags.items()]).train()
    peak = torch.cuda.max_memory_allocated() / 2**30
    return f"{name}: {peak:.1f} GiB at most, of the {card - CONTEXT_GIB:.1f} allowed on {torch.cuda.get_device_name()}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print(measure(sys.argv[1], Path(temporary), *map(int, sys.argv[2:])))
