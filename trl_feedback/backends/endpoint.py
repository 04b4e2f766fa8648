"""Samples from an OpenAI-compatible endpoint."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..rollouts.tree import NO_IDS, Group, Sample, Text, seats_of
from ..text.prompts import Prompts
from .client import Client, EndpointError, Request
from .sampling import Backend, Sampling, seed_of

_TOO_LONG = re.compile(r"context (length|window|size)|maximum.{0,20}(length|tokens)|too long", re.IGNORECASE)
_SHORTEST = [{"role": "user", "content": "Say no."}]


class EndpointPolicy:
    """A request that fails raises `ConnectionError`. It never counts as a wrong answer."""

    def __init__(self, model: str, base_url: str | None, sampling: Sampling, concurrency: int) -> None:
        self._client = Client(base_url, None, timeout=3600)
        self._model, self._sampling, self._concurrency = model, sampling, concurrency

    def sample(self, groups: Sequence[Group]) -> list[Sample | None]:
        threads = ThreadPoolExecutor(self._concurrency)
        try:
            return list(threads.map(self.sample_one, seats_of(groups)))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def sample_one(self, group: Group) -> Sample | None:
        try:
            return self._request(group.prompt, seed_of(group))
        except EndpointError as error:
            if not (error.is_refusal and _TOO_LONG.search(str(error))):
                raise
        self._request(_SHORTEST, 0)  # raises if it is max_completion_length that leaves no room
        return None

    def _request(self, messages: Text, seed: int) -> Sample:
        sampling = self._sampling
        request: Request = {"model": self._model, "messages": messages, "seed": seed, "top_p": sampling.top_p}
        request |= {"temperature": sampling.temperature, "max_tokens": sampling.max_completion_length}
        if sampling.chat_template_kwargs:
            request["extra_body"] = {"chat_template_kwargs": sampling.chat_template_kwargs}
        try:
            completion = self._client.complete(request)
        except EndpointError as error:
            raise EndpointError(f"The endpoint failed: {error}", error.is_refusal) from None
        if completion.finish_reason is None and not completion.text:
            raise EndpointError("The endpoint failed: its reply has no completion.")
        if completion.finish_reason in ("abort", "error"):
            raise EndpointError("The endpoint failed: it broke a reply off.")
        is_cut = completion.finish_reason in ("length", "content_filter")
        return Sample(NO_IDS, [{"role": "assistant", "content": completion.text}], is_cut)


def backend(model: str, base_url: str | None, sampling: Sampling, concurrency: int) -> Backend:
    return Backend(EndpointPolicy(model, base_url, sampling, concurrency), Prompts.untokenized(), needs_chat=True)
