"""Runs the named benchmarks, or all of them, each in a fresh process."""

import subprocess
import sys

NAMES = ("update", "tree_step", "one_turn", "memory", "sandbox", "graders", "bookkeeping", "fco", "report")

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"There is no benchmark {name!r}. Choose from: {', '.join(NAMES)}.")
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"], check=True)
