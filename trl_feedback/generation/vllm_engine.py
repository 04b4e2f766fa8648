"""Feeds a vLLM engine one request at a time, while a thread of its own keeps it decoding."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain, count
from typing import TYPE_CHECKING, NamedTuple

from packaging.version import Version

from ..records import Options
from ..rollouts import awaiting
from ..rollouts.tree import Ids

if TYPE_CHECKING:
    from vllm import LLM, RequestOutput, SamplingParams
    from vllm.lora.request import LoRARequest

_NUMBERS = count()


def options_for_seeds() -> Options:
    """What `LLM` needs to take requests that have seeds of their own.

    Before 0.35, vLLM on a CPU dies when it prefills such a request in several parts.
    """
    if find_spec("vllm") is None or Version(version("vllm")).release >= (0, 35):
        return {}
    from vllm.platforms import current_platform

    return {"enable_chunked_prefill": False, "max_num_batched_tokens": None} if current_platform.is_cpu() else {}


def speed_up_seeds(llm: "LLM") -> None:
    """For an engine on a CPU, in this process: let a request with a seed cost no more than one without.

    vLLM draws noise for every token of the vocabulary, and again from each request's generator. One number will do.
    """
    import torch

    try:
        sampler = llm.llm_engine.model_executor.driver_worker.model_runner.sampler.topk_topp_sampler
        usual, gives_logprobs = sampler.forward, sampler.logprobs_mode == "processed_logprobs"
    except AttributeError:  # another release's sampler is only slower
        return

    def forward(logits: torch.Tensor, generators: dict[int, torch.Generator], *limits: object) -> object:
        if len(generators) < len(logits) or not gives_logprobs or any(one is not None for one in limits):
            return usual(logits, generators, *limits)
        logprobs = logits.log_softmax(-1, dtype=torch.float32)
        totals = logprobs.exp().cumsum(-1, dtype=torch.float64)
        draws = [torch.rand(1, generator=generators[row], dtype=torch.float64) for row in range(len(logits))]
        return torch.searchsorted(totals, torch.stack(draws) * totals[:, -1:], right=True)[:, 0], logprobs

    sampler.forward = forward


class _Request(NamedTuple):
    ids: Ids
    params: "SamplingParams"
    output: "Future[RequestOutput]"


class RunningEngine:
    """A vLLM engine that decodes on its own thread. The caller's stays free for reward functions."""

    def __init__(self, llm: "LLM", adapter: "LoRARequest | None" = None) -> None:
        self._engine, self._adapter = llm.llm_engine, adapter

    @contextmanager
    def running(self) -> Iterator[None]:
        """The block inside which it takes requests. What is unfinished at the end is aborted."""
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._outputs: dict[str, Future[RequestOutput]] = {}
        self._is_stopped = False
        thread = threading.Thread(target=self._serve, args=(awaiting.current_device(),), name="vLLM", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_stopped = True
            self._requests.put(None)
            thread.join()

    def start(self, ids: Ids, params: "SamplingParams") -> "Future[RequestOutput]":
        """Queue a request, and return its future output."""
        request = _Request(ids, params, Future())
        self._requests.put(request)
        return request.output

    def _serve(self, adopt_device: Callable[[], None]) -> None:
        try:
            adopt_device()  # on another stream, vLLM could read weights that are still being copied in
            while self._admit():
                for output in self._engine.step():
                    if output.finished:
                        with suppress(InvalidStateError):  # it was cancelled
                            self._outputs.pop(output.request_id).set_result(output)
        except BaseException as error:
            self._fail(error)
        finally:
            if self._outputs:
                self._engine.abort_request(list(self._outputs))

    def _admit(self) -> bool:
        """Add the requests that have come. If the engine is empty, wait for one."""
        from vllm.sampling_params import RequestOutputKind

        while not self._is_stopped and not (self._outputs and self._requests.empty()):
            if request := self._requests.get():
                name, prompt = f"attempt-{next(_NUMBERS)}", {"prompt_token_ids": request.ids.tolist()}
                self._outputs[name], request.params.output_kind = request.output, RequestOutputKind.FINAL_ONLY
                self._engine.add_request(name, prompt, request.params, lora_request=self._adapter)
        return not self._is_stopped

    def _fail(self, error: BaseException) -> None:
        """Give the engine's error to the requests in flight, and to all that follow, which would wait for ever."""
        later = (request.output for request in iter(self._requests.get, None))
        for output in chain(self._outputs.values(), later):
            with suppress(InvalidStateError):  # it was cancelled
                output.set_exception(error)
