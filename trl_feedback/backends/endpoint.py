"""Samples from an OpenAI-compatible endpoint."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..rollouts.tree import NO_IDS, Group, Sample, Text, seats_of
from ..support.awaiting import wait
from ..text.prompts import Prompts
from .client import Client, Completion, EndpointError, Request
from .sampling import LONGEST_REPLY, Backend, Sampling, seed_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TOO_LONG = re.compile(r"context (length|window|size)|maximum.{0,20}(length|tokens)|too long", re.IGNORECASE)
_SHORTEST = "Say no."


@dataclass(frozen=True)
class EndpointPolicy:
    """Samples a chat through `/chat/completions`, and plain text through `/completions`.

    A request that fails raises `ConnectionError`. It never counts as a wrong answer.
    """

    client: Client
    model: str
    sampling: Sampling
    seats: asyncio.Semaphore

    def sample(self, groups: Sequence[Group]) -> list[Sample | None]:
        seats = seats_of(groups)
        requests = [self.start(seat, "") for seat in seats]
        try:
            return list(map(self.read, seats, requests))
        finally:
            for request in requests:
                request.cancel()

    def start(self, group: Group, place: str) -> Future[Completion]:
        return self.client.start(self._request(group.prompt, seed_of(group)), self.seats)

    def read(self, group: Group, done: Future[Completion]) -> Sample | None:
        try:
            return _sample(done, group.prompt)
        except EndpointError as error:
            if not (error.is_refusal and _TOO_LONG.search(str(error))):
                raise
        shortest: Text = _SHORTEST if isinstance(group.prompt, str) else [{"role": "user", "content": _SHORTEST}]
        _sample(self.client.start(self._request(shortest, 0)), shortest)  # raises if the reply leaves no room at all
        return None

    def _request(self, prompt: Text, seed: int) -> Request:
        sampling = self.sampling
        request: Request = {"model": self.model, "seed": seed, "top_p": sampling.top_p}
        request |= {"temperature": sampling.temperature, "max_tokens": sampling.reply_length(LONGEST_REPLY)}
        if isinstance(prompt, str):
            return request | {"prompt": prompt}
        if sampling.chat_template_kwargs:
            request["extra_body"] = {"chat_template_kwargs": sampling.chat_template_kwargs}
        return request | {"messages": prompt}


def _sample(request: Future[Completion], prompt: Text) -> Sample:
    try:
        completion = wait(request)
    except EndpointError as error:
        raise EndpointError(f"The endpoint failed: {error}", error.is_refusal) from None
    if completion.finish_reason is None and not completion.text:
        raise EndpointError("The endpoint failed: its reply has no completion.")
    if completion.finish_reason in ("abort", "error"):
        raise EndpointError("The endpoint failed: it broke a reply off.")
    is_cut = completion.finish_reason in ("length", "model_length", "max_tokens", "content_filter")
    reply: Text = completion.text if isinstance(prompt, str) else [{"role": "assistant", "content": completion.text}]
    return Sample(NO_IDS, reply, is_cut)


def backend(
    model: str,
    base_url: str | None,
    api_key_env: str | None,
    tokenizer: "PreTrainedTokenizerBase | None",
    sampling: Sampling,
    concurrency: int,
) -> Backend:
    """`tokenizer` only measures contexts and feedback."""
    is_ours = {
        "max_tokens": sampling.max_completion_length is None,
        "temperature": not sampling.is_temperature_set,
        "top_p": sampling.top_p == 1,
    }
    client = Client(base_url, None, timeout=3600, api_key_env=api_key_env, optional=list(filter(is_ours.get, is_ours)))
    prompts, seats = Prompts.untokenized(), asyncio.Semaphore(concurrency)
    if tokenizer is not None:
        prompts = Prompts.of(tokenizer, template_options=sampling.chat_template_kwargs)

    def sampled_with(sampling: Sampling) -> Backend:
        policy = EndpointPolicy(client, model, sampling, seats)
        return Backend(policy, prompts, sampled_with, stream=lambda: nullcontext(policy), left_out=client.left_out)

    return sampled_with(sampling)
