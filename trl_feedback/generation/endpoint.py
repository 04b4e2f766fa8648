"""Samples from an OpenAI-compatible endpoint."""

import asyncio
import json
import re
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..records import Record
from ..rollouts.loop import ContextTooLong
from ..rollouts.scheduling import result_of
from ..rollouts.tree import NO_IDS, Group, Sample, Text
from ..text.prompts import Prompts
from .client import Client, EndpointError, Request
from .sampler import LONGEST_REPLY, InferenceSampler, Sampling, seed_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TOO_LONG = re.compile(r"context (length|window|size)|maximum.{0,20}(length|tokens)|too long", re.IGNORECASE)
_SHORTEST = "Say no."


@dataclass(frozen=True)
class EndpointSampler(InferenceSampler):
    """Samples a chat through `/chat/completions`, and plain text through `/completions`.

    A request that fails raises `ConnectionError`. It never counts as a wrong answer.
    """

    client: Client
    model: str
    slots: asyncio.Semaphore  # one for each request in flight

    @property
    def left_out(self) -> Set[str]:
        return self.client.left_out

    async def sample(self, group: Group, index: int) -> Sample:
        try:
            return await self._complete(group)
        except EndpointError as error:
            if not (error.is_refusal and _TOO_LONG.search(str(error))):
                raise
        shortest: Text = _SHORTEST if isinstance(group.prompt, str) else [{"role": "user", "content": _SHORTEST}]
        await self._complete(Group({}, shortest, NO_IDS))  # raises if the reply's length leaves no room for any prompt
        raise ContextTooLong

    async def _complete(self, group: Group) -> Sample:
        try:
            text, finish_reason, _, tokens, calls = await result_of(self.client.start(self._request(group), self.slots))
        except EndpointError as error:
            raise EndpointError(f"The endpoint failed: {error}", error.is_refusal) from None
        if finish_reason is None and not (text or calls):
            raise EndpointError("The endpoint failed: its reply has no completion.")
        if finish_reason in ("abort", "error"):
            raise EndpointError("The endpoint failed: it broke a reply off.")
        is_cut = finish_reason in ("length", "model_length", "max_tokens", "content_filter")
        message: Record = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = list(map(_as_parsed, calls))
        tokens = tokens or self.prompts.text.length(text + "".join(map(json.dumps, calls)))
        return Sample(NO_IDS, text if isinstance(group.prompt, str) else [message], is_cut, reported_tokens=tokens)

    def _request(self, group: Group) -> Request:
        sampling, prompt = self.sampling, group.prompt
        request: Request = {"model": self.model, "seed": seed_of(group), "top_p": sampling.top_p}
        request |= {
            "temperature": sampling.temperature,
            "max_tokens": group.max_tokens or sampling.reply_length(LONGEST_REPLY),
        }
        if isinstance(prompt, str):
            return request | {"prompt": prompt}
        if sampling.chat_template_kwargs:
            request["extra_body"] = {"chat_template_kwargs": sampling.chat_template_kwargs}
        if not group.tools:
            return request | {"messages": prompt}
        from transformers.utils import get_json_schema

        return request | {"messages": _as_sent(prompt), "tools": list(map(get_json_schema, group.tools))}


def _as_parsed(call: Record) -> Record:
    """A call as TRL parses one. Arguments that are no JSON stay text, and the call then fails."""
    function = dict(call.get("function") or {})
    with suppress(ValueError, TypeError):
        function["arguments"] = json.loads(function.get("arguments") or "{}")
    return call | {"function": function}


def _as_sent(messages: list[Record]) -> list[Record]:
    """Messages as an endpoint takes them: arguments as JSON text, and each result with the id of its call."""
    sent, unanswered = [], list[str]()
    for number, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            calls = [{"id": f"{number:05}{place:04}", "type": "function"} | call for place, call in enumerate(calls)]
            for call in calls:
                arguments = call["function"].get("arguments")
                call["function"] = call["function"] | {
                    "arguments": json.dumps(arguments if isinstance(arguments, dict) else {})
                }
            message, unanswered = message | {"tool_calls": calls}, [call["id"] for call in calls]
        elif message["role"] == "tool" and unanswered:
            message = {"role": "tool", "content": message["content"], "tool_call_id": unanswered.pop(0)}
        sent.append(message)
    return sent


def start(
    model: str,
    base_url: str | None,
    api_key_env: str | None,
    tokenizer: "PreTrainedTokenizerBase | None",
    sampling: Sampling,
    concurrency: int,
) -> EndpointSampler:
    """Connect to an endpoint. `tokenizer` only measures contexts and feedback."""
    is_ours = {
        "max_tokens": sampling.max_completion_length is None,
        "temperature": not sampling.is_temperature_set,
        "top_p": sampling.top_p == 1,
    }
    client = Client(base_url, None, timeout=3600, api_key_env=api_key_env, optional=list(filter(is_ours.get, is_ours)))
    prompts = Prompts.untokenized()
    if tokenizer is not None:
        prompts = Prompts.of(tokenizer, template_options=sampling.chat_template_kwargs)
    return EndpointSampler(sampling, prompts, None, client, model, asyncio.Semaphore(concurrency))
