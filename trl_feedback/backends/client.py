"""One request to an OpenAI-compatible endpoint, through the official client."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from ..support import awaiting
from ..support.records import Column, Options

if TYPE_CHECKING:
    import openai

logger = logging.getLogger(__name__)

T = TypeVar("T")
Request: TypeAlias = Options  # the arguments of `chat.completions.create`
_THREAD = "endpoint requests"
_MAY_BE_REFUSED = ("max_tokens", "temperature", "top_p")  # by OpenAI's reasoning models


class Completion(NamedTuple):
    text: str
    finish_reason: str | None
    prompt_tokens: int
    completion_tokens: int


class EndpointError(ConnectionError):
    """Its text never holds the key, which servers quote in their errors."""

    def __init__(self, message: str, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal  # the server found fault with the request itself


class Client:
    """`timeout` is for the whole of one try, however slowly its reply arrives."""

    def __init__(self, base_url: str | None, api_key: str | None, timeout: float, max_retries: int = 4) -> None:
        import openai

        key = (api_key or os.environ.get("OPENAI_API_KEY") or "").strip()
        if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise ValueError("ChatEndpoint needs a key for OpenAI (set OPENAI_API_KEY), or another server's base_url.")
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=key or "no-key",
            timeout=timeout,
            max_retries=max_retries,
            http_client=_with_deadline(timeout),
        )
        self._refused: set[str] = set()
        self.url = str(self._client.base_url)

    def start(self, request: Request, seats: asyncio.Semaphore | None = None) -> Future[Completion]:
        """Cancelling the future closes its connection."""
        return _start(partial(self._complete, request), seats)

    def post(self, url: str, body: Options, seats: asyncio.Semaphore | None = None) -> Future[Column]:
        """Any other request to the same server, with JSON both ways."""
        return _start(partial(self._client.post, url, body=body, cast_to=object), seats)

    def complete(self, request: Request) -> Completion:
        return awaiting.wait(self.start(request))

    async def _complete(self, request: Request) -> Completion:
        import openai

        try:
            return self._read(await self._send(request))
        except Exception as error:
            cause = self._without_key(f"{type(error).__name__}: {error}")[:500]
            is_refusal = isinstance(error, openai.BadRequestError)
        raise EndpointError(cause, is_refusal)

    async def _send(self, request: Request) -> "openai.types.chat.ChatCompletion":
        """A parameter that the model refuses is replaced or left out, from then on."""
        import openai

        while True:
            sent = {name: value for name, value in request.items() if name not in self._refused}
            if "max_tokens" in self._refused and "max_tokens" in request:
                sent["max_completion_tokens"] = request["max_tokens"]
            try:
                return await self._client.chat.completions.create(**sent)
            except openai.BadRequestError as error:
                if (name := _unsupported(error, sent)) is None:
                    raise
                if name not in {"max_tokens", *self._refused}:
                    logger.warning(f"{request['model']} takes no {name}={sent[name]}, so it samples with its own.")
                self._refused.add(name)

    def _read(self, response: "openai.types.chat.ChatCompletion") -> Completion:
        if not hasattr(response, "choices") or response.choices is None:
            body = " ".join(str(getattr(response, "model_extra", response)).split())
            kind = "a web page" if body.startswith("<") else "something else"
            raise ValueError(
                f"the endpoint answered with {kind}, not a chat completion. Check base_url, which usually ends in "
                f"/v1, and any proxy or login page before it. The reply began: {body:.200}"
            )
        usage = response.usage
        tokens = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        if not response.choices:
            return Completion("", None, *tokens)
        choice = response.choices[0]
        return Completion(self._without_key(choice.message.content or ""), choice.finish_reason, *tokens)

    def _without_key(self, text: str) -> str:
        key = self._client.api_key
        return text.replace(key, "[key]") if len(key) > 6 else text  # shorter ones are placeholders, such as EMPTY


def _start(send: Callable[[], Awaitable[T]], seats: asyncio.Semaphore | None) -> Future[T]:
    async def in_turn() -> T:
        async with seats or nullcontext():
            return await send()

    return asyncio.run_coroutine_threadsafe(in_turn(), awaiting.loop(_THREAD))


def _unsupported(error: "openai.BadRequestError", sent: Request) -> str | None:
    """OpenAI names the parameter in `param`. Servers that pass its errors on may keep only the message."""
    message = error.message.lower()
    if "unsupported" not in message and "not supported" not in message:
        return None
    return next((name for name in _MAY_BE_REFUSED if name in sent and name in (error.param or message)), None)


def _with_deadline(seconds: float) -> "openai.DefaultAsyncHttpxClient":
    """The HTTP client's own timeout starts again with every byte."""
    import openai

    base = openai.DefaultAsyncHttpxClient.__mro__[1]
    http = import_module(base.__module__.partition(".")[0])  # httpx or httpx2, by the release of `openai`

    class Bounded(openai.DefaultAsyncHttpxClient):
        async def send(self, request: Column, **options: Column) -> Column:
            try:
                async with asyncio.timeout(seconds):
                    return await super().send(request, **options)
            except TimeoutError:
                raise http.ReadTimeout(f"No whole reply in {seconds} seconds.", request=request) from None

    return Bounded()
