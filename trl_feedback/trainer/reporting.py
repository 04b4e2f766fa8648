"""What a trainer tells its user: metrics, timings, warnings and the rollout log."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..config import FeedbackConfig
from ..retry.diagnosis import Diagnosis, Evidence, findings
from ..rollouts import history
from ..rollouts.log import RolloutWriter
from ..rollouts.metrics import mean, pooled, rollout_metrics
from ..rollouts.ranks import Ranks
from ..rollouts.tree import Attempt, Group, attempts_of
from ..trl_compat.logs import TrlLogs
from ..trl_compat.rewards import TrlRewards

logger = logging.getLogger(__name__)

_MODIFIED_RATIOS = "sampling/frac_modified_importance_sampling_ratio"
_PHASES = ("sampling", "grading", "updating")
_DIAGNOSIS_STEPS = 5


def expected_cost(args: FeedbackConfig) -> str:
    size = args.group_size()
    tasks, most = args.attempts_per_generation // size, sum(args.turn_widths(size))
    if most == size:
        return f"Cost: each batch samples {size} attempts for each of {tasks} tasks, as GRPO does."
    caps = [name for name in ("max_turns", "num_retries", "expansion_budget") if hasattr(args, name)]
    remedy = f" To cap it, use {', '.join(caps)}." if caps else ""
    return (
        f"Cost: each batch samples {size} to {most} attempts for each of {tasks} tasks, where GRPO samples {size}. "
        f"The more that fail, the more it takes.{remedy}"
    )


class Reporter:
    """Gathers a trainer's metrics and timings, writes its rollout log, and warns of a run that cannot learn."""

    def __init__(self, args: FeedbackConfig, logs: TrlLogs, rewards: TrlRewards, ranks: Ranks) -> None:
        self._args, self._trl, self._rewards, self._ranks = args, logs, rewards, ranks
        self._writer = RolloutWriter(str(args.folder), args.max_logged_trees)
        self._seconds: dict[str, float] = defaultdict(float)
        self._inner_seconds = 0.0  # of the phases that have ended inside the one that is being timed
        self._evaluated: dict[str, list[tuple[float, float]]] = defaultdict(list)  # each batch's (tasks, value)
        self._tasks_in_batch = 0
        self._evidence: Evidence | None = None
        self._diagnosis: Diagnosis | None = None
        self._has_warned_of_ratios = self._has_warned_of_truncation = self._has_warned_of_depth = ranks.index != 0

    def start_training(self, step: int, method: str, sources: Mapping[str, str]) -> None:
        """Open the run's log and its file of metrics. Only the first rank calls it."""
        self._writer.rewind(step)
        settings = {name: str(value) for name, value in {**sources, **self._args._summary()}.items()}
        history.append(self._args.folder, step, method=method, settings=settings)
        self._evidence, self._diagnosis_step = Evidence(), step + _DIAGNOSIS_STEPS

    def start_batch(self, tasks: int) -> None:
        self._tasks_in_batch = tasks

    def forget(self) -> None:
        self._seconds.clear()
        self._evaluated.clear()

    def record(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if self._trl.is_training:
                self._trl.append(name, value)
            else:
                self._evaluated[name].append((self._tasks_in_batch, value))
        if metrics.get(_MODIFIED_RATIOS, 0.0) > 0.25 and not self._has_warned_of_ratios:
            self._has_warned_of_ratios = True
            logger.warning(
                f"vLLM's importance correction masked or clipped {metrics[_MODIFIED_RATIOS]:.0%} of a batch (see "
                f"{_MODIFIED_RATIOS}). vLLM may hold other weights or settings, or a sequence-level "
                "vllm_importance_sampling_mode may not suit completions of this length."
            )

    def report(self, trees: Sequence[Group], diagnosis: Diagnosis | None) -> None:
        """Log a batch whose advantages are assigned. A collective."""
        attempts, state = attempts_of(trees), self._trl.state
        if self._trl.is_training:
            self._trl.count_tokens(sum(len(attempt.prompt_ids) + len(attempt.sample.ids) for attempt in attempts))
            self._ranks.from_first(lambda: self._writer.write(state.global_step + 1, trees))
            self._diagnosis = diagnosis
            if self._args.max_staleness:
                self.record({"sampling/staleness": state.global_step - attempts[0].sample.policy_version})
            self._check_depth(attempts)
            self._check_truncation(attempts)
            if self._evidence is not None:
                self._evidence.add(trees)
        else:
            self.record({"num_tokens": state.num_input_tokens_seen})
        self.record(rollout_metrics(trees, self._rewards.names, self._rewards.weights))
        logged: dict[str, list[float]] = defaultdict(list)
        for name, values in self._ranks.concatenate(self._trl.take_logged()):
            logged[name] += values
        self.record({name: float(mean(values)) for name, values in logged.items()})
        if self._args.log_completions:
            self._trl.show_completions(attempts, self._rewards.names)

    def _check_depth(self, attempts: Sequence[Attempt]) -> None:
        if not self._has_warned_of_depth and max(a.group.turn for a in attempts) > len(self._args.turn_widths(1)):
            self._has_warned_of_depth = True
            logger.warning(
                "This method retries, but its config's turn_widths() does not say so. Override that and "
                "retry_settings(), or vLLM is sized for one turn, and the model is saved without its retry settings."
            )

    def _check_truncation(self, attempts: Sequence[Attempt]) -> None:
        is_all_masked = self._args.mask_truncated_completions and all(a.sample.truncated for a in attempts)
        if is_all_masked and not self._has_warned_of_truncation:
            self._has_warned_of_truncation = True
            logger.warning(
                f"Every completion of a batch was cut off at max_completion_length={self._args.max_completion_length}, "
                "so with mask_truncated_completions it gives no gradient. Raise max_completion_length."
            )

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Count this block's time for a phase. A phase inside another counts for the inner one alone."""
        started, before = time.perf_counter(), self._inner_seconds
        self._inner_seconds = 0.0
        yield
        seconds = time.perf_counter() - started
        self._seconds[phase] += seconds - self._inner_seconds
        self._inner_seconds = before + seconds

    def count(self, phase: str, seconds: float) -> None:
        """Move so many seconds from the phase that is being timed to this one."""
        self._seconds[phase] += seconds
        self._inner_seconds += seconds

    def record_seconds(self) -> None:
        if total := sum(self._seconds.values()):
            self.record({"seconds/sampler_idle_share": 1 - self._seconds["sampling"] / total})
        self.record({f"seconds/{phase}": self._seconds[phase] for phase in _PHASES})
        self._seconds.clear()

    def end_step(self, is_last: bool) -> None:
        self.record_seconds()
        state = self._trl.state
        if self._evidence is None or (state.global_step < self._diagnosis_step and not is_last):
            return
        evidence, self._evidence = self._evidence, None
        if self._diagnosis:
            for finding in findings(evidence, self._diagnosis, self._rewards.names, self._rewards.threshold):
                logger.warning(finding)

    def evaluation(self, prefix: str) -> dict[str, float | None]:
        """The metrics of a whole evaluation set. TRL would average its batches as equals, under one set of names."""
        return {f"{prefix}_{name}": pooled(name, batches) for name, batches in self._evaluated.items()}

    def keep(self, logs: Mapping[str, float | None]) -> None:
        """Add a logged entry to the run's file of metrics."""
        metrics = {name: value for name, value in logs.items() if name != "step"}
        history.append(self._args.folder, self._trl.state.global_step, metrics=history.numbers(metrics))
