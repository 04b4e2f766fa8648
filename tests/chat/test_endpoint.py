"""The real `openai` client against a server that these tests start on loopback."""

import json
import logging
import pickle
import threading
import time
from http.server import BaseHTTPRequestHandler

import pytest

from tests import kit
from tests.mulferl.common import mulferl, planned
from tests.servers import serving
from trl_feedback.chat import ChatEndpoint
from trl_feedback.mulferl import CriticFeedback

KEY = "sk-test-0123456789"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            action = server.script.pop(0) if server.script else "Check the sign."
            server.requests.append((time.monotonic(), body))
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        server.done.wait(5 if action == "stall" else 0.05)
        with server.lock:
            server.busy -= 1
        reply = {"choices": [{"message": {"content": action}}], "usage": {"prompt_tokens": 10, "completion_tokens": 3}}
        if isinstance(action, int):
            reply = {"error": {"message": f"refused {self.headers['Authorization']}"}}
        self.send_response(action if isinstance(action, int) else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", "1.5" if action == 429 else "0.01")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(Handler) as server:
        server.script, server.requests, server.lock, server.done = [], [], threading.Lock(), threading.Event()
        server.busy = server.most_busy = 0
        server.handle_error = lambda *_: None
        url, defaults = f"{server.url}/v1", {"api_key": KEY, "cache_dir": tmp_path / "cache"}
        server.chat = lambda **options: ChatEndpoint("critic", url, **defaults | options)
        yield server
        server.done.set()


def ask(*texts):
    return [[{"role": "user", "content": text}] for text in texts]


def test_rate_limits_errors_and_timeouts_are_retried(server):
    server.script = [429, 500, "stall", "At last."]
    assert server.chat(timeout=1)(ask("?")) == ["At last."]
    assert len(server.requests) == 4 and server.requests[1][0] - server.requests[0][0] >= 1.5


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (429, "RateLimit"),
        (500, "InternalServer"),
        (401, "Authentication"),
        ("stall", "Timeout"),
        ("", "empty"),
        (None, "empty"),
    ],
)
def test_a_failure_is_none_or_an_error_and_is_not_cached_and_hides_the_key(server, caplog, action, cause):
    chat = server.chat(max_retries=0, timeout=1 if action == "stall" else 30, max_concurrency=1)
    server.script = [action, action, "Fine."]
    with pytest.raises(ConnectionError, match=cause) as error:
        chat(ask("a"))
    with caplog.at_level(logging.DEBUG, "trl_feedback"):
        assert chat(ask("a", "b")) == [None, "Fine."]
    assert cause in caplog.text and KEY not in caplog.text + str(error.value) and error.value.__context__ is None
    assert chat(ask("a")) == ["Check the sign."]


def test_concurrency_is_bounded_and_the_cache_outlives_the_client(server, tmp_path):
    requests = ask(*"abcdefghijkl", "a")
    replies = server.chat(max_concurrency=3)(requests)
    assert len(server.requests) == 12 and server.most_busy <= 3
    next((tmp_path / "cache").glob("*/*.json")).write_text("{cut")
    assert server.chat()(requests) == replies and len(server.requests) == 13
    server.chat(temperature=0.5)(ask("a"))
    assert len(server.requests) == 14


def test_training_counts_tokens_and_stores_no_key_and_sends_no_answer(server, tiny, tmp_path):
    chat, options = server.chat(), {"max_turns": 2, "save_strategy": "steps", "save_steps": 1}
    trainer = mulferl(tiny, tmp_path, planned("F", answer=["31415"]), CriticFeedback(chat), **options)
    kit.script(trainer, lambda _, count: f"try {count}<|x|>")
    trainer.train()
    log, sent = kit.last_log(trainer), json.dumps([body for _, body in server.requests])
    assert (log["feedback/prompt_tokens"], log["feedback/completion_tokens"], len(server.requests)) == (40, 12, 4)
    assert "31415" not in sent and "<|" not in sent and "try 5" in sent
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"README.md", "training_args.bin"} <= {path.name for path in files}
    assert not any(KEY.encode() in path.read_bytes() for path in files)
    with pytest.raises(TypeError, match="holds a key"):
        pickle.dumps(chat)
