"""Noise-corrected GRPO's options."""

import math
from dataclasses import dataclass

from ..config import FeedbackConfig, option
from ..options import refuse
from .rates import Rates


@dataclass
class NoiseCorrectedGRPOConfig(FeedbackConfig):
    """Configuration for [`NoiseCorrectedGRPOTrainer`]. It has every option of [`FeedbackConfig`].

    `scale_rewards="none"` selects the Dr.GRPO form.

    Args:
        false_positive_rate (`float`, *optional*):
            How often the verifier passes a wrong answer. A dataset column of this name overrides it per task. The
            trainer needs a rate from somewhere: for the uncorrected baseline, set it to 0.
        false_negative_rate (`float`, *optional*):
            How often it fails a right one. Likewise.
        variance_floor (`float`, *optional*):
            The least clean variance that a group is divided by. If `None`, it is one over the group's size.
        reward_threshold (`float`, *optional*):
            The score at which a continuous verifier passes an answer. If `None`, it is the calibration's, or else
            `solved_threshold` if that is not 1.
        calibration_file (`str`, *optional*):
            A saved calibration, which gives the rates, the threshold and the strata.
        stratum_column (`str`, *optional*):
            Estimate rates for each value of this column, from calibration and audits.
        audit_share (`float`, *optional*, defaults to `0.05`):
            The chance that the trainer's `auditor` checks an attempt.
        audit_decay (`float`, *optional*, defaults to `0.98`):
            With an auditor, the factor by which earlier evidence fades at each batch.
    """

    false_positive_rate: float | None = option(None, "How often the verifier passes a wrong answer.")
    false_negative_rate: float | None = option(None, "How often the verifier fails a right answer.")
    variance_floor: float | None = option(None, "The least clean variance. Default: one over the group's size.")
    reward_threshold: float | None = option(None, "The score at which a continuous verifier passes an answer.")
    calibration_file: str | None = option(None, "A saved calibration, from `trl-feedback calibrate`.")
    stratum_column: str | None = option(None, "Estimate rates for each value of this column.")
    audit_share: float = option(0.05, "The chance that the auditor checks an attempt.")
    audit_decay: float = option(0.98, "The factor by which earlier evidence fades at each audited batch.")

    def _validate(self) -> None:
        super()._validate()
        self._rates.checked()
        if self.variance_floor is not None and not 0 < self.variance_floor < math.inf:
            raise ValueError(f"variance_floor must be above 0, but got {self.variance_floor}.")
        for name in ("audit_share", "audit_decay"):
            if not 0 < getattr(self, name) <= 1:
                raise ValueError(f"{name} must be above 0 and at most 1, but got {getattr(self, name)}.")
        refuse_cancelling_scales(self)

    @property
    def _rates(self) -> Rates:
        return Rates(self.false_positive_rate or 0.0, self.false_negative_rate or 0.0)


def refuse_cancelling_scales(args: FeedbackConfig) -> None:
    reason = "ordinary scaling cancels the correction"
    if args.scale_rewards == "batch":
        raise refuse("scale_rewards='batch' with a noisy verifier", reason, "Use 'group' or 'none'")
    if args.multi_objective_aggregation != "sum_then_normalize":
        option = f"multi_objective_aggregation={args.multi_objective_aggregation!r} with a noisy verifier"
        raise refuse(option, reason, "Leave it unset")
