"""Lets ranks that work apart stop each other, through the store of their process group."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from torch import distributed
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ..records import Options
from ..rollouts.ranks import Ranks

_BATCHES = count()
_POLL_SECONDS = 0.02
_INTERRUPTED = "interrupted"


@contextmanager
def working_apart(ranks: Ranks, timeout: float) -> Iterator[Callable[[], None]]:
    """A block that ranks leave together, or in which all raise. It gives a check for another rank's failure.

    Args:
        timeout: Seconds that a rank waits for the others, once it is done.
    """
    if ranks.count == 1:
        yield lambda: None
        return
    signal = _AbortSignal(ranks)
    try:
        yield signal.check
        signal.wait_for_the_others(timeout)
    except BaseException as error:
        signal.send(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else traceback.format_exc())
        raise


class _AbortSignal:
    """The first failure of any rank in one batch, and a count of the ranks that are done."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks, self._checked = ranks, 0.0
        store = distributed.distributed_c10d._get_default_store()
        self._store = distributed.PrefixStore(f"trl_feedback/{next(_BATCHES)}", store)

    def send(self, cause: str) -> None:
        self._store.compare_set("failure", "", f"{self._ranks.index}\n{cause}")  # the first stays

    def check(self) -> None:
        if time.monotonic() < self._checked + _POLL_SECONDS:
            return
        self._checked = time.monotonic()
        if self._store.check(["failure"]):
            rank, _, cause = self._store.get("failure").decode().partition("\n")
            if cause == _INTERRUPTED:
                raise KeyboardInterrupt
            raise RuntimeError(f"Stopping because rank {rank} failed:\n{cause}")

    def wait_for_the_others(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        done = self._store.add("done", 1)
        while done < self._ranks.count:
            self.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"Other ranks were still sampling {timeout:g} s after this one. Raise ddp_timeout.")
            time.sleep(_POLL_SECONDS)
            done = self._store.add("done", 0)


class NoCollectives(TorchDispatchMode):
    """Makes a collective on this thread raise. Ranks call reward functions at their own pace, so it would hang."""

    def __torch_dispatch__(
        self, func: OpOverload, types: Sequence[type], args: Sequence[object] = (), kwargs: Options | None = None
    ) -> object:
        if "c10d" in func.namespace:
            raise RuntimeError("A reward function exchanges data between ranks. Set lockstep=True in the config.")
        return func(*args, **kwargs or {})
