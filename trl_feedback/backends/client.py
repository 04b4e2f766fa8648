"""One request to an OpenAI-compatible endpoint, through the official client."""

import os
from typing import NamedTuple, TypeAlias

from ..support.records import Options

Request: TypeAlias = Options  # the arguments of `chat.completions.create`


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
    def __init__(self, base_url: str | None, api_key: str | None, timeout: float, max_retries: int = 4) -> None:
        import openai

        key = (api_key or os.environ.get("OPENAI_API_KEY") or "").strip()
        if not (key or base_url or os.environ.get("OPENAI_BASE_URL")):
            raise ValueError("ChatEndpoint needs a key for OpenAI (set OPENAI_API_KEY), or another server's base_url.")
        self._client = openai.OpenAI(
            base_url=base_url, api_key=key or "no-key", timeout=timeout, max_retries=max_retries
        )
        self.url = str(self._client.base_url)

    def complete(self, request: Request) -> Completion:
        import openai

        try:
            response = self._client.chat.completions.create(**request)
            usage = response.usage
            tokens = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
            if not response.choices:
                return Completion("", None, *tokens)
            choice = response.choices[0]
            return Completion(self._without_key(choice.message.content or ""), choice.finish_reason, *tokens)
        except Exception as error:
            cause = self._without_key(f"{type(error).__name__}: {error}")[:500]
            is_refusal = isinstance(error, openai.BadRequestError)
        raise EndpointError(cause, is_refusal)

    def _without_key(self, text: str) -> str:
        key = self._client.api_key
        return text.replace(key, "[key]") if len(key) > 6 else text  # shorter ones are placeholders, such as EMPTY
