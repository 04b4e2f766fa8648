"""Runs recipes unchanged, and reports how each was set up: `run_recipe.py SCRIPT FLAG... [then SCRIPT FLAG...]`."""

import atexit
import gc
import itertools
import json
import runpy
import sys
from pathlib import Path

from torch import distributed, nn
from transformers import Trainer, training_args
from trl.trainer import grpo_trainer

from . import fsdp_on_cpu
from .launch import no_teardown_after_success
from .setting import skip_shared_memory_build

REPORT = "set_up.json"


def set_up(trainer):
    plugin, vllm = trainer.accelerator.state.deepspeed_plugin, getattr(trainer, "vllm_generation", None)
    names = trainer.processing_class.convert_ids_to_tokens
    return {
        "ranks": trainer.accelerator.num_processes,
        "stage": "fsdp" if trainer.is_fsdp_enabled else plugin and plugin.zero_stage,
        "dtype": str(next(trainer.model.parameters()).dtype),
        "packed": trainer.sharing.packed,
        "stops": names(trainer.eos_token_ids),
        "vllm_stops": vllm and names(vllm.generation_kwargs["stop_token_ids"]),
    }


def main(arguments):
    save_state, prepare, reward_dtypes = Trainer.save_state, grpo_trainer.prepare_deepspeed, []

    def report_and_save(trainer):
        if trainer.is_world_process_zero():
            report = set_up(trainer) | {"reward_dtypes": reward_dtypes}
            Path(trainer.args.output_dir, REPORT).write_text(json.dumps(report))
        save_state(trainer)

    def note_dtype(model, accelerator):
        if isinstance(getattr(model, "score", None), nn.Module):
            reward_dtypes.append(str(model.dtype))
        return prepare(model, accelerator)

    Trainer.save_state, grpo_trainer.prepare_deepspeed = report_and_save, note_dtype
    for is_separator, command in itertools.groupby(arguments, "then".__eq__):
        if not is_separator:
            sys.argv, reward_dtypes[:] = list(command), []
            sys.path.insert(0, str(Path(sys.argv[0]).parent))
            runpy.run_path(sys.argv[0], run_name="__main__")
            gc.collect()


if __name__ == "__main__":
    skip_shared_memory_build()
    fsdp_on_cpu.allow()
    training_args.is_torch_bf16_gpu_available = lambda: True  # DeepSpeed runs in bfloat16 on a CPU too
    with no_teardown_after_success():
        atexit.register(lambda: print(f"Process group left open: {distributed.is_initialized()}"))
        main(sys.argv[1:])
