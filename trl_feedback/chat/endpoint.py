"""A critic or a judge at any OpenAI-compatible endpoint."""

import asyncio
import hashlib
import json
import logging
import os
import tempfile
import threading
from collections import Counter, OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NoReturn

from ..generation.client import Client, Completion, EndpointError, Request
from ..records import Options
from ..rollouts.awaiting import as_completed
from ..text.quoting import Conversation

logger = logging.getLogger(__name__)

_CACHE_VERSION = 1
_IN_MEMORY = ":memory:"
_MOST_IN_MEMORY = 20_000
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

    Where a model refuses `max_tokens`, `temperature` or `top_p`, as OpenAI's reasoning models do, the request is
    adapted.

    Args:
        model (`str`):
            The model's name at the endpoint.
        base_url (`str`, *optional*):
            Such as `"http://127.0.0.1:8000/v1"`. If `None`, it is `OPENAI_BASE_URL`, or OpenAI's own.
        api_key (`str`, *optional*):
            It is never logged, cached or saved. If `None`, OpenAI and `OPENAI_BASE_URL` get `OPENAI_API_KEY`, and any
            other endpoint gets no key.
        api_key_env (`str`, *optional*):
            The environment variable that holds the key, in place of `api_key`.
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
        cache_dir (`str` or `os.PathLike`, *optional*):
            Where replies are kept, so that no request is paid for twice. By default this object keeps its own greedy
            replies. A folder serves later runs too, so use one for each set of weights. `None` turns the cache off.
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
        api_key_env: str | None = None,
        temperature: float = 0.0,
        max_tokens: int = 1024,
        max_concurrency: int = 8,
        timeout: float = 120.0,
        max_retries: int = 4,
        cache_dir: str | os.PathLike[str] | None = _IN_MEMORY,
        chat_template_kwargs: Options | None = None,
        reasoning_effort: str | None = None,
        extra_body: Options | None = None,
    ) -> None:
        if max_concurrency < 1:
            raise ValueError(f"max_concurrency must be at least 1, but got {max_concurrency}.")
        optional = ["temperature"] if temperature == 0 else []  # OpenAI's reasoning models take none
        self._client = Client(base_url, api_key, timeout, max_retries, api_key_env=api_key_env, optional=optional)
        self._request: Request = {"model": model, "temperature": temperature, "max_tokens": max_tokens}
        extras = {"chat_template_kwargs": chat_template_kwargs, "reasoning_effort": reasoning_effort}
        if body := {name: value for name, value in extras.items() if value} | (extra_body or {}):
            self._request["extra_body"] = body
        self._name, self._concurrency = model, max_concurrency
        self._cache: _Folder | _Memory | None = None
        if cache_dir == _IN_MEMORY:
            self._cache = _Memory() if temperature == 0 else None
        elif cache_dir is not None:
            self._cache = _Folder(Path(cache_dir).expanduser())
        self._lock, self._slots = threading.Lock(), asyncio.Semaphore(max_concurrency)  # shared by all callers
        self.usage: Counter[str] = Counter(prompt_tokens=0, completion_tokens=0, cache_hits=0, failed_requests=0)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A ChatEndpoint holds a key, so it cannot be pickled. Build one in each process.")

    def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        requests = [self._request | {"messages": conversation} for conversation in conversations]
        keys = list(map(self._digest, requests))
        if self._cache is None and self._request["temperature"] > 0:  # each gets a sample of its own
            keys = list(map(str, range(len(keys))))
        results = self._replies(dict(zip(keys, requests, strict=True)))
        if causes := [cause for reply, cause in results.values() if reply is None]:
            message = f"{len(causes)} of {len(results)} requests for {self._request['model']} failed: {causes[-1]}"
            if len(causes) == len(results):
                raise ConnectionError(message)
            logger.warning(message)
        return [results[key][0] for key in keys]

    def _replies(self, requests: dict[str, Request]) -> dict[str, tuple[str | None, str]]:
        """For each request, its reply or the reason that there is none."""
        results: dict[str, tuple[str | None, str]] = {}
        started: dict[Future[Completion], str] = {}
        try:
            for key, request in requests.items():
                if self._cache and (cached := self._cache.read(key)):
                    self._count(cache_hits=1)
                    results[key] = cached, ""
                else:
                    started[self._client.start(request, self._slots)] = key
            for done in as_completed(started):
                results[started[done]] = self._reply(started[done], done)
        finally:
            for future in started:
                future.cancel()  # after Ctrl-C they would run on
        return results

    def _reply(self, key: str, done: Future[Completion]) -> tuple[str | None, str]:
        try:
            completion = done.result()
        except EndpointError as error:
            self._count(failed_requests=1)
            return None, str(error)
        self._count(prompt_tokens=completion.prompt_tokens, completion_tokens=completion.completion_tokens)
        reply = completion.text.strip()
        if cause := _UNFINISHED.get(completion.finish_reason or "", "" if reply else "the reply was empty"):
            self._count(failed_requests=1)
            return None, cause
        if self._cache:
            self._cache.write(key, reply)
        return reply, ""

    def _digest(self, request: Request) -> str:
        return hashlib.sha256(json.dumps([self._client.url, request], sort_keys=True).encode()).hexdigest()

    def _count(self, **counts: int) -> None:
        with self._lock:
            self.usage.update(counts)


class _Memory:
    """The latest replies, by their requests' digests."""

    def __init__(self) -> None:
        self._replies: OrderedDict[str, str] = OrderedDict()

    def read(self, digest: str) -> str | None:
        return self._replies.get(digest)

    def write(self, digest: str, reply: str) -> None:
        self._replies[digest] = reply
        if len(self._replies) > _MOST_IN_MEMORY:
            self._replies.popitem(last=False)


class _Folder:
    """Replies in files that are named by their requests' digests."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, digest: str) -> str | None:
        try:
            entry = json.loads(self._file(digest).read_text())
            return str(entry["reply"]) if entry["version"] == _CACHE_VERSION else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def write(self, digest: str, reply: str) -> None:
        path = self._file(digest)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                json.dump({"version": _CACHE_VERSION, "reply": reply}, file)
            os.replace(file.name, path)
        except OSError as error:
            logger.warning(f"A reply could not be cached: {error}")

    def _file(self, digest: str) -> Path:
        return self._path / digest[:2] / f"{digest}.json"
