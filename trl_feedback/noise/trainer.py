"""The noise-corrected GRPO trainer."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from datasets import Dataset
from torch import nn

from ..engine.run.diagnosis import Diagnosis
from ..engine.single_turn import SingleTurnTrainer
from ..rollouts.metrics import mean, reward_matrix, solved_within
from ..rollouts.tree import Attempt, Group, Sample, Task, as_text, attempts_of
from . import correction
from .calibrate import check_examples, measure, score
from .calibration import Calibration
from .config import NoiseCorrectedGRPOConfig
from .correction import Rates
from .estimates import Estimates
from .examples import Labelled, read_examples

_RATE_COLUMNS = ("false_positive_rate", "false_negative_rate")


class NoiseCorrectedGRPOTrainer(SingleTurnTrainer):
    """GRPO that corrects for a verifier's errors, from [this paper](https://huggingface.co/papers/2510.18924).

    The arguments are those of [`~trl.GRPOTrainer`], and:

    Args:
        calibration_dataset ([`~datasets.Dataset`] or `str`, *optional*):
            Measure the verifier's rates on this, as `calibrate` does. The result is `trainer.calibration`, and is
            saved as `calibration.json` in `output_dir`.
        auditor (`Callable`, *optional*):
            A trusted reward function. It checks a random `audit_share` of the attempts, so that the rates follow the
            policy. It holds an attempt to be right if it gives at least 1.
    """

    _config_class = NoiseCorrectedGRPOConfig
    _name = "NoiseCorrectedGRPO"
    _tag_names: ClassVar[list[str]] = ["trl", "trl_feedback", "grpo", "noise-corrected-grpo"]
    _paper: ClassVar[dict[str, str]] = {"title": "Noise-corrected GRPO", "id": "2510.18924"}

    def __init__(
        self, *args: Any, calibration_dataset: Any = None, auditor: Callable[..., Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        config, self._auditor = self.args, auditor
        given = Rates(config.false_positive_rate, config.false_negative_rate)
        if any(given) + (config.calibration_file is not None) + (calibration_dataset is not None) > 1:
            raise ValueError("Give only one of the two rates, calibration_file and calibration_dataset.")
        self._threshold = config.reward_threshold
        if self._threshold is None and config.solved_threshold != 1.0:
            self._threshold = config.solved_threshold
        self._stratum_column = config.stratum_column
        self.calibration = Calibration.load(config.calibration_file) if config.calibration_file else None
        if calibration_dataset is not None:
            self.calibration = self._calibrate(calibration_dataset)
        self._estimates = self._adopt(self.calibration) if self.calibration else Estimates(given)
        if self._stratum_column and not (self.calibration or auditor):
            raise ValueError("stratum_column needs counts to estimate from. Give a calibration or an auditor.")
        if self._threshold is None and isinstance(self.reward_funcs[self._grader.verifier], nn.Module):
            raise self._not_binary("is a reward model")
        for dataset in (self.train_dataset, self.eval_dataset):
            if isinstance(dataset, Dataset):
                has_rates = set(_RATE_COLUMNS).intersection(dataset.column_names)
                for row in range(len(dataset) if has_rates else min(len(dataset), 1)):
                    self._rates_for(dataset[row], f"Dataset row {row}")

    __init__.__signature__ = SingleTurnTrainer._signature_with(__init__)  # type: ignore[attr-defined]

    def _calibrate(self, dataset: Any) -> Calibration:
        """The examples take the same path as attempts, so a sharded reward model is measured as it will be used."""
        examples, source = read_examples(dataset, self.args.seed)
        check_examples(examples, self._stratum_column)
        rows = []
        for task, completion, *_ in examples:
            ids = np.array(self._tokenizer(as_text(completion), add_special_tokens=False)["input_ids"], np.int32)
            rows.append((Group(task, task["prompt"], ids[:0]), Sample(ids, completion)))
        scores = self._grader.verifier_scores(rows)
        calibration = measure(examples, scores, source, self._threshold, self._stratum_column, 0.95, self.args.seed)
        self._ranks.from_first(lambda: calibration.save(Path(self.args.output_dir, "calibration.json")))
        return calibration

    def _adopt(self, calibration: Calibration) -> Estimates:
        for name, ours in {"threshold": self._threshold, "stratum_column": self._stratum_column}.items():
            if ours is not None and ours != getattr(calibration, name):
                raise ValueError(
                    f"The calibration was measured with {name}={getattr(calibration, name)!r}, so its rates do not "
                    f"hold for {ours!r}. Leave that option unset, or calibrate again."
                )
        self._threshold, self._stratum_column = calibration.threshold, calibration.stratum_column
        return calibration._estimates()

    def _not_binary(self, evidence: str) -> ValueError:
        return ValueError(
            f"The correction needs verdicts of 0 or 1, but the verifier {self._reward_names[0]!r} {evidence}. Set "
            "reward_threshold, or give a calibration that chooses one."
        )

    def _stratum(self, task: Task) -> str | None:
        return str(task[self._stratum_column]) if self._stratum_column else None

    def _rates_for(self, task: Task, where: str = "A task") -> Rates:
        if self._stratum_column and self._stratum_column not in task:
            raise ValueError(f"{where} has no stratum column {self._stratum_column!r}. Its columns are {sorted(task)}.")
        estimated = self._estimates.rates(self._stratum(task))
        pairs = zip(map(task.get, _RATE_COLUMNS), estimated, strict=True)
        try:
            return Rates(*(rate if own is None else float(own) for own, rate in pairs)).checked()
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from error

    def _assign_credit(self, trees: list[Group]) -> None:
        scorable = [attempt for attempt in attempts_of(trees) if attempt.reward is not None]
        for attempt in scorable:
            assert attempt.reward is not None
            if self._threshold is None and attempt.reward not in (0, 1):
                raise self._not_binary(f"gave {attempt.reward}")
            # Measured rates hold for the score. Without them or a threshold of its own, a Verdict's word stands.
            if self.calibration or self._threshold not in (None, self.args.solved_threshold):
                attempt.grade.solved = bool(attempt.reward >= (1.0 if self._threshold is None else self._threshold))
        rates, floored = [self._rates_for(tree.task) for tree in trees], []
        for tree, own in zip(trees, rates, strict=True):
            signals = reward_matrix(tree.attempts)
            verdicts = np.where(np.isnan(signals[:, 0]), np.nan, [attempt.grade.solved for attempt in tree.attempts])
            signals[:, 0] = correction.debias(verdicts, own)
            scaled = self.scale_rewards != "none"
            values, is_floored = correction.advantages(signals, self._weights, own, scaled, self.args.variance_floor)
            floored.append(is_floored)
            for attempt, credit, value in zip(tree.attempts, signals[:, 0].tolist(), values.tolist(), strict=True):
                attempt.credit, attempt.advantage = None if attempt.reward is None else credit, value
        self._record(
            {
                "noise/raw_reward": mean(attempt.grade.solved for attempt in scorable),
                "noise/debiased_reward": mean(attempt.credit or 0.0 for attempt in scorable),
                "noise/false_positive_rate": mean(own.false_positive for own in rates),
                "noise/false_negative_rate": mean(own.false_negative for own in rates),
                "noise/floor_share": mean(floored),
            }
        )
        self._record(solved_within(trees, 1))
        if self._auditor and self.model.training:
            with self._timed("grading"):
                self._audit(scorable)

    @property
    def _threshold_in_force(self) -> float:
        return 1.0 if self._threshold is None else self._threshold

    def _diagnosis(self) -> Diagnosis | None:
        idle = "groups have no contrast to learn from"
        return Diagnosis(always_solved=idle, never_solved=idle, threshold_option="reward_threshold")

    def _audit(self, attempts: list[Attempt]) -> None:
        rng = random.Random(f"audit-{self.args.seed}-{self._step}")
        drawn = [attempt for attempt in attempts if rng.random() < self.args.audit_share]
        examples = [Labelled(a.group.task, a.sample.completion, False, a.sample.ids.tolist()) for a in drawn]
        truths = self._ranks.map(partial(score, self._auditor, trainer_state=self.state), examples)
        checks = [
            (self._stratum(attempt.group.task), attempt.grade.solved, truth >= 1)
            for attempt, truth in zip(drawn, truths, strict=True)
            if truth is not None
        ]
        self._step_edges.defer(partial(self._estimates.observe, checks, self.args.audit_decay))
        self._record({"noise/audited": float(len(checks))})

    def _method_state(self, folder: Path) -> dict[str, Any]:
        return {"estimates": self._estimates.state(), "threshold": self._threshold}

    def _load_method_state(self, state: dict[str, Any], folder: Path) -> None:
        self._estimates, self._threshold = Estimates.from_state(state["estimates"]), state["threshold"]
