"""The noise-corrected GRPO trainer."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..retry.diagnosis import Diagnosis
from ..rewards.calling import RewardFunction
from ..rollouts.metrics import solved_within
from ..rollouts.tree import NO_IDS, Attempt, Group, Row, Sample, as_text, attempts_of
from ..trainer.method import Comparison, Method, Toolkit, Values
from ..trainer.trainer import FeedbackTrainer
from ..trl_compat.hub import Card
from .calibrate import check_examples, measure
from .calibration import Calibration
from .config import NoiseCorrectedGRPOConfig
from .debiasing import Audits, Debiasing, has_rate_columns
from .examples import Source, read_examples

_IDLE = "groups have no contrast to learn from"


class NoiseCorrectedGRPOTrainer(FeedbackTrainer):
    """GRPO that corrects for a verifier's errors, from [this paper](https://huggingface.co/papers/2510.18924).

    It also takes the arguments of [`~trl.GRPOTrainer`].

    An audit affects only later batches, and is never a reward. The starting rates count as 20 examples on each side, a
    stratum's rates are drawn toward the overall ones by as many, and estimates keep `1 - fp - fn` at 0.05 or more. On
    resuming, the saved counts replace the config's rates.

    Its metrics add to [`FeedbackTrainer`]'s:

    - `noise/raw_reward`, `debiased_reward`: the share that the verifier passed, and the estimate of the right share.
    - `noise/false_positive_rate`, `false_negative_rate`: the rates that were used, averaged over the batch's tasks.
    - `noise/floor_share`: the share of groups that have a signal and a clean variance below the floor.
    - `noise/audited`: attempts audited in a batch.

    Args:
        calibration_dataset ([`~datasets.Dataset`] or `str`, *optional*):
            Measure the verifier's rates on this, as `calibrate` does. The result is `trainer.calibration`, and is
            saved as `calibration.json` in `output_dir`.
        auditor (`Callable`, *optional*):
            A trusted reward function. It checks a random `audit_share` of the attempts, so that the rates follow the
            policy. It holds an attempt to be right if it gives at least 1.
    """

    config_class = NoiseCorrectedGRPOConfig
    card = Card("NoiseCorrectedGRPO", "noise-corrected-grpo", "Noise-corrected GRPO", "2510.18924")
    takes_episodes = True
    args: NoiseCorrectedGRPOConfig

    def __init__(
        self,
        *args: Any,
        calibration_dataset: Source | None = None,
        auditor: RewardFunction | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        config = self.args
        sources = [any(config._rates), config.calibration_file is not None, calibration_dataset is not None]
        if sum(sources) > 1:
            raise ValueError("Give only one of the two rates, calibration_file and calibration_dataset.")
        is_told = config.false_positive_rate is not None or config.false_negative_rate is not None
        if not (is_told or any(sources) or auditor or has_rate_columns(self._first_task)):
            raise ValueError(
                "With no error rates there is nothing to correct, and this would be plain GRPO. Set "
                "false_positive_rate and false_negative_rate, or give a calibration_file, a calibration_dataset or an "
                "auditor. For the uncorrected baseline, set both rates to 0."
            )
        self.calibration = Calibration.load(config.calibration_file) if config.calibration_file else None
        self._is_measured_here = calibration_dataset is not None
        if calibration_dataset is not None:
            self.calibration = self._calibrate(calibration_dataset)
            self._save_calibration(may_replace=False)  # the folder may turn out to be another run's
        self._debiasing = Debiasing(
            self.rewards,
            config._rates,
            self.calibration,
            _given_threshold(config),
            config.stratum_column,
            config.variance_floor,
            Audits(auditor, config.audit_share, config.audit_decay) if auditor else None,
        )
        self.stateful_parts = [self._debiasing]
        if self.rewards.verifier_is_model:
            self._require_threshold("is a reward model")
        self._debiasing.check_datasets([self.train_dataset, self.eval_dataset])

    def method(self, toolkit: Toolkit) -> Method:
        def signal(trees: Sequence[Group]) -> Values:
            for attempt in attempts_of(trees):
                if attempt.reward not in (0, 1, None):
                    self._require_threshold(f"gave {attempt.reward}")
            return self._debiasing.signal(trees, toolkit)

        def advantages(trees: Sequence[Group], comparison: Comparison) -> dict[Attempt, float]:
            return self._debiasing.compare([tree.attempts for tree in trees], comparison, toolkit)

        return Method(
            signal=signal,
            advantages=advantages,
            measures=[partial(solved_within, turns=1)],
            diagnosis=Diagnosis(_IDLE, _IDLE, threshold_option="reward_threshold"),
        )

    def _require_threshold(self, evidence: str) -> None:
        if self._debiasing.threshold is None:
            raise ValueError(
                f"The correction needs verdicts of 0 or 1, but the verifier {self.rewards.names[0]!r} {evidence}. Set "
                "reward_threshold, or give a calibration that chooses one."
            )

    def _begin(self, checkpoint: Path | None) -> None:
        super()._begin(checkpoint)
        self._save_calibration(may_replace=True)

    def _save_calibration(self, may_replace: bool) -> None:
        path, calibration = self.args.folder / "calibration.json", self.calibration
        if calibration and self._is_measured_here:
            self.ranks.from_first(lambda: calibration.save(path) if may_replace or not path.exists() else None)

    def _calibrate(self, dataset: Source) -> Calibration:
        """Measure the verifier by the path that attempts take, so that a sharded one runs as it will in training."""
        args, tokenizer = self.args, self.text_tokenizer
        examples, source = read_examples(dataset, args.seed)
        check_examples(examples, args.stratum_column)
        rows = []
        for task, completion, *_ in examples:
            ids = np.array(tokenizer(as_text(completion), add_special_tokens=False)["input_ids"], np.int32)
            rows.append(Row(Group(task, task["prompt"], NO_IDS), Sample(ids, completion)))
        scores = self.rewards.verifier_scores(rows)
        return measure(examples, scores, source, _given_threshold(args), args.stratum_column, 0.95, args.seed)


def _given_threshold(args: NoiseCorrectedGRPOConfig) -> float | None:
    if args.reward_threshold is None and args.solved_threshold != 1.0:
        return args.solved_threshold
    return args.reward_threshold
