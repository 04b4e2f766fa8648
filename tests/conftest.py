import functools
import gc
import os
import sys
from importlib.resources import files
from unittest import mock

import pytest

from tests.public_data import FOLDER

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models are slower on several threads


def pytest_collection_finish():
    if torch := sys.modules.get("torch"):  # a recipe takes every core, and later tests would fight the other worker's
        torch.set_num_threads = lambda _: None
    if imports := sys.modules.get("accelerate.utils.imports"):  # it parses peft's metadata twenty times for a trainer
        imports._is_package_available = functools.cache(imports._is_package_available)
    gc.freeze()  # each `train()` collects garbage, and would walk through all that was imported


@pytest.fixture(autouse=True)
def own_environment():
    """transformers writes settings, such as FSDP's, to the environment, where the next test would read them."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def public_data():
    if not FOLDER.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"the public datasets are not in {FOLDER}; run `make test-data`, or set TRL_FEEDBACK_TEST_DATA")
    return FOLDER


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The path of a saved tiny Llama with its tokenizer."""
    from tests import kit

    return kit.save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    """The same, with a chat template that has tool calls."""
    from tests import kit

    template = files("trl").joinpath("chat_templates/qwen3.jinja").read_text()
    return kit.save_tiny(tmp_path_factory.mktemp("agent"), template=template)


@pytest.fixture(scope="session")
def code_reward():
    from trl_feedback.rewards import CodeReward

    with CodeReward(timeout=2) as reward:
        yield reward


@pytest.fixture
def endpoint(monkeypatch, tmp_path):
    """A stand-in for an OpenAI-compatible server. Set its `reply` to a function of a request's messages."""
    from tests.servers import ChatHandler, serving

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))  # where replies are cached
    with serving(ChatHandler) as server:
        server.requests, server.url = [], f"{server.url}/v1"
        yield server
