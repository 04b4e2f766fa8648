"""MURPHY's options."""

from dataclasses import dataclass

from ..engine.config import FeedbackConfig, option
from ..retry.contexts import FEEDBACK_TEMPLATE
from ..support.records import Options

CREDITS = ("mars", "mers", "trajectory")
MERS_FORMS = ("children", "sum")
PRUNINGS = ("none", "intra", "inter")


@dataclass
class MurphyConfig(FeedbackConfig):
    """Configuration for [`MurphyTrainer`]. It has every option of [`~trl.GRPOConfig`], with TRL's defaults.

    Args:
        max_turns (`int`, *optional*, defaults to `2`):
            Attempts in the longest chain. With `1`, this is GRPO.
        num_retries (`int`, *optional*):
            Attempts sampled from each failed attempt. If `None`, it is `num_generations` (`num_generations_eval` in
            evaluation), or 1 with `credit="trajectory"`.
        credit (`str`, *optional*, defaults to `"mars"`):
            How later rewards reach earlier attempts: `"mars"` (their maximum), `"mers"` (their discounted mean) or
            `"trajectory"` (the GRPO-MT baseline: linear chains, judged by their last reward).
        mers_gamma (`float`, *optional*, defaults to `0.9`):
            MeRS's discount.
        mers_normalize (`str`, *optional*, defaults to `"children"`):
            What MeRS divides by the number of turns left: the `"children"` term, or the whole `"sum"`.
        pruning (`str`, *optional*, defaults to `"none"`):
            `"intra"` keeps the attempts of greatest reward variance in each group. `"inter"` keeps the retry groups
            of greatest reward variance in each tree and turn.
        pruning_budget (`int`, *optional*):
            How many attempts or groups pruning keeps. If `None`, it is half of `num_generations`, and at least 2.
        feedback_template (`str`, *optional*):
            The message that asks for a retry. `{feedback}` is replaced by the verifier's feedback; other braces stay.
        max_feedback_length (`int`, *optional*, defaults to `1024`):
            Most tokens of feedback shown for one attempt.
        expansion_budget (`int`, *optional*):
            Most failures that are retried in each tree and turn, preferring distinct ones. It saves sampling, but
            changes the estimator, and is not part of the paper. If `None`, every failure is retried.
    """

    max_turns: int = option(2, "Attempts in the longest chain. With 1, this is GRPO.")
    num_retries: int | None = option(None, "Attempts sampled from each failed attempt. Default: num_generations.")
    credit: str = option("mars", "How later rewards reach earlier attempts.", choices=CREDITS)
    mers_gamma: float = option(0.9, "MeRS's discount.")
    mers_normalize: str = option("children", "What MeRS divides by the number of turns left.", choices=MERS_FORMS)
    pruning: str = option("none", "Which part of each tree to train on.", choices=PRUNINGS)
    pruning_budget: int | None = option(None, "Attempts or groups that pruning keeps. Default: num_generations / 2.")
    feedback_template: str = option(FEEDBACK_TEMPLATE, "The message that asks for a retry, with {feedback} in it.")
    max_feedback_length: int = option(1024, "Most tokens of feedback shown for one attempt.")
    expansion_budget: int | None = option(None, "Most failures retried in each tree and turn. Default: all.")

    def _validate(self) -> None:
        super()._validate()
        self._require_count("max_turns", 1)
        self._require_count("num_retries", 1, optional=True)
        self._require_count("max_feedback_length", 0)
        self._require_count("expansion_budget", 1, optional=True)
        self._require_choice("credit", CREDITS)
        self._require_choice("mers_normalize", MERS_FORMS)
        self._require_choice("pruning", PRUNINGS)
        self._require_count("pruning_budget", 2 if self.pruning == "intra" else 1, optional=True)
        if not 0.0 <= self.mers_gamma <= 1.0:
            raise ValueError(f"mers_gamma must be between 0 and 1, but got {self.mers_gamma}.")
        if "{feedback}" not in self.feedback_template:
            raise ValueError(
                "feedback_template must contain {feedback}. To retry without feedback, set max_feedback_length=0."
            )
        if self.credit == "trajectory" and self.pruning != "none":
            raise ValueError("credit='trajectory' trains whole chains, so it cannot be pruned. Set pruning='none'.")
        if self.credit == "trajectory" and self.num_retries not in (None, 1):
            raise ValueError("credit='trajectory' samples one retry per failure. Leave num_retries unset.")
        if self.credit == "trajectory" and self.expansion_budget is not None:
            raise ValueError("credit='trajectory' compares whole chains, so it cannot have an expansion_budget.")
        if self.pruning == "intra" and self.expansion_budget is not None:
            raise ValueError("pruning='intra' could drop the only failures that an expansion_budget retries. Use one.")
        largest = max(self.group_size(), self.num_retries or 0)
        if self.pruning == "intra" and (self.pruning_budget or 0) > largest:
            raise ValueError(
                f"pruning_budget={self.pruning_budget} exceeds the largest group ({largest} attempts), so "
                "pruning='intra' would do nothing. Lower the budget."
            )

    def _retrying(self) -> Options:
        return {name: getattr(self, name) for name in ("max_turns", "feedback_template", "max_feedback_length")}

    def _retries(self, group_size: int) -> int:
        return 1 if self.credit == "trajectory" else self.num_retries or group_size

    def _widest_turn(self, group_size: int) -> int:
        widest = width = group_size
        for _ in range(self.max_turns - 1):
            width = min(width, self.expansion_budget or width) * self._retries(group_size)
            widest = max(widest, width)
        return widest
