"""What an endpoint is sent besides the request, and which of its replies are used again."""

import hashlib
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from accelerate import state

from trl_feedback.chat import ChatEndpoint, LocalChat
from trl_feedback.chat.choice import named_chat

ASKED = [[{"role": "user", "content": "Well?"}]]
SECRETS = ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


@pytest.fixture
def server(endpoint, monkeypatch):
    for name in SECRETS:
        monkeypatch.setenv(name, f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Token: secret-header")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    endpoint.reply = lambda _: "anything goes"
    return endpoint


def test_another_endpoint_gets_only_the_key_that_is_meant_for_it(server, monkeypatch):
    monkeypatch.setenv("MINE", "my-own-key")
    for chat, key in [
        (ChatEndpoint("m", server.url), "no-key"),
        (ChatEndpoint("m", server.url, api_key="anything"), "anything"),
        (named_chat("m", server.url, api_key_env="MINE"), "my-own-key"),
    ]:
        assert chat(ASKED) == ["anything goes"]
        assert server.last_headers["Authorization"] == f"Bearer {key}" and "secret" not in str(server.last_headers)


@pytest.mark.parametrize("is_given", [False, True])
def test_the_environments_own_endpoint_gets_its_key(server, monkeypatch, is_given):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
    ChatEndpoint("m", server.url if is_given else None)(ASKED)
    assert server.last_headers["Authorization"] == "Bearer secret-OPENAI_API_KEY"


def test_a_missing_key_is_named_and_a_misplaced_one_is_not_shown(server):
    with pytest.raises(ValueError, match="UNSET_KEY is not set"):
        ChatEndpoint("m", server.url, api_key_env="UNSET_KEY")
    for options in ({"api_key_env": "sk-secret"}, {"api_key": "sk-\nsecret"}):
        with pytest.raises(ValueError) as error:
            ChatEndpoint("m", server.url, **options)
        assert "secret" not in str(error.value)
    server.reply = lambda _: (401, "Who are you?")
    with pytest.raises(ConnectionError, match=r"No key was sent.*api_key_env"):
        ChatEndpoint("m", server.url)(ASKED)


def test_a_refused_connection_gives_its_cause(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=rf"http://{address}/v1.*ConnectionRefusedError") as error:
            ChatEndpoint("m", f"http://me:secret@{address}/v1", api_key="secret-key", max_retries=0)(ASKED)
    assert "secret" not in str(error.value)


def test_replies_are_reused_only_by_the_object_that_got_them(server, tmp_path):
    first = ChatEndpoint("m", server.url)
    assert first(ASKED) == first(ASKED) == ["anything goes"] and len(server.requests) == 1
    server.reply = lambda _: "A new model."
    assert ChatEndpoint("m", server.url)(ASKED) == ["A new model."] and not list(tmp_path.rglob("*.json"))
    ChatEndpoint("m", server.url, temperature=1)(ASKED * 3)
    assert len(server.requests) == 5


def test_a_stored_reply_opens_when_its_folder_is_named(server, tmp_path):
    request = {"model": "m", "temperature": 0.0, "max_tokens": 1024, "messages": ASKED[0]}
    digest = hashlib.sha256(json.dumps([f"{server.url}/", request], sort_keys=True).encode()).hexdigest()
    folder = tmp_path / ".cache/trl_feedback/replies" / digest[:2]
    folder.mkdir(parents=True)
    (folder / f"{digest}.json").write_text('{"version": 1, "reply": "Stored."}')
    assert ChatEndpoint("m", server.url, cache_dir="~/.cache/trl_feedback/replies")(ASKED) == ["Stored."]
    assert ChatEndpoint("m", server.url)(ASKED) == ["anything goes"]


def test_a_temperature_that_was_asked_for_is_never_dropped(server):
    server.reply = lambda _: (400, "Unsupported: temperature") if "temperature" in server.requests[-1] else "Fine."
    assert ChatEndpoint("m", server.url)(ASKED) == ["Fine."]
    with pytest.raises(ConnectionError, match="temperature"):
        ChatEndpoint("m", server.url, temperature=0.3)(ASKED)


def test_ctrl_c_ends_a_process_whose_request_is_stalled(server):
    arrived, released = threading.Event(), threading.Event()
    server.reply, server.handle_error = lambda _: arrived.set() or str(released.wait()), lambda *_: None
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += f"from trl_feedback.chat import ChatEndpoint; ChatEndpoint('m', {server.url!r}, timeout=3600)({ASKED})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert arrived.wait(120)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]  # while the server is still silent
        finally:
            released.set()
            process.kill()


@pytest.mark.parametrize(
    "wait", ["ChatEndpoint('m', sys.argv[1], timeout=3600)(ASKED)", "resolve(asyncio.sleep(3600))"]
)
def test_ctrl_c_is_heard_when_it_reaches_another_thread(server, wait):
    released = threading.Event()
    server.reply, server.handle_error = lambda _: str(released.wait()), lambda *_: None
    code = f"""
import asyncio, signal, sys, threading
from trl_feedback.chat import ChatEndpoint
from trl_feedback.rollouts.awaiting import resolve
ASKED = {ASKED}
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)).start()
{wait}"""
    try:
        done = subprocess.run([sys.executable, "-c", code, server.url], capture_output=True, text=True, timeout=120)
    finally:
        released.set()
    assert "KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("has_trainer", [False, True])
def test_a_local_model_goes_to_its_ranks_device_from_any_thread(tiny, monkeypatch, has_trainer):
    chat, moved, made_current = LocalChat(tiny, max_tokens=1), [], []
    monkeypatch.setattr(torch.nn.Module, "to", lambda _, device: moved.append(device))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    monkeypatch.setattr(torch.accelerator, "device_index", lambda index: nullcontext(made_current.append(index)))
    monkeypatch.setattr(state, "is_initialized", lambda: has_trainer)
    if has_trainer:
        monkeypatch.setattr(state, "PartialState", type("State", (), {"device": torch.device("cuda:3")}))
    else:
        monkeypatch.setenv("LOCAL_RANK", "3")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(chat, []).result()
    assert (moved, made_current) == ([torch.device("cuda:3")], [3])
