"""The trainer's samplers on vLLM. TRL pushes the weights, words each request and reads each reply."""

import asyncio
import copy
import hashlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, TypeVar

from trl import GRPOTrainer
from trl.extras.profiling import profiling_context
from trl.generation.vllm_client import VLLMClient
from trl.generation.vllm_generation import extract_logprobs

from ..generation.client import Client
from ..generation.sampler import Generated
from ..generation.vllm_engine import RunningEngine, speed_up_seeds
from ..records import Options
from ..rollouts.scheduling import in_lockstep, result_of
from ..rollouts.tree import Group, Sample
from .patching import swapped
from .sampler import TrlSampler, as_generated
from .trainer import TrlTrainer

if TYPE_CHECKING:
    from vllm import RequestOutput, SamplingParams

T = TypeVar("T")

_SERVER_REQUESTS = 512  # in flight from one rank
_CONNECT_SECONDS = 10


class StreamingSampler(TrlSampler):
    """A sampler that, outside lockstep, takes each attempt as a request of its own while it decodes the others."""

    def __init__(self, trainer: TrlTrainer) -> None:
        super().__init__(trainer)
        self.busy = Stopwatch()

    async def sample(self, group: Group, index: int) -> Sample:
        if in_lockstep():
            return await super().sample(group, index)
        return (await self._request(group, index)).as_sample(group, self.reader)

    def obstacle(self, trees: int) -> str | None:
        """Why a batch of so many trees cannot be streamed, if it cannot. A collective."""
        is_trls = getattr(self._trainer._generate_single_turn, "__func__", None) is GRPOTrainer._generate_single_turn
        return None if is_trls else "_generate_single_turn is overridden"

    def streaming(self) -> AbstractContextManager[None]:
        """The block inside which it takes requests. Entering it is a collective."""
        raise NotImplementedError

    def metrics(self) -> dict[str, float]:
        """The metrics of the batch that has just been sampled. A collective."""
        return {}

    async def _request(self, group: Group, index: int) -> Generated:
        """Sample one attempt by a request of its own."""
        raise NotImplementedError

    def _limited_to(self, max_tokens: int) -> AbstractContextManager[None]:
        return swapped(self._trainer.vllm_generation, max_completion_length=max_tokens)


class ColocatedSampler(StreamingSampler):
    """Samples with this rank's own vLLM engine."""

    def __init__(self, trainer: TrlTrainer) -> None:
        super().__init__(trainer)
        self._vllm, self._engine = trainer.vllm_generation, RunningEngine(trainer.vllm_generation.llm)
        self._cached, self._prompted = Counter[str](), Counter[str]()  # context tokens, by turn
        if trainer.accelerator.device.type == "cpu":
            speed_up_seeds(self._vllm.llm)

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Keep vLLM awake for a whole batch. TRL would put it to sleep, and push the weights, at each turn."""
        trainer, vllm = self._trainer, self._vllm
        self._cached, self._prompted = Counter(), Counter()
        engine = vllm.llm.llm_engine  # an interrupted step leaves requests, whose outputs would join the next
        engine.abort_request(list(engine.output_processor.request_states), internal=True)
        if not vllm.enable_sleep_mode:
            yield
            return
        with profiling_context(trainer, "sync_weights"):
            vllm.sync_weights()  # wakes the weights, which sleep discarded
        trainer._last_loaded_step = trainer.state.global_step
        vllm.llm.wake_up(tags=["kv_cache"])
        with swapped(vllm, enable_sleep_mode=False):
            yield
        vllm.llm.sleep(level=2)
        vllm._llm_weights_sleeping = True

    def metrics(self) -> dict[str, float]:
        parts = self._trainer.ranks.gather(lambda: (self._cached, self._prompted))
        cached, prompted = (sum(counts, Counter[str]()) for counts in zip(*parts, strict=True))
        return {f"sampling/prefix_cache_hit_rate/{turn}": cached[turn] / prompted[turn] for turn in sorted(prompted)}

    def generate(self, sequences: Sequence[Group], repeats: int) -> list[Generated]:
        generate = self._vllm.llm.generate

        def counting(*args: object, sampling_params: "SamplingParams", **kwargs: object) -> "list[RequestOutput]":
            outputs = generate(*args, sampling_params=_without_text(sampling_params), **kwargs)
            for output in outputs if sequences else ():
                self._count(sequences[0], output)
            return outputs

        with swapped(self._vllm.llm, generate=counting):
            return super().generate(sequences, repeats)

    def obstacle(self, trees: int) -> str | None:
        if self._vllm.tensor_parallel_size > 1:
            return "ranks with tensor parallelism decode together"
        if trees < self._trainer.ranks.count:
            return "there are fewer tasks in a batch than ranks, and a rank would have nothing to sample"
        return super().obstacle(trees)

    def streaming(self) -> AbstractContextManager[None]:
        def keep(prompts: list[Options], sampling_params: "SamplingParams", **_: object) -> "list[RequestOutput]":
            self._params = _without_text(sampling_params)
            return []

        with swapped(self._vllm.llm, generate=keep):  # an empty batch pushes the weights, and shows TRL's settings
            self._trainer._generate_single_turn([], None, {}, 1)
        return self._engine.running()

    async def _request(self, group: Group, index: int) -> Generated:
        params = self._params.clone()
        params.seed = _seed(group, index, params.seed)
        params.max_tokens = group.max_tokens or params.max_tokens
        output = await result_of(self.busy.until_done(self._engine.start(group.prompt_ids, params)))
        self._count(group, output)
        (completion,), (logprobs, _) = output.outputs, extract_logprobs([output])
        supports = [completion.sampling_mask.token_ids] if self._vllm.return_sampling_mask else None
        return as_generated(self._trainer, [completion.token_ids], _of_sampled(logprobs or []), supports)[0]

    def _count(self, group: Group, output: "RequestOutput") -> None:
        turn = f"turn_{group.turn}" if group.task else "critic"
        self._cached[turn] += output.num_cached_tokens or 0
        self._prompted[turn] += len(output.prompt_token_ids)


class _Worded(Exception):
    """Leaves TRL's client at the point where it would send a request. The arguments are the URL and the body."""


class ServerSampler(StreamingSampler):
    """Samples from a vLLM server.

    TRL has a client on the first rank alone, and its requests cannot be cancelled. So each rank sends its own.
    """

    def __init__(self, trainer: TrlTrainer) -> None:
        super().__init__(trainer)
        self._slots = asyncio.Semaphore(trainer.args.vllm_max_num_seqs or _SERVER_REQUESTS)

    def obstacle(self, trees: int) -> str | None:
        return super().obstacle(trees) or (None if self._clients else "not every rank can reach the vLLM server")

    @cached_property
    def _clients(self) -> tuple[VLLMClient, Client] | None:
        ranks, clients = self._trainer.ranks, None
        url = ranks.from_first(lambda: self._trainer.vllm_generation.vllm_client.base_url)
        with suppress(Exception):
            clients = VLLMClient(url, connection_timeout=_CONNECT_SECONDS), Client(url, "none", timeout=3600)
        return clients if all(ranks.concatenate([clients is not None])) else None

    def streaming(self) -> AbstractContextManager[None]:
        trainer, options = self._trainer, dict[str, object]()

        def keep(prompts: list[list[int]], **given: object) -> Options:
            options.update(given)
            return {"prompt_ids": [], "completion_ids": [], "logprobs": []}

        with swapped(trainer.vllm_generation.vllm_client, generate=keep) if trainer.ranks.index == 0 else nullcontext():
            trainer._generate_single_turn([], None, {}, 1)  # an empty batch pushes the weights, and shows the settings
        self._options: Options = trainer.ranks.from_first(lambda: options)
        return nullcontext()

    async def _request(self, group: Group, index: int) -> Generated:
        assert self._clients
        trls, ours = self._clients
        given = self._options.get("generation_kwargs") or {}
        options = dict(self._options)
        options["generation_kwargs"] = given | {"seed": _seed(group, index, given.get("seed"))}
        options["max_tokens"] = group.max_tokens or options["max_tokens"]

        def through_trl(post: Callable[..., object]) -> Options:
            client = copy.copy(trls)
            vars(client)["_post"] = post
            return client.generate(prompts=[group.prompt_ids.tolist()], **options)

        def stop(url: str, json: Options) -> NoReturn:
            raise _Worded(url, json)

        try:
            through_trl(stop)
            raise RuntimeError("TRL's vLLM client made no request.")
        except _Worded as request:
            url, body = request.args
        answer = await result_of(self.busy.until_done(ours.post(url, body, self._slots)))
        reply = through_trl(lambda url, json: answer)
        logprobs = _of_sampled(reply["logprobs"])
        return as_generated(self._trainer, reply["completion_ids"], logprobs, reply.get("sampling_mask"))[0]


class Stopwatch:
    """Counts the seconds during which any request is in flight, even while the event loop stands still."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lock, self._in_flight = threading.Lock(), 0

    def until_done(self, request: Future[T]) -> Future[T]:
        with self._lock:
            if not self._in_flight:
                self._started = time.perf_counter()
            self._in_flight += 1
        request.add_done_callback(self._end)
        return request

    def _end(self, request: Future[T]) -> None:
        with self._lock:
            self._in_flight -= 1
            if not self._in_flight:
                self.seconds += time.perf_counter() - self._started


def _without_text(params: "SamplingParams") -> "SamplingParams":
    """Spare vLLM the text, since only the tokens are read, unless it is to stop at a string."""
    params.detokenize = bool(params.stop)
    return params


def _seed(group: Group, index: int, given: int | None) -> int:
    """A seed for each attempt, so that what it draws does not depend on when it is sampled."""
    digest = hashlib.blake2b(f"{given} {group.place(index)} ".encode() + group.prompt_ids.tobytes(), digest_size=7)
    return int.from_bytes(digest.digest())


def _of_sampled(logprobs: Sequence[Sequence[Sequence[float]]]) -> list[list[float]]:
    """The sampled tokens' log-probabilities, which TRL lists first at each position."""
    return [[ranked[0] for ranked in row] for row in logprobs]
