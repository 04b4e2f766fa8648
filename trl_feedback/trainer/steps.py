"""What happens at the edges of an optimizer step."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from transformers import TrainerCallback, TrainerControl
from transformers.trainer_jit_checkpoint import JITCheckpointCallback

from ..rollouts.ranks import Ranks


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
    """Put Ctrl-C off until the block ends. A second one takes effect at once."""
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


class SaveBetweenSteps(JITCheckpointCallback):
    """Replaces transformers' answer to SIGTERM, which saves in the middle of a step, and on each rank by itself."""

    def __init__(self, replaced: JITCheckpointCallback, ranks: Ranks) -> None:
        self.trainer, self.jit_manager, self._ranks = replaced.trainer, replaced.jit_manager, ranks

    def on_step_end(self, args: object, state: object, control: TrainerControl, **kwargs: object) -> None:
        assert self.jit_manager
        if any(self._ranks.concatenate([self.jit_manager.is_checkpoint_requested])):
            self.jit_manager.is_checkpoint_requested = False
            control.should_save = control.should_training_stop = True
            control.should_evaluate = False  # the job has little time left

    def _wait_for_the_step(self, *args: object, **kwargs: object) -> None:
        pass

    on_step_begin = on_pre_optimizer_step = on_epoch_end = _wait_for_the_step
