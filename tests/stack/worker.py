"""Runs cases on each rank, and saves what they return: `worker.py BACKEND MODEL FOLDER CASE...`."""

import sys
from pathlib import Path

import torch

from .cases import CASES
from .setting import Setting, skip_shared_memory_build


def main(backend, model, folder, *names):
    if backend in ("zero3", "deepspeed"):
        skip_shared_memory_build()
    for name in names:
        setting = Setting(backend, model, Path(folder, name))
        result = CASES[name](setting)
        torch.save(result, Path(folder, f"{name}.rank{setting.rank}.pt"))


if __name__ == "__main__":
    main(*sys.argv[1:])
