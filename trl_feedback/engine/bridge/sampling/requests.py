"""Single requests to the trainer's vLLM. TRL pushes the weights, words each request and reads each reply."""

import asyncio
import copy
import hashlib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, Protocol

from trl.generation.vllm_client import VLLMClient
from trl.generation.vllm_generation import extract_logprobs

from ....backends.client import Client
from ....backends.engine import RunningEngine
from ....backends.tokens import TokenPolicy
from ....retry.streaming import Stream
from ....rollouts.tree import Group, Sample
from ....support.records import Column, Options
from ..patching import swapped
from ..trainer import TrlTrainer
from .generation import Record, as_generated, without_text

if TYPE_CHECKING:
    from vllm import RequestOutput, SamplingParams

_SERVER_SEATS = 512  # requests from one rank
_CONNECT_SECONDS = 10


class Requests(Protocol):
    def obstacle(self, trees: int) -> str | None:
        """Why a batch of so many trees cannot be streamed, if it cannot. A collective."""

    def open(self) -> AbstractContextManager[Stream]:
        """Entering is a collective."""

    def report(self, record: Record) -> None:
        """A collective."""


def requests_for(trainer: TrlTrainer, policy: TokenPolicy) -> Requests | None:
    if not trainer.use_vllm:
        return None
    return (_Colocated if trainer.vllm_mode == "colocate" else _Served)(trainer, policy)


class _Colocated:
    def __init__(self, trainer: TrlTrainer, policy: TokenPolicy) -> None:
        self._trainer, self._policy, self._vllm = trainer, policy, trainer.vllm_generation
        self._cached, self._prompted = Counter[str](), Counter[str]()

    def obstacle(self, trees: int) -> str | None:
        if self._vllm.tensor_parallel_size > 1:
            return "ranks with tensor parallelism decode together"
        if trees < self._trainer.ranks.count:
            return "there are fewer tasks in a batch than ranks, and a rank would have nothing to sample"
        return None

    @contextmanager
    def open(self) -> Iterator[Stream]:
        def keep(prompts: list[Options], sampling_params: "SamplingParams", **_: object) -> "list[RequestOutput]":
            self._params = without_text(sampling_params)
            return []

        with swapped(self._vllm.llm, generate=keep):
            self._trainer._generate_single_turn([], None, {}, 1)
        self._engine = RunningEngine(self._vllm.llm)
        self._cached, self._prompted = Counter(), Counter()
        with self._engine.running():
            yield self

    def start(self, group: Group, place: str) -> "Future[RequestOutput]":
        params = self._params.clone()
        params.seed = _seed(group, place, params.seed)
        params.max_tokens = group.max_tokens or params.max_tokens
        return self._engine.start(group.prompt_ids, params)

    def read(self, group: Group, done: "Future[RequestOutput]") -> Sample:
        output, label = done.result(), f"turn_{group.turn}" if group.task else "critic"
        self._cached[label] += output.num_cached_tokens or 0
        self._prompted[label] += len(group.prompt_ids)
        (completion,), (logprobs, _) = output.outputs, extract_logprobs([output])
        supports = [completion.sampling_mask.token_ids] if self._vllm.return_sampling_mask else None
        return _sample(self._trainer, self._policy, group, [completion.token_ids], logprobs, supports)

    def report(self, record: Record) -> None:
        parts = self._trainer.ranks.gather(lambda: (self._cached, self._prompted))
        cached, prompted = (sum(counts, Counter[str]()) for counts in zip(*parts, strict=True))
        record(
            {f"sampling/prefix_cache_hit_rate/{label}": cached[label] / prompted[label] for label in sorted(prompted)}
        )


class _Worded(Exception):
    """Leaves TRL's client at the point where it would send a request. The arguments are the URL and the body."""


class _Served:
    """TRL has a client on the first rank alone, and its requests cannot be cancelled. Each rank sends its own."""

    def __init__(self, trainer: TrlTrainer, policy: TokenPolicy) -> None:
        self._trainer, self._policy, self._vllm = trainer, policy, trainer.vllm_generation
        self._seats = asyncio.Semaphore(trainer.args.vllm_max_num_seqs or _SERVER_SEATS)

    def obstacle(self, trees: int) -> str | None:
        return None if self._clients else "not every rank can reach the vLLM server"

    @cached_property
    def _clients(self) -> tuple[VLLMClient, Client] | None:
        ranks, clients = self._trainer.ranks, None
        url = ranks.from_first(lambda: self._vllm.vllm_client.base_url)
        with suppress(Exception):
            clients = VLLMClient(url, connection_timeout=_CONNECT_SECONDS), Client(url, "none", timeout=3600)
        return clients if all(ranks.concatenate([clients is not None])) else None

    def open(self) -> AbstractContextManager[Stream]:
        options: Options = {}

        def keep(prompts: list[list[int]], **given: Column) -> Options:
            options.update(given)
            return {"prompt_ids": [], "completion_ids": [], "logprobs": []}

        with swapped(self._vllm.vllm_client, generate=keep) if self._trainer.ranks.index == 0 else nullcontext():
            self._trainer._generate_single_turn([], None, {}, 1)
        self._options = self._trainer.ranks.from_first(lambda: options)
        return nullcontext(self)

    def start(self, group: Group, place: str) -> Future[Column]:
        def stop(url: str, json: Options) -> NoReturn:
            raise _Worded(url, json)

        given = self._options.get("generation_kwargs") or {}
        seeded = given | {"seed": _seed(group, place, given.get("seed"))}
        try:
            self._through_trl(
                group, stop, generation_kwargs=seeded, max_tokens=group.max_tokens or self._options["max_tokens"]
            )
        except _Worded as request:
            assert self._clients
            return self._clients[1].post(request.args[0], request.args[1], self._seats)
        raise RuntimeError("TRL's vLLM client made no request.")

    def read(self, group: Group, done: Future[Column]) -> Sample:
        reply = self._through_trl(group, lambda url, json: done.result())
        parts = reply["completion_ids"], reply["logprobs"], reply.get("sampling_mask")
        return _sample(self._trainer, self._policy, group, *parts)

    def report(self, record: Record) -> None:
        pass

    def _through_trl(self, group: Group, post: Column, **changes: Column) -> Options:
        assert self._clients
        client = copy.copy(self._clients[0])
        vars(client)["_post"] = post
        return client.generate(prompts=[group.prompt_ids.tolist()], **self._options | changes)


def _seed(group: Group, place: str, given: int | None) -> int:
    """Its own for each attempt, so that what it draws does not depend on when it is sampled."""
    digest = hashlib.blake2b(f"{given} {place} ".encode() + group.prompt_ids.tobytes(), digest_size=7)
    return int.from_bytes(digest.digest())


def _sample(
    trainer: TrlTrainer, policy: TokenPolicy, group: Group, ids: Column, logprobs: Column, supports: Column
) -> Sample:
    own = [[ranked[0] for ranked in row] for row in logprobs]
    return policy.read(group, as_generated(trainer, ids, own, supports)[0])
