"""What happens at the edges of an optimizer step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from transformers import TrainerCallback


class StepEdges(TrainerCallback):
    """Makes a step all or nothing, so that training can start again after Ctrl-C.

    A method defers the changes to its own state until the optimizer has stepped. Ctrl-C waits for both to finish.
    """

    def __init__(self, after_step: Callable[[], None]) -> None:
        self._after_step = after_step
        self._deferred: list[Callable[[], None]] = []
        self._holding = ExitStack()

    def defer(self, change: Callable[[], None]) -> None:
        self._deferred.append(change)

    def abandon(self) -> None:
        self._deferred.clear()
        self._holding.close()

    def on_pre_optimizer_step(self, *args: object, **kwargs: object) -> None:
        self._holding.enter_context(_holding_interrupts())

    def on_optimizer_step(self, *args: object, **kwargs: object) -> None:
        while self._deferred:
            self._deferred.pop(0)()

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        self._holding.close()
        self._after_step()


@contextmanager
def _holding_interrupts() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. A second one does at once."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    held: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if held:
            usual(held.pop(), frame)
        held.append(number)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        usual(signal.SIGINT, None)
