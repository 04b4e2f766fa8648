"""Starts distributed runs on loopback, each with a time limit."""

import atexit
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "DS_ACCELERATOR": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "TORCHDYNAMO_DISABLE": "1",  # without it, the compiled sampler of vLLM 0.35 raises
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def started(command, log, cwd=ROOT, **environment):
    """Run a command, and end it with all its descendants when the block ends."""
    variables = os.environ | ENVIRONMENT | {"MASTER_PORT": str(free_port())} | environment
    with open(log, "w") as file:
        process = subprocess.Popen(
            list(map(str, command)), cwd=cwd, env=variables, stdout=file, stderr=file, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finish(process, log, timeout=700, succeeds=True):
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        status = "a hang"
    output = Path(log).read_text(errors="replace")
    assert status != "a hang" and (status == 0) == succeeds, f"The run ended with {status}:\n{output[-8000:]}"
    return output


@contextmanager
def no_teardown_after_success():
    """For a rank's main. It still joins its threads and runs its exit handlers, but the interpreter is not torn down.

    gloo's threads outlive the groups that DeepSpeed and vLLM hold, and such a thread can abort the teardown: see
    pytorch/pytorch#38228.
    """

    def leave():
        if has_succeeded:
            sys.stdout.flush()
            os._exit(0)

    has_succeeded = False
    atexit.register(leave)
    yield
    has_succeeded = True


def launcher(backend):
    """For "one", "ddp", "zero3", "fsdp2", or "deepspeed" for cases that bring a config of their own."""
    port = free_port()
    if backend == "one":
        return [sys.executable]
    if backend == "ddp":
        return ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    if backend == "fsdp2":
        config = ["--config_file", "recipes/accelerate/fsdp2.yaml", "--num_processes", 2, "--mixed_precision", "no"]
        return ["accelerate", "launch", *config, "--main_process_port", port]
    return ["accelerate", "launch", "--config_file", "tests/stack/zero3.yaml", "--main_process_port", port]


class Results(dict):
    """For each case that finished, what each rank saved."""

    output = ""


def run_cases(backend, model, folder, cases, succeeds=True, **environment):
    """Imports take most of a launch, so one launch runs several cases."""
    command = [*launcher(backend), "-m", "tests.stack.worker", backend, model, folder, *cases]
    log = folder / "launch.log"
    results = Results()
    with started(command, log, **environment) as process:
        results.output = finish(process, log, succeeds=succeeds)
    for case in cases:
        if paths := sorted(folder.glob(f"{case}.rank*.pt")):
            results[case] = [torch.load(path) for path in paths]
    return results
