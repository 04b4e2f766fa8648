"""Requests to an OpenAI-compatible endpoint through the official client, and the choice of the key that it is sent."""

import asyncio
import logging
import os
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import urlsplit

from ..options import without_credentials
from ..records import Options, Record
from ..rollouts import awaiting

if TYPE_CHECKING:
    import httpx2
    import openai

logger = logging.getLogger(__name__)

T = TypeVar("T")
Request: TypeAlias = Options  # the arguments of `chat.completions.create` or, with a `prompt`, `completions.create`
Response: TypeAlias = "openai.types.chat.ChatCompletion | openai.types.Completion"
_THREAD = "endpoint requests"
_NO_KEY = "no-key"  # the official client insists on one
_TEXT_DEFAULT = 16  # the tokens that `/completions` gives if `max_tokens` is left out, so it never is
_BAD_REQUEST = (400, 413, 422)
_UNSUPPORTED = re.compile(r"unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated")
_PLAIN_HEADER = re.compile(r"host|accept(-encoding)?|connection|content-(type|length)|user-agent|x-stainless-.*")


class Completion(NamedTuple):
    """An endpoint's reply, with the tokens that it cost."""

    text: str
    finish_reason: str | None
    prompt_tokens: int
    completion_tokens: int
    tool_calls: Sequence[Record] = ()


class EndpointError(ConnectionError):
    """A request's failure. Its text never holds the key, which servers quote in their errors."""

    def __init__(self, message: str, is_refusal: bool = False) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal  # the server found fault with the request itself


class Client:
    """The connection to one endpoint.

    `timeout` is for the whole of one try, however slowly its reply arrives. `optional` names the parameters that are
    this package's choice and not the user's. If the server refuses one of them, it is left out from then on.
    """

    def __init__(
        self,
        base_url: str | None,
        api_key: str | None,
        timeout: float,
        max_retries: int = 4,
        *,
        api_key_env: str | None = None,
        optional: Collection[str] = (),
    ) -> None:
        import openai

        self._key = key_for(base_url, api_key, api_key_env)
        key = self._key or _NO_KEY
        self._client = openai.AsyncOpenAI(
            base_url=base_url or None,
            api_key=key,
            timeout=timeout,
            max_retries=max_retries,
            http_client=_http_client(timeout, None if _is_openai(base_url) else key),
        )
        self._optional, self._limit_name = {*optional, "seed"}, "max_tokens"
        self.left_out: set[str] = set()
        self.url = str(self._client.base_url)

    def start(self, request: Request, slots: asyncio.Semaphore | None = None) -> Future[Completion]:
        """Start a request for a completion. Cancelling the future closes its connection."""
        return _start(partial(self._complete, request), slots)

    def post(self, url: str, body: Options, slots: asyncio.Semaphore | None = None) -> Future[object]:
        """Any other request to the same server, with JSON both ways."""
        return _start(partial(self._client.post, url, body=body, cast_to=object), slots)

    async def _complete(self, request: Request) -> Completion:
        try:
            return _read(await self._send(request))
        except Exception as error:
            cause, is_refusal = self._explain(error, request), getattr(error, "status_code", None) in _BAD_REQUEST
        raise EndpointError(cause, is_refusal)

    async def _send(self, request: Request) -> Response:
        """Send a request, and again without each optional parameter that the server refuses."""
        import openai

        request, is_chat = dict(request), "messages" in request
        left_out = self.left_out - (set() if is_chat else {"max_tokens"})
        while True:
            sent = {name: value for name, value in request.items() if name not in left_out}
            if is_chat and "max_tokens" in sent:
                sent[self._limit_name] = sent.pop("max_tokens")
            try:
                response = await (self._client.chat if is_chat else self._client).completions.create(**sent)
                break
            except openai.APIStatusError as error:
                name = self._refused(error, sent)
                may_be_too_long = error.status_code in _BAD_REQUEST and "max_tokens" in self._optional - left_out
                if name == "max_tokens" and is_chat:
                    self._limit_name = "max_completion_tokens"  # as OpenAI's reasoning models call it
                elif name in self._optional - {"max_tokens"}:
                    left_out.add(name)
                elif may_be_too_long and is_chat:
                    left_out.add("max_tokens")  # the server knows how much room the model has
                elif may_be_too_long and "token" in error.message.lower() and request["max_tokens"] > _TEXT_DEFAULT:
                    request["max_tokens"] = request["max_tokens"] * 3 // 4  # a refusal costs no tokens
                else:
                    raise
        for name in sorted(left_out - self.left_out - {"max_tokens"}):
            logger.warning(f"{request['model']} takes no {name}, so it samples with its own.")
        self.left_out |= left_out
        return response

    def _refused(self, error: "openai.APIStatusError", sent: Request) -> str | None:
        """The parameter that a server does not take. OpenAI gives it in `param`, and others only in their message."""
        if error.status_code not in _BAD_REQUEST:
            return None
        named = set(re.findall(r"\w+", str(error.param or error.message).lower())).intersection(sent)
        if "seed" in named:
            return "seed"
        if not _UNSUPPORTED.search(error.message.lower()):
            return None
        return next((name for name in ("max_tokens", "temperature", "top_p") if name in named), None)

    def _explain(self, error: Exception, request: Request) -> str:
        import openai

        text, status = f"{type(error).__name__}: {error}", getattr(error, "status_code", None)
        if isinstance(error, openai.APIConnectionError):
            root = _root_cause(error)
            text += f" At {without_credentials(self.url)}: {type(root).__name__}: {root}"
        if len(self._key) > 6:  # shorter ones are placeholders, such as EMPTY
            text = text.replace(self._key, "[key]")
        text = text[:500]
        if status in (401, 403) and not self._key:
            return f"{text} No key was sent. Name the variable that holds it, as in api_key_env=MY_KEY."
        if status in (404, 405) and "prompt" in request:
            return f'{text} Plain text needs the server\'s /completions. If it has none, set prompt_format="chat".'
        return text


def _root_cause(error: BaseException) -> BaseException:
    """The operating system's error, which names what a library calls only a connection error."""
    cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    cause = cause or next((argument for argument in error.args if isinstance(argument, OSError)), None)
    return _root_cause(cause) if cause else error


def _read(response: Response) -> Completion:
    if not hasattr(response, "choices") or response.choices is None:
        body = " ".join(str(getattr(response, "model_extra", response)).split())
        kind = "a web page" if body.startswith("<") else "something else"
        raise ValueError(
            f"the endpoint answered with {kind}, not a chat completion. Check base_url, which usually ends in "
            f"/v1, and any proxy or login page before it. The reply began: {body}"
        )
    usage = response.usage
    tokens = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
    if not response.choices:
        return Completion("", None, *tokens)
    choice = response.choices[0]
    if not hasattr(choice, "message"):
        return Completion(choice.text or "", choice.finish_reason, *tokens)
    calls = [call.model_dump(exclude_none=True) for call in choice.message.tool_calls or ()]
    return Completion(choice.message.content or "", choice.finish_reason, *tokens, calls)


def _start(send: Callable[[], Awaitable[T]], slots: asyncio.Semaphore | None) -> Future[T]:
    async def in_turn() -> T:
        async with slots or nullcontext():
            return await send()

    return asyncio.run_coroutine_threadsafe(in_turn(), awaiting.loop(_THREAD))


def _http_client(seconds: float, only_key: str | None) -> "openai.DefaultAsyncHttpxClient":
    """A client with a deadline, since the HTTP client's own timeout starts again with every byte.

    With `only_key` it sends no other credential. The official client adds an organisation, a project and any
    `OPENAI_CUSTOM_HEADERS` from the environment, whichever server it talks to.
    """
    import openai

    base = openai.DefaultAsyncHttpxClient.__mro__[1]
    http = import_module(base.__module__.partition(".")[0])  # httpx or httpx2, by the release of `openai`

    class Bounded(openai.DefaultAsyncHttpxClient):
        async def send(self, request: "httpx2.Request", **options: Any) -> "httpx2.Response":
            if only_key:
                for name in [name for name in request.headers if not _PLAIN_HEADER.fullmatch(name.lower())]:
                    del request.headers[name]
                request.headers["Authorization"] = f"Bearer {only_key}"
            try:
                async with asyncio.timeout(seconds):
                    return await super().send(request, **options)
            except TimeoutError:
                raise http.ReadTimeout(f"No whole reply in {seconds} seconds.", request=request) from None

    return Bounded()


def _is_openai(base_url: str | None) -> bool:
    """Whether OpenAI's environment variables are meant for an endpoint: it is OpenAI, or `OPENAI_BASE_URL`."""
    if not base_url or base_url.rstrip("/") == os.environ.get("OPENAI_BASE_URL", "").rstrip("/"):
        return True
    address = urlsplit(base_url)
    return address.scheme == "https" and f".{address.hostname}".endswith(".api.openai.com")


def key_for(base_url: str | None, api_key: str | None, api_key_env: str | None) -> str:
    """The key that is given, or that in the variable that is named, or OpenAI's where it belongs. It may be empty."""
    if api_key and api_key_env:
        raise ValueError("api_key and api_key_env both give a key. Leave one of them unset.")
    if api_key_env:
        api_key = os.environ.get(api_key_env, "").strip()
        if not api_key:
            is_name = re.fullmatch(r"[A-Z][A-Z0-9_]*", api_key_env)  # anything else may be the key itself
            named = api_key_env if is_name else "the one that it names"
            raise ValueError(f"api_key_env must name a variable that holds the key, but {named} is not set.")
    elif not api_key and _is_openai(base_url):
        api_key = os.environ.get("OPENAI_API_KEY")
    key = (api_key or "").strip()
    if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
        raise ValueError("OpenAI needs a key. Set OPENAI_API_KEY, or give another server's base_url.")
    if not (key.isascii() and key.isprintable()):  # the HTTP client's own error would quote it
        raise ValueError("The endpoint's key has a line break, or a character that is not ASCII. Copy it again.")
    return key
