"""Steers TRL's constructor: a reference policy where a method needs one, and a colocated vLLM that suits retries."""

import concurrent.futures
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

from torch import nn
from transformers import PreTrainedModel
from trl.generation import vllm_generation
from trl.generation.vllm_client import VLLMClient
from trl.trainer import grpo_trainer

from ..config import FeedbackConfig
from ..generation.vllm_engine import options_for_seeds
from ..rollouts.scheduling import start_thread
from ..sharding.engines import shard_by_layer
from ..sharding.weights import unsharded
from .patching import swapped

_DEFAULT_CAP = 512  # vLLM sets memory aside for each sequence's logits
_MOST_SEQUENCES = 4096  # TRL gives vLLM this many tokens a step, and each sequence needs one


def max_num_seqs(args: FeedbackConfig) -> int:
    """How many attempts one vLLM engine decodes at once: its share of the widest turn, under the cap."""
    engines = args.world_size // args.vllm_tensor_parallel_size
    first_turn = args.attempts_per_generation // engines
    widest = max(args.turn_widths(args.group_size())) * args.attempts_per_generation // args.group_size()
    if args.eval_strategy != "no":
        size = args.group_size(is_training=False)
        tasks = args.per_device_eval_batch_size * args.world_size // size
        widest = max(widest, max(args.turn_widths(size)) * tasks)
    cap = args.vllm_max_num_seqs or max(_DEFAULT_CAP, first_turn)
    return min(math.ceil(widest / engines), cap, _MOST_SEQUENCES)


@contextmanager
def constructing(args: FeedbackConfig) -> Iterator[None]:
    """Make TRL's constructor, inside this block, build the reference policy and the vLLM that the method needs."""

    build = grpo_trainer.VLLMGeneration

    def start(model: PreTrainedModel, **options: Any) -> grpo_trainer.VLLMGeneration:
        if args.vllm_mode != "colocate":
            with _linking_within(args.vllm_server_timeout):
                return build(model, **options)
        # vLLM's Transformers backend builds its copy with `from_config`, which ZeRO-3 would shard.
        with unsharded(), _keeping_classes_usable(model), _taking_seeds():
            options["max_num_seqs"] = max_num_seqs(args)
            return build(model, **options)

    beta = args.beta or float(args._needs_reference())  # TRL builds a reference policy only for a KL term
    with swapped(grpo_trainer, VLLMGeneration=start, prepare_fsdp=shard_by_layer), swapped(args, beta=beta):
        yield


def _linking_within(seconds: float) -> AbstractContextManager[None]:
    """Limit the opening of the link that carries weights. TRL waits for ever if the server fails to join it."""
    connect = VLLMClient.init_communicator

    def limited(client: VLLMClient, *args: Any, **kwargs: Any) -> None:
        with swapped(client, _post=partial(client._post, timeout=seconds)):
            opening = start_thread(partial(connect, client, *args, **kwargs))
            if not concurrent.futures.wait([opening], seconds).done:
                raise TimeoutError(
                    f"The link for weights to the vLLM server did not open in {seconds:g} seconds. Read the server's "
                    f"log, check that it can reach port {client.group_port} here, or raise vllm_server_timeout."
                )
            opening.result()

    return swapped(VLLMClient, init_communicator=limited)


def _taking_seeds() -> AbstractContextManager[None]:
    """Give the vLLM that TRL builds in this block the options that it needs for seeded requests."""
    needed = options_for_seeds()
    if not needed:
        return nullcontext()
    build = vllm_generation.LLM
    return swapped(vllm_generation, LLM=lambda **options: build(**options | needed))


@contextmanager
def _keeping_classes_usable(model: nn.Module) -> Iterator[None]:
    """Keep transformers' decoder classes working for the policy, once vLLM has been built in this block.

    vLLM's Transformers backend replaces `__init__` and `__call__` on them.

    Before vLLM 0.35, the policy then cannot be called, for want of `do_not_compile`, and no other model of its
    architecture can be built. Setting that attribute is no cure: the call would skip the module's hooks, by which
    ZeRO-3 gathers its weights.
    """
    classes = {type(module) for module in model.modules() if isinstance(module, PreTrainedModel)}
    originals = {cls: (cls.__init__, cls.__call__) for cls in classes}
    try:
        yield
    finally:
        for cls, (init, call) in originals.items():
            if cls.__call__ is not call:
                _leave_to_vllm_only_its_own(cls, init, call)


def _leave_to_vllm_only_its_own(
    cls: type[nn.Module], plain_init: Callable[..., None], plain_call: Callable[..., object]
) -> None:
    from vllm.config import get_current_vllm_config_or_none

    vllm_init, vllm_call = cls.__init__, cls.__call__

    @wraps(plain_init)
    def init(self: nn.Module, *args: object, **kwargs: object) -> None:
        chosen = plain_init if get_current_vllm_config_or_none() is None else vllm_init
        chosen(self, *args, **kwargs)

    def call(self: nn.Module, *args: object, **kwargs: object) -> object:
        chosen = vllm_call if "do_not_compile" in self.__dict__ else plain_call
        return chosen(self, *args, **kwargs)

    cls.__init__, cls.__call__ = init, call  # type: ignore[method-assign]
