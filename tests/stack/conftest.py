import importlib.util
import os
import time
import urllib.request
from importlib.resources import files

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from tests import kit
from tests.packing import families
from trl_feedback.generation.vllm_engine import options_for_seeds

from .launch import free_port, started


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(1500))


@pytest.fixture(scope="session", autouse=True)
def engines():
    for name in ("deepspeed", "vllm"):
        if importlib.util.find_spec(name) is None:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is missing: run make test-stack")


@pytest.fixture(scope="module")
def vllm_server(tiny, tmp_path_factory):
    """The address of a real vLLM server on loopback, serving the tiny model."""
    port, log = free_port(), tmp_path_factory.mktemp("server") / "server.log"
    command = ["vllm", "serve", tiny, "--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--enforce-eager"]
    command += ["--max-model-len", 2048, "--logprobs-mode", "processed_logprobs"]
    command += ["--no-enable-chunked-prefill"] if options_for_seeds() else []
    command += ["--weight-transfer-config", '{"backend": "nccl"}']
    command += ["--worker-extension-cls", "tests.stack.gloo_transport.ServerExtension"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with started(command, log, VLLM_SERVER_DEV_MODE="1") as server:
        for _ in range(300):
            try:
                direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
                break
            except OSError:
                assert server.poll() is None, log.read_text()[-5000:]
                time.sleep(1)
        else:
            pytest.fail(f"the server did not start:\n{log.read_text()[-5000:]}")
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def models(tiny, tmp_path_factory):
    """The variables through which the cases find their other models."""
    from .cases import ARCHITECTURES, FAMILIES

    folder, others = tmp_path_factory.mktemp("reward_model"), tmp_path_factory.mktemp("architectures")
    for name in ARCHITECTURES:
        kit.save_tiny(others / name, name)
    kit.save_tiny(others / "agent", template=files("trl").joinpath("chat_templates/qwen3.jinja").read_text())
    adapter = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny), adapter).save_pretrained(others / "adapter")
    for name in FAMILIES:
        families.save(others / name, name)
    AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=1).save_pretrained(folder)
    kit.tokenizer().save_pretrained(folder)
    return {"REWARD_MODEL": str(folder), "ARCHITECTURES": str(others)}
