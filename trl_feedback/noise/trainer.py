"""The noise-corrected GRPO trainer."""

from functools import partial
from typing import Any

import numpy as np
from datasets import Dataset

from ..engine.bridge.hub import Card
from ..engine.bridge.sampling.generation import tokenizer_of
from ..engine.method import Method, Toolkit
from ..engine.trainer import FeedbackTrainer
from ..retry.diagnosis import Diagnosis
from ..rewards.calling import RewardFunction
from ..rollouts.tree import NO_IDS, Group, Row, Sample, as_text
from .calibrate import check_examples, measure
from .calibration import Calibration
from .config import NoiseCorrectedGRPOConfig
from .debiasing import Debiasing, given_threshold
from .examples import Source, read_examples

_IDLE = "groups have no contrast to learn from"


class NoiseCorrectedGRPOTrainer(FeedbackTrainer):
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
        has_rates = bool(config.false_positive_rate or config.false_negative_rate)
        if has_rates + (config.calibration_file is not None) + (calibration_dataset is not None) > 1:
            raise ValueError("Give only one of the two rates, calibration_file and calibration_dataset.")
        self.calibration = Calibration.load(config.calibration_file) if config.calibration_file else None
        if calibration_dataset is not None:
            self.calibration = self._calibrate(calibration_dataset)
        self._debiasing = Debiasing(config, self.calibration, auditor, self.rewards.names[0])
        self.stateful_parts = [self._debiasing]
        if self.rewards.verifier_is_model:
            self._debiasing.require_threshold("is a reward model")
        for dataset in (self.train_dataset, self.eval_dataset):
            if isinstance(dataset, Dataset):
                self._debiasing.check_dataset(dataset)

    def method(self, kit: Toolkit) -> Method:
        debiasing = self._debiasing
        return Method(
            signal=partial(debiasing.signal, kit=kit),
            advantages=partial(debiasing.advantages, kit=kit),
            diagnosis=Diagnosis(_IDLE, _IDLE, threshold=debiasing.pass_mark, threshold_option="reward_threshold"),
        )

    def _calibrate(self, dataset: Source) -> Calibration:
        """The examples take the same path as attempts, so a sharded reward model is measured as it will be used."""
        args, tokenizer = self.args, tokenizer_of(self)
        examples, source = read_examples(dataset, args.seed)
        check_examples(examples, args.stratum_column)
        rows = []
        for task, completion, *_ in examples:
            ids = np.array(tokenizer(as_text(completion), add_special_tokens=False)["input_ids"], np.int32)
            rows.append(Row(Group(task, task["prompt"], NO_IDS), Sample(ids, completion)))
        scores = self.rewards.verifier_scores(rows)
        calibration = measure(examples, scores, source, given_threshold(args), args.stratum_column, 0.95, args.seed)
        self.ranks.from_first(lambda: calibration.save(args.folder / "calibration.json"))
        return calibration
