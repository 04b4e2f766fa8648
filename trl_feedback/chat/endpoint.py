"""Any OpenAI-compatible endpoint."""

import hashlib
import json
import logging
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from ..backends.client import Client, EndpointError, Request
from ..support.records import Options
from ..text.quoting import Conversation

logger = logging.getLogger(__name__)

_CACHE_VERSION = 1
_CUT_OFF = "the reply was cut off. Raise max_tokens, or switch the model's thinking off"
_UNFINISHED = {  # by `finish_reason`
    **dict.fromkeys(["length", "model_length", "max_tokens"], _CUT_OFF),
    **dict.fromkeys(["abort", "error"], "the server broke the reply off"),
    "content_filter": "the reply was stopped by a content filter",
}


class ChatEndpoint:
    """Calls an OpenAI-compatible endpoint through the official `openai` client.

    Calling it with a list of conversations gives one reply each, or `None` where the request failed or the reply was
    empty, cut off or filtered. Those are not cached. If none succeeds, it raises `ConnectionError` with the cause.

    Args:
        model (`str`):
            The model's name at the endpoint.
        base_url (`str`, *optional*):
            Such as `"http://127.0.0.1:8000/v1"`. If `None`, it is `OPENAI_BASE_URL`, or OpenAI's own.
        api_key (`str`, *optional*):
            If `None`, it is `OPENAI_API_KEY`. It is never logged, cached or saved.
        temperature (`float`, *optional*, defaults to `0.0`):
            Sampling temperature.
        max_tokens (`int`, *optional*, defaults to `1024`):
            Most tokens in a reply.
        max_concurrency (`int`, *optional*, defaults to `8`):
            Requests in flight from each process.
        timeout (`float`, *optional*, defaults to `120.0`):
            Seconds for the whole of one try.
        max_retries (`int`, *optional*, defaults to `4`):
            Further tries after a timeout, a rate limit or a server error. They back off, and honour `Retry-After`.
        cache_dir (`str` or `os.PathLike`, *optional*, defaults to `"~/.cache/trl_feedback/replies"`):
            Where replies are kept, so that no request is paid for twice. `None` turns the cache off.
        chat_template_kwargs (`dict`, *optional*):
            For the server's chat template. `{"enable_thinking": False}` switches Qwen3's thinking off.
        reasoning_effort (`str`, *optional*):
            For OpenAI's reasoning models and gpt-oss, such as `"low"`.
        extra_body (`dict`, *optional*):
            Further fields of each request.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        temperature: float = 0.0,
        max_tokens: int = 1024,
        max_concurrency: int = 8,
        timeout: float = 120.0,
        max_retries: int = 4,
        cache_dir: str | os.PathLike[str] | None = "~/.cache/trl_feedback/replies",
        chat_template_kwargs: Options | None = None,
        reasoning_effort: str | None = None,
        extra_body: Options | None = None,
    ) -> None:
        if max_concurrency < 1:
            raise ValueError(f"max_concurrency must be at least 1, but got {max_concurrency}.")
        self._client = Client(base_url, api_key, timeout, max_retries)
        self._request: Request = {"model": model, "temperature": temperature, "max_tokens": max_tokens}
        extras = {"chat_template_kwargs": chat_template_kwargs, "reasoning_effort": reasoning_effort}
        if body := {name: value for name, value in extras.items() if value} | (extra_body or {}):
            self._request["extra_body"] = body
        self._name, self._concurrency = model, max_concurrency
        self._cache = None if cache_dir is None else Path(cache_dir).expanduser()
        self._lock, self._seats = threading.Lock(), threading.Semaphore(max_concurrency)  # shared by all callers
        self.usage: Counter[str] = Counter(prompt_tokens=0, completion_tokens=0, cache_hits=0, failed_requests=0)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A ChatEndpoint holds a key, so it cannot be pickled. Build one in each process.")

    def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        keys = [json.dumps(conversation) for conversation in conversations]
        distinct = dict(zip(keys, conversations, strict=True))
        threads = ThreadPoolExecutor(self._concurrency)
        try:
            results = dict(zip(distinct, threads.map(self._reply, distinct.values()), strict=True))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C
        if causes := [cause for reply, cause in results.values() if reply is None]:
            message = f"{len(causes)} of {len(results)} requests for {self._request['model']} failed: {causes[-1]}"
            if len(causes) == len(results):
                raise ConnectionError(message)
            logger.warning(message)
        return [results[key][0] for key in keys]

    def _reply(self, conversation: Conversation) -> tuple[str | None, str]:
        """The reply, or the reason that there is none."""
        request = self._request | {"messages": conversation}
        path = self._cache_path(request)
        if path and (cached := _read(path)):
            self._count(cache_hits=1)
            return cached, ""
        try:
            with self._seats:
                completion = self._client.complete(request)
        except EndpointError as error:
            self._count(failed_requests=1)
            return None, str(error)
        self._count(prompt_tokens=completion.prompt_tokens, completion_tokens=completion.completion_tokens)
        reply = completion.text.strip()
        if cause := _UNFINISHED.get(completion.finish_reason or "", "" if reply else "the reply was empty"):
            self._count(failed_requests=1)
            return None, cause
        if path:
            _write(path, reply)
        return reply, ""

    def _cache_path(self, request: Request) -> Path | None:
        digest = hashlib.sha256(json.dumps([self._client.url, request], sort_keys=True).encode()).hexdigest()
        return self._cache and self._cache / digest[:2] / f"{digest}.json"

    def _count(self, **counts: int) -> None:
        with self._lock:
            self.usage.update(counts)


def _read(path: Path) -> str | None:
    try:
        entry = json.loads(path.read_text())
        return str(entry["reply"]) if entry["version"] == _CACHE_VERSION else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _write(path: Path, reply: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump({"version": _CACHE_VERSION, "reply": reply}, file)
        os.replace(file.name, path)
    except OSError as error:
        logger.warning(f"A reply could not be cached: {error}")
