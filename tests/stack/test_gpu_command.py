"""`make test-gpu`, on a machine that has no GPU."""

import os
import shutil
import subprocess
import sys

from .launch import ROOT, finish, started


def run(folder, *flags):
    with started([sys.executable, "-m", "tests.gpu", *flags], folder / "log", TMPDIR=str(folder)) as process:
        return finish(process, folder / "log", timeout=1200, succeeds=False)


def test_it_says_so_and_stops_before_it_installs_anything(tmp_path):
    assert "no GPU, so nothing was checked" in run(tmp_path)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(["make", "test-gpu"], cwd=tmp_path, env=path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and "No NVIDIA GPU" in done.stdout and not (tmp_path / ".venv-gpu").exists()


def test_every_check_runs_on_the_cpu_and_the_one_that_cannot_pass_there_says_why(tmp_path):
    output = run(tmp_path, "--rehearse")
    print(output)
    rows = [line.split(" | ") for line in output.splitlines() if line.startswith("| ")][1:]
    assert [row[1] for row in rows] == ["passed", "FAILED", *["passed"] * 7]
    assert "FlexAttention does not support backward on CPU" in rows[1][3]
    assert "noise_corrected" in rows[4][3] and "target 2.5x" in rows[-1][3]


def test_a_check_that_hangs_is_reported(tmp_path):
    assert "| TIMED OUT |" in run(tmp_path, "--rehearse", "--only", "gradients", "--timeout", "0.1")
