"""`max_staleness=1`: the next batch grows on a thread of its own, with a vLLM server, while this one trains."""

import concurrent.futures
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

from datasets import Dataset
from torch.utils.data import Sampler

from ..config import FeedbackConfig
from ..options import refuse
from ..rollouts import awaiting
from ..rollouts.scheduling import start_thread
from ..rollouts.tree import Group
from ..trl_compat.patching import noting_signals
from .reporting import Reporter

_CANCEL_SECONDS = 10  # that a reward function gets to return, before it is left behind


def check_options(args: FeedbackConfig) -> None:
    """Refuse the options under which sampling cannot overlap the update, or an attempt would be too old."""
    if not args.use_vllm or args.vllm_mode != "server":
        raise _refuse("only a server samples while the trainer updates", "Set use_vllm=True and vllm_mode='server'")
    if not args.vllm_importance_sampling_correction:
        raise _refuse("nothing would correct for the older weights", "Set vllm_importance_sampling_correction=True")
    if args.gradient_accumulation_steps % args._uses_per_generation:
        raise _refuse(
            "a batch would be trained on in several steps", "Leave steps_per_generation and num_iterations unset"
        )
    if args.lockstep:
        raise _refuse("with lockstep all ranks sample together", "Leave that unset")
    if not args.tool_timeout:
        raise _refuse("tool_timeout=0 needs the main thread", "Give it a number of seconds")


def check_trainer(why_lockstep: str | None, dataset: object) -> None:
    if why_lockstep:
        raise _refuse(f"attempts are sampled turn by turn, since {why_lockstep}", "Set max_staleness=0")
    if not isinstance(dataset, Dataset):
        raise _refuse("a streamed dataset's next tasks are not known beforehand", "Load it whole")


def _refuse(reason: str, remedy: str) -> ValueError:
    return refuse("max_staleness=1 in this set-up", reason, remedy)


def rows_by_generation(sampler: Sampler[int], args: FeedbackConfig, batches_done: int) -> Iterator[list[int]]:
    """The rows of each generation from now on, by a copy of TRL's sampler at the start of this epoch."""
    size, uses = args.attempts_per_generation, args._uses_per_generation
    skipped = batches_done // uses % (len(sampler) // (size * uses))  # type: ignore[arg-type]
    while True:
        rows = islice(sampler, skipped * size * uses, None)
        while repeated := list(islice(rows, size * uses)):
            yield repeated[: size : args.group_size()]
        skipped = 0


class StepAhead:
    """One rank's share of a batch that grows in the background.

    What its method reports in that time is kept until the batch is trained on, since the metrics are then another's.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self.logged: list[tuple[str, float]] = []  # by reward functions
        self._held: list[Mapping[str, float]] | None = []
        self._is_cancelled = threading.Event()
        self._grown: concurrent.futures.Future[Sequence[Group]] | None = None

    def record(self, metrics: Mapping[str, float]) -> None:
        if self._held is None:
            self._reporter.record(metrics)
        else:
            self._held.append(metrics)

    def timed(self, phase: str) -> AbstractContextManager[None]:
        return self._reporter.timed(phase) if self._held is None else nullcontext()

    def start(self, grow: Callable[[Callable[[], None]], Sequence[Group]]) -> None:
        """`grow` is given a function to call often, which raises once the batch is cancelled."""

        def guarded() -> Sequence[Group]:
            with noting_signals() as tried:  # a reward may catch Python's refusal, and give 0
                trees = grow(self._watch)
            if tried:
                raise _refuse("a reward function uses signals, which need the main thread", "Set max_staleness=0")
            return trees

        self._grown = start_thread(guarded)

    def _watch(self) -> None:
        if self._is_cancelled.is_set():
            raise concurrent.futures.CancelledError

    def wait(self) -> Sequence[Group]:
        assert self._grown
        return awaiting.wait(self._grown)

    def arrive(self) -> None:
        """Its turn to be trained on has come."""
        held, self._held = self._held or [], None
        for metrics in held:
            self.record(metrics)

    def cancel(self) -> None:
        self._is_cancelled.set()
        concurrent.futures.wait(filter(None, [self._grown]), _CANCEL_SECONDS)
