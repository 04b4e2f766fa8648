"""Samples from an OpenAI-compatible endpoint."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext

from ..rollouts.tree import NO_IDS, Group, Sample, Text, seats_of
from ..support.awaiting import wait
from ..text.prompts import Prompts
from .client import Client, Completion, EndpointError, Request
from .sampling import Backend, Sampling, seed_of

_TOO_LONG = re.compile(r"context (length|window|size)|maximum.{0,20}(length|tokens)|too long", re.IGNORECASE)
_SHORTEST = [{"role": "user", "content": "Say no."}]


class EndpointPolicy:
    """A request that fails raises `ConnectionError`. It never counts as a wrong answer."""

    def __init__(self, model: str, base_url: str | None, sampling: Sampling, concurrency: int) -> None:
        self._client = Client(base_url, None, timeout=3600, optional=("temperature", "top_p"))
        self._model, self._sampling, self._seats = model, sampling, asyncio.Semaphore(concurrency)

    def sample(self, groups: Sequence[Group]) -> list[Sample | None]:
        seats = seats_of(groups)
        requests = [self.start(seat, "") for seat in seats]
        try:
            return list(map(self.read, seats, requests))
        finally:
            for request in requests:
                request.cancel()

    def start(self, group: Group, place: str) -> Future[Completion]:
        return self._client.start(self._request(group.prompt, seed_of(group)), self._seats)

    def read(self, group: Group, done: Future[Completion]) -> Sample | None:
        try:
            return _sample(done)
        except EndpointError as error:
            if not (error.is_refusal and _TOO_LONG.search(str(error))):
                raise
        _sample(self._client.start(self._request(_SHORTEST, 0)))  # raises if max_completion_length leaves no room
        return None

    def _request(self, messages: Text, seed: int) -> Request:
        sampling = self._sampling
        request: Request = {"model": self._model, "messages": messages, "seed": seed, "top_p": sampling.top_p}
        request |= {"temperature": sampling.temperature, "max_tokens": sampling.max_completion_length}
        if sampling.chat_template_kwargs:
            request["extra_body"] = {"chat_template_kwargs": sampling.chat_template_kwargs}
        return request


def _sample(request: Future[Completion]) -> Sample:
    try:
        completion = wait(request)
    except EndpointError as error:
        raise EndpointError(f"The endpoint failed: {error}", error.is_refusal) from None
    if completion.finish_reason is None and not completion.text:
        raise EndpointError("The endpoint failed: its reply has no completion.")
    if completion.finish_reason in ("abort", "error"):
        raise EndpointError("The endpoint failed: it broke a reply off.")
    is_cut = completion.finish_reason in ("length", "content_filter")
    return Sample(NO_IDS, [{"role": "assistant", "content": completion.text}], is_cut)


def backend(model: str, base_url: str | None, sampling: Sampling, concurrency: int) -> Backend:
    policy = EndpointPolicy(model, base_url, sampling, concurrency)
    return Backend(policy, Prompts.untokenized(), needs_chat=True, stream=lambda: nullcontext(policy))
