"""Checks the product on one GPU, or two, and prints a table for a bug report."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
import torch

CHECKS = {
    "gradients": "Gradients in bfloat16, against the CPU's",
    "flex_attention": "FlexAttention's kernel",
    "vllm": "Colocated vLLM with sleep mode and top_k",
    "set_up": "QLoRA's precision, a critic's device, threads' streams and the memory estimate",
    "recipes": "A step of each recipe under ZeRO-3",
    "qlora": "QLoRA with shared prefixes, against plain rows",
    "fsdp": "A step of MURPHY under FSDP2, with LoRA and without",
    "stale": "A step ahead, with a vLLM server on a second GPU",
    "benchmarks": "Benchmarks",
}
PACKAGES = ("trl_feedback", "trl", "torch", "transformers", "accelerate", "deepspeed", "vllm")


def run(name, folder, timeout):
    """The check's status. One that hangs is ended, with the processes that it started."""
    first_gpu, *others = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1"[: 2 * torch.cuda.device_count() - 1]).split(",")
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": first_gpu, "SECOND_GPU": next(iter(others), "")}
    with open(folder / f"{name}.log", "w") as log:
        command = [sys.executable, "-m", "tests.gpu.checks", name, folder]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
    try:
        return "passed" if process.wait(timeout) == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        return "TIMED OUT"


def details(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return "<br>".join(lines).replace("|", "/")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS), help="the checks to run")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one check")
    parser.add_argument("--rehearse", action="store_true", help="without a GPU, run on the CPU's stand-ins")
    args = parser.parse_args()
    if not (torch.cuda.is_available() or args.rehearse):
        sys.exit("PyTorch sees no GPU, so nothing was checked.")
    folder = Path(tempfile.mkdtemp(prefix="trl_feedback-gpu-"))
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: a rehearsal on the CPU", end="; ")
    print(f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in PACKAGES), sep=", ")
    print("\n| Check | Result | Seconds | Details |\n|---|---|---|---|", flush=True)
    statuses = []
    for name in args.only:
        started = time.monotonic()
        statuses.append(run(name, folder, args.timeout))
        seconds = time.monotonic() - started
        print(f"| {CHECKS[name]} | {statuses[-1]} | {seconds:.0f} | {details(folder / f'{name}.txt')} |", flush=True)
    print(f"\nThe logs are in {folder}")
    sys.exit(set(statuses) != {"passed"})


main()
