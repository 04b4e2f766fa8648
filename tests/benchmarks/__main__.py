"""Runs the named benchmarks, or all of them, each in a fresh process."""

import subprocess
import sys
from pathlib import Path

STACK = ".venv-stack/bin/python"
NAMES = (
    "update",
    "families",
    "simulation",
    "vllm_step",
    "step_ahead",
    "drawing",
    "importance",
    "tree_step",
    "one_turn",
    "memory",
    "sandbox",
    "graders",
    "bookkeeping",
    "fco",
    "report",
)

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. Choose from: {', '.join(NAMES)}.")
    print(f"\n== {name}", flush=True)
    python = STACK if name in ("vllm_step", "step_ahead", "importance") else sys.executable
    if not Path(python).exists():
        print("Not run: it needs `make .venv-stack/installed`.")
        continue
    subprocess.run([python, "-m", f"tests.benchmarks.{name}"], check=True)
