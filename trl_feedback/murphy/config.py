"""MURPHY's options."""

from dataclasses import dataclass
from types import MappingProxyType

from ..config import option
from ..noise.config import refuse_cancelling_scales
from ..noise.rates import Rates
from ..options import refuse
from ..records import Options
from ..trainer.retry_config import CreditConfig

CREDITS = ("own", "mars", "mers", "trajectory")
PRUNINGS = ("none", "intra", "inter")
NARROW_TREE: Options = {"num_generations": 4, "expansion_budget": 1, "credit": "own"}
PAPERS_TREE: Options = {"num_generations": 8, "expansion_budget": None, "credit": "mars"}


class _Unset(int):
    """A default that can be told from the same number given by the user, where `None` has a meaning of its own."""


@dataclass
class MurphyConfig(CreditConfig):
    """Configuration for [`MurphyTrainer`]. It has every option of [`RetryConfig`] and [`FeedbackConfig`].

    The default is a narrow tree: four attempts at a task, and four retries of one failure. `credit="mars"` gives the
    paper's tree: eight attempts, and eight retries of every failure. Any other part of the paper's method that is
    named, such as `pruning` or `expansion_budget=None`, does so too. An option that is set always holds.

    Args:
        num_generations (`int`, *optional*):
            First attempts at a task: 4 in the narrow tree, and 8 in the paper's.
        expansion_budget (`int` or `None`, *optional*):
            Most failures that are retried in each tree and turn: 1 in the narrow tree. With `None`, all are.
        credit (`str`, *optional*):
            What an attempt is worth: its `"own"` reward, as in the narrow tree; with `"mars"`, the maximum of that and
            its retries'; with `"mers"`, that plus their discounted mean; or with `"trajectory"`, which is the GRPO-MT
            baseline, the last reward of its linear chain.
        mers_gamma (`float`, *optional*, defaults to `0.9`):
            The discount of `"mers"`.
        mers_normalize (`str`, *optional*, defaults to `"children"`):
            Whether `"mers"` divides only its `"children"`'s part by the turns that are left, or the whole `"sum"`.
        pruning (`str`, *optional*, defaults to `"none"`):
            `"intra"` keeps the attempts of greatest reward variance in each group. `"inter"` keeps the retry groups
            of greatest reward variance in each tree and turn.
        pruning_budget (`int`, *optional*):
            How many attempts or groups pruning keeps. If `None`, it is half of `num_generations`, and at least 2.
        max_provider_failures (`int`, *optional*, defaults to `3`):
            Turns in a row in which the critic raises an error and gives nothing, after which training stops.
        false_positive_rate (`float`, *optional*, defaults to `0.0`):
            How often the verifier passes a wrong answer. If either rate is set, each verdict is debiased.
        false_negative_rate (`float`, *optional*, defaults to `0.0`):
            How often it fails a right one.
        calibration_file (`str`, *optional*):
            A saved calibration, which gives the rates, the threshold and the strata.
    """

    num_generations: int | None = option(_Unset(4), "First attempts at a task. In the paper's tree, 8.")
    expansion_budget: int | None = option(_Unset(1), "Most failures retried in a tree's turn. In the paper's, all.")
    credit: str = option("auto", "What an attempt is worth. mars gives the paper's tree.", choices=("auto", *CREDITS))
    pruning: str = option("none", "Which part of each tree to train on.", choices=PRUNINGS)
    pruning_budget: int | None = option(None, "Attempts or groups that pruning keeps. Default: num_generations / 2.")
    max_provider_failures: int = option(3, "Turns of provider errors in a row after which training stops.")
    false_positive_rate: float = option(0.0, "How often the verifier passes a wrong answer.")
    false_negative_rate: float = option(0.0, "How often the verifier fails a right answer.")
    calibration_file: str | None = option(None, "A saved calibration, from `trl-feedback calibrate`.")

    _defaults = _kept = MappingProxyType[str, object](
        {}
    )  # of the tree's unset options; those that a checkpoint overruled

    def __post_init__(self) -> None:
        self._choose_shape()  # before TRL cuts the batch into groups
        super().__post_init__()

    def _choose_defaults(self, has_metric: bool) -> None:
        super()._choose_defaults(has_metric)
        self._choose_shape()

    def _choose_shape(self) -> None:
        """Give the tree's unset options their values."""
        unset = {name for name in NARROW_TREE if isinstance(value := getattr(self, name), _Unset) or value == "auto"}
        is_papers = self.credit not in ("auto", "own") or self.pruning != "none" or self.expansion_budget is None
        shape = PAPERS_TREE if is_papers else NARROW_TREE
        if self.num_retries == 1:  # a lone retry is compared with those of its task's other failures
            shape = shape | {"expansion_budget": None}
        defaults = {name: shape[name] for name in unset}
        vars(self).update(defaults, _defaults={**self._defaults, **defaults})

    def _keep_shape(self, saved: Options) -> None:
        """Give the options that were left unset the values in a checkpoint's config."""
        for name, default in self._defaults.items():
            if getattr(self, name) == default and name in saved:
                vars(self).update({name: saved[name]}, _kept={**self._kept, name: default})
        self._validate()

    def _identity(self) -> Options:
        return super()._identity() | dict(self._kept)

    def _validate(self) -> None:
        super()._validate()
        self._require_choice("credit", CREDITS)
        self._require_count("max_provider_failures", 1)
        self._require_choice("pruning", PRUNINGS)
        self._require_count("pruning_budget", 2 if self.pruning == "intra" else 1, optional=True)
        if self._is_noisy:
            self._validate_noise()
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

    def _inert(self) -> dict[str, str]:
        return super()._inert() | ({"pruning_budget": "pruning is 'none'"} if self.pruning == "none" else {})

    def _needs_verifier(self) -> bool:
        return self.max_turns > 1 or self.pruning != "none" or self._is_noisy

    @property
    def _is_noisy(self) -> bool:
        return bool(self.false_positive_rate or self.false_negative_rate or self.calibration_file)

    def _validate_noise(self) -> None:
        if any(Rates(self.false_positive_rate, self.false_negative_rate).checked()) and self.calibration_file:
            raise ValueError("Give either the two rates or calibration_file, not both.")
        refuse_cancelling_scales(self)
        if self.credit == "mars":
            reason = (
                "a maximum cannot be debiased. At a false-positive rate of 0.2, eight wrong retries contain a false "
                "success 83% of the time"
            )
            raise refuse("credit='mars' with a noisy verifier", reason, "Set credit='own', 'mers' or 'trajectory'")
        if self.pruning != "none":
            reason = "it chooses by the noisy verdicts, and so favours the verifier's mistakes"
            raise refuse(f"pruning={self.pruning!r} with a noisy verifier", reason, "Set pruning='none'")
