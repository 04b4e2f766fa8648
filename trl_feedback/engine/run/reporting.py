"""What a trainer tells its user: metrics, timings, the rollout log and TRL's table of completions."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from trl.trainer.utils import redact_secrets

from ...rollouts import history
from ...rollouts.advantages import Array
from ...rollouts.metrics import mean, pooled, reward_matrix, rollout_metrics
from ...rollouts.tree import Attempt, Group, attempts_of, verifier_first
from ..bridge.patching import swapped
from ..grading import Grader
from ..resumable import ResumableTrainer
from .diagnosis import STEPS, Diagnosis, Evidence, findings

logger = logging.getLogger(__name__)

_MODIFIED_RATIOS = "sampling/frac_modified_importance_sampling_ratio"
_TRACKERS = "transformers.integrations"


def _without_gaps(on_log: Any, *args: Any, logs: dict[str, Any], **kwargs: Any) -> Any:
    return on_log(*args, logs={name: value for name, value in logs.items() if value is not None}, **kwargs)


class ReportingTrainer(ResumableTrainer):
    _grader: Grader

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._seconds: dict[str, dict[str, float]] = {"train": defaultdict(float), "eval": defaultdict(float)}
        self._warned_of_ratios = False
        self._evidence: Evidence | None = None
        self._evaluated: dict[str, list[tuple[float, float]]] = defaultdict(list)  # each batch's (tasks, value)
        self._tasks_in_batch = 0

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """A metric that has no value at this step is `None` in `log_history`, and is kept from the trackers."""
        on_log = self.callback_handler.on_log

        def report(args: Any, state: Any, control: Any, logs: dict[str, Any]) -> Any:
            if self.is_in_train and self.is_world_process_zero():
                history.append(args.output_dir, state.global_step, metrics=history.numbers(logs))
            return on_log(args, state, control, logs)

        trackers = [c for c in self.callback_handler.callbacks if type(c).__module__.startswith(_TRACKERS)]
        with ExitStack() as stack:
            stack.enter_context(swapped(self.callback_handler, on_log=report))
            for tracker in trackers:
                stack.enter_context(swapped(tracker, on_log=partial(_without_gaps, tracker.on_log)))
            super().log(logs, start_time)

    def evaluation_loop(self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        """TRL would average its batches as equals, and log every evaluation set under the same names."""
        self._evaluated.clear()
        output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)
        for name, batches in self._evaluated.items():
            output.metrics[f"{metric_key_prefix}_{name}"] = pooled(name, batches)
        return output

    def _diagnosis(self) -> Diagnosis | None:
        """What it means for the method if the verifier passes everything, or nothing."""
        return None

    @property
    def _threshold_in_force(self) -> float:
        return float(self.args.solved_threshold)

    def _start_logs(self, step: int) -> None:
        super()._start_logs(step)
        self._evidence, self._diagnosed_at = Evidence(), step + STEPS

    def _forget_step(self) -> None:
        super()._forget_step()
        for seconds in self._seconds.values():
            seconds.clear()

    def _after_step(self) -> None:
        self._record_seconds()
        if self._evidence is None or self.state.global_step < min(self._diagnosed_at, self.state.max_steps):
            return
        evidence, self._evidence = self._evidence, None
        if diagnosis := self._diagnosis():
            names, verifier = self.reward_func_names, self._grader.verifier
            for finding in findings(evidence, diagnosis, names, verifier, self._threshold_in_force):
                logger.warning(finding)

    def _record(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if self.model.training:
                self._metrics["train"][name].append(value)
            else:
                self._evaluated[name].append((self._tasks_in_batch, value))
        if metrics.get(_MODIFIED_RATIOS, 0.0) > 0.25 and not self._warned_of_ratios and self._ranks.index == 0:
            self._warned_of_ratios = True
            logger.warning(
                f"vLLM's importance correction masked or clipped {metrics[_MODIFIED_RATIOS]:.0%} of a batch (see "
                f"{_MODIFIED_RATIOS}). For long completions, try vllm_importance_sampling_mode='token_truncate'."
            )

    @property
    def _mode(self) -> str:
        return "train" if self.model.training else "eval"

    @property
    def _weights(self) -> Array:
        return np.array(verifier_first(self.reward_weights.tolist(), self._grader.verifier))

    @property
    def _reward_names(self) -> list[str]:
        return verifier_first(self.reward_func_names, self._grader.verifier)

    def _report(self, trees: list[Group]) -> None:
        attempts = attempts_of(trees)
        if self.model.training:
            self.state.num_input_tokens_seen += sum(len(a.group.prompt_ids) + len(a.sample.ids) for a in attempts)
            self._ranks.from_first(lambda: self._rollout_writer.write(self.state.global_step + 1, trees))
            self._metrics["train"]["num_tokens"] = [self.state.num_input_tokens_seen]
            if self._evidence is not None:
                self._evidence.add(trees)
        else:
            self._record({"num_tokens": self.state.num_input_tokens_seen})
        self._record(rollout_metrics(trees, self._reward_names, self._weights))
        logged: dict[str, list[float]] = defaultdict(list)
        for name, values in self._ranks.concatenate(list(self._pending_metrics.items())):
            logged[name] += values
        self._pending_metrics.clear()
        self._record({name: float(mean(values)) for name, values in logged.items()})
        if self.log_completions:
            self._fill_completions_table(attempts)

    def _fill_completions_table(self, attempts: list[Attempt]) -> None:
        columns = sorted({column for attempt in attempts for column in attempt.grade.extra})
        extra = {column: redact_secrets([a.grade.extra.get(column) for a in attempts]) for column in columns}
        self._logs.update(
            prompt=redact_secrets([attempt.group.prompt for attempt in attempts]),
            completion=redact_secrets([attempt.sample.completion for attempt in attempts]),
            rewards=dict(zip(self._reward_names, reward_matrix(attempts).T.tolist(), strict=True)),
            advantages=[attempt.advantage for attempt in attempts],
            extra={"turn": [attempt.group.turn for attempt in attempts], **extra},
        )

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[self._mode][phase] += time.perf_counter() - started

    def _record_seconds(self) -> None:
        seconds = self._seconds[self._mode]
        self._record({f"seconds/{phase}": seconds[phase] for phase in ("sampling", "grading", "updating")})
        seconds.clear()
