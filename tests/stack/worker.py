"""Runs cases on each rank, and saves what they return: `worker.py BACKEND MODEL FOLDER CASE...`."""

import gc
import sys
from pathlib import Path

import torch

from . import fsdp_on_cpu
from .cases import CASES
from .launch import no_teardown_after_success
from .setting import Setting, skip_shared_memory_build


def main(backend, model, folder, *names):
    if backend in ("zero3", "deepspeed"):
        skip_shared_memory_build()
    fsdp_on_cpu.allow()
    gc.freeze()  # each `train()` collects garbage, and would walk through all that was imported
    for name in names:
        setting = Setting(backend, model, Path(folder, name))
        result = CASES[name](setting)
        torch.save(result, Path(folder, f"{name}.rank{setting.rank}.pt"))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with no_teardown_after_success():
        main(*sys.argv[1:])
