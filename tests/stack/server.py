"""A real vLLM server on loopback, which on a CPU takes weights through `gloo_transport`."""

import time
import urllib.request
from contextlib import contextmanager

from trl_feedback.generation.vllm_engine import options_for_seeds

from .launch import free_port, started


@contextmanager
def serving_vllm(model, log, prefix=(), gpu=""):
    """Gives its address. `prefix` goes before its command."""
    port = free_port()
    command = [
        *prefix,
        "vllm",
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--dtype",
        "float32",
        "--enforce-eager",
    ]
    command += ["--max-model-len", 2048, "--logprobs-mode", "processed_logprobs"]
    command += ["--no-enable-chunked-prefill"] if options_for_seeds() else []
    command += ["--weight-transfer-config", '{"backend": "nccl"}']
    command += ["--worker-extension-cls", "tests.stack.gloo_transport.ServerExtension"] * (not gpu)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with started(command, log, VLLM_SERVER_DEV_MODE="1", CUDA_VISIBLE_DEVICES=gpu) as server:
        for _ in range(300):
            try:
                direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                assert server.poll() is None, log.read_text()[-5000:]
                time.sleep(1)
        else:
            raise TimeoutError(f"the server did not start:\n{log.read_text()[-5000:]}")
        yield f"http://127.0.0.1:{port}"
