import importlib.util
import os
from importlib.resources import files

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from tests import kit
from tests.packing import families

from .launch import run_cases
from .server import serving_vllm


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
    with serving_vllm(tiny, tmp_path_factory.mktemp("server") / "server.log") as url:
        yield url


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


@pytest.fixture(scope="session")
def alone(tiny, models, tmp_path_factory):
    """What one process makes of the cases with fixed samples."""
    from .cases import FIXED, ZERO

    folder = tmp_path_factory.mktemp("one")
    return folder, run_cases("one", tiny, folder, [*FIXED, *ZERO], **models)
