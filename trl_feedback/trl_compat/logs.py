"""TRL's metrics and its table of completions."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from transformers import TrainerControl, TrainerState
from trl.trainer.utils import redact_secrets

from ..rollouts.metrics import extreme_of, reward_matrix
from ..rollouts.tree import Attempt
from .patching import swapped
from .trainer import TrlTrainer

Logs = dict[str, float | None]
_TRACKERS = "transformers.integrations"


class TrlLogs:
    """Access to the metrics and completions that TRL keeps until it next logs."""

    def __init__(self, trainer: TrlTrainer) -> None:
        self._trainer = trainer

    @property
    def is_training(self) -> bool:
        return self._trainer.model.training

    @property
    def state(self) -> TrainerState:
        return self._trainer.state

    def append(self, name: str, value: float) -> None:
        """Add a value to a training metric. TRL averages a metric's values, so of an extreme only one is kept."""
        values = self._trainer._metrics["train"][name]
        values.append(value)
        if extreme := extreme_of(name):
            counted = [one for one in values if getattr(one, "weight", 1) and not math.isnan(one)]
            values[:] = [extreme(counted)] if counted else values[-1:]

    def count_tokens(self, count: int) -> None:
        self.state.num_input_tokens_seen += count
        self.set_total("num_tokens", self.state.num_input_tokens_seen)

    def set_total(self, name: str, total: int) -> None:
        """Log a running total, which is not to be averaged with its earlier values."""
        self._trainer._metrics["train"][name] = [total]

    def take_logged(self) -> list[tuple[str, list[float]]]:
        """What this rank's reward functions have given to `log_metric`."""
        logged = list(self._trainer.reward_metrics.items())
        self._trainer.reward_metrics.clear()
        return logged

    def show_completions(self, attempts: Sequence[Attempt], reward_names: Sequence[str]) -> None:
        extra = {"turn": [attempt.group.turn for attempt in attempts]}
        for column in sorted({column for attempt in attempts for column in attempt.grade.extra}):
            extra[column] = redact_secrets([attempt.grade.extra.get(column) for attempt in attempts])
        self._trainer._logs.update(
            prompt=redact_secrets([attempt.prompt for attempt in attempts]),
            completion=redact_secrets([attempt.sample.completion for attempt in attempts]),
            rewards=dict(zip(reward_names, reward_matrix(attempts).T.tolist(), strict=True)),
            advantages=[attempt.advantage for attempt in attempts],
            extra=extra,
        )

    @contextmanager
    def hiding_gaps(self) -> Iterator[None]:
        """Keep metrics with no value from the trackers in this block. Each would warn of them, or fail."""
        with ExitStack() as stack:
            for callback in self._trainer.callback_handler.callbacks:
                if type(callback).__module__.startswith(_TRACKERS):
                    stack.enter_context(swapped(callback, on_log=partial(_without_gaps, callback.on_log)))
            yield


def _without_gaps(
    on_log: Callable[..., TrainerControl | None], *args: object, logs: Logs, **kwargs: object
) -> TrainerControl | None:
    known = {name: value for name, value in logs.items() if value is not None}
    return on_log(*args, logs=known, **kwargs)
