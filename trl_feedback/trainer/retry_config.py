"""The options of methods that retry each failure, and the parts that follow from those options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..config import FeedbackConfig, option
from ..records import Options
from ..retry import budget
from ..retry.contexts import FEEDBACK_TEMPLATE, Contexts
from ..retry.critic import Critic
from ..retry.failures import RetryFailures
from ..retry.metrics import tree_metrics
from ..rewards.leaks import DEFAULT_COLUMN
from ..rollouts import credit
from ..rollouts.tree import Group
from .method import Credit, Toolkit, own_signal

MERS_FORMS = ("children", "sum")


@dataclass
class RetryConfig(FeedbackConfig):
    """[`FeedbackConfig`], with the options of a tree of retries.

    From them, the trainer sizes vLLM, states a batch's cost, and saves how feedback is shown with the model.

    Args:
        max_turns (`int`, *optional*, defaults to `2`):
            Attempts in the longest chain. With `1`, nothing is retried.
        num_retries (`int`, *optional*):
            Attempts sampled from each failed attempt. If `None`, it is `num_generations` (`num_generations_eval` in
            evaluation), or 1 with `credit="trajectory"`.
        feedback_template (`str`, *optional*):
            The message that asks for a retry. `{feedback}` is replaced by the verifier's feedback; other braces stay.
        max_feedback_length (`int`, *optional*, defaults to `1024`):
            Most tokens of feedback shown for one attempt.
        expansion_budget (`int`, *optional*):
            Most failures that are retried in each tree and turn, preferring distinct ones. It saves sampling, but
            changes the estimator, and is not part of the paper. If `None`, every failure is retried. A failure with
            the same reply and feedback as a retried sibling shares its credit, and any other keeps its own reward.
        answer_column (`str`, *optional*, defaults to `"answer"`):
            The column of gold answers, which are withheld from all feedback. The default also stands for `solution`,
            `ground_truth` and the other usual names. With `""`, nothing is withheld.
    """

    max_turns: int = option(2, "Attempts in the longest chain. With 1, nothing is retried.")
    num_retries: int | None = option(None, "Attempts sampled from each failed attempt. Default: num_generations.")
    feedback_template: str = option(FEEDBACK_TEMPLATE, "The message that asks for a retry, with {feedback} in it.")
    max_feedback_length: int = option(1024, "Most tokens of feedback shown for one attempt.")
    expansion_budget: int | None = option(None, "Most failures retried in each tree and turn. Default: all.")
    answer_column: str = option(DEFAULT_COLUMN, "The column of gold answers, which feedback must not give away.")

    def expander(self, toolkit: Toolkit, critic: Critic | None = None) -> RetryFailures:
        """The expander that these options describe."""
        contexts = Contexts(toolkit.prompts, self.feedback_template, self.max_feedback_length)
        limits = (self.max_turns, self._retries, self.expansion_budget)
        return RetryFailures(contexts, *limits, toolkit.ranks, critic, self.answer_column)

    def tree_metrics(self, trees: Sequence[Group]) -> dict[str, float]:
        """The rates of solving and of repair by turn, as a measure for a `Method`."""
        return tree_metrics(
            trees, self.max_turns, budget.retries_like if self.expansion_budget else credit.own_children
        )

    def turn_widths(self, group_size: int) -> list[int]:
        widths = [group_size]
        for _ in range(self.max_turns - 1):
            widths.append(min(widths[-1], self.expansion_budget or widths[-1]) * (self._retries or group_size))
        return widths

    def retry_settings(self) -> Options:
        names = ("max_turns", "feedback_template", "max_feedback_length", "answer_column")
        return {name: getattr(self, name) for name in names}

    def _validate(self) -> None:
        super()._validate()
        self._require_count("max_turns", 1)
        self._require_count("num_retries", 1, optional=True)
        self._require_count("max_feedback_length", 0)
        self._require_count("expansion_budget", 1, optional=True)
        if "{feedback}" not in self.feedback_template:
            raise ValueError(
                "feedback_template must contain {feedback}. To retry without feedback, set max_feedback_length=0."
            )

    @property
    def _retries(self) -> int | None:
        return self.num_retries

    @property
    def _retries_of(self) -> credit.Children:
        return credit.own_children if self.expansion_budget is None else budget.retries_of


@dataclass
class CreditConfig(RetryConfig):
    """[`RetryConfig`], with MURPHY's rules of credit, which VARL uses too.

    Args:
        credit (`str`, *optional*, defaults to `"mars"`):
            How later rewards reach earlier attempts: `"mars"` (their maximum) or `"mers"` (their discounted mean).
        mers_gamma (`float`, *optional*, defaults to `0.9`):
            MeRS's discount.
        mers_normalize (`str`, *optional*, defaults to `"children"`):
            What MeRS divides by the number of turns left: the `"children"` term, or the whole `"sum"`.
    """

    credit: str = option("mars", "How later rewards reach earlier attempts.", choices=("mars", "mers"))
    mers_gamma: float = option(0.9, "MeRS's discount.")
    mers_normalize: str = option("children", "What MeRS divides by the number of turns left.", choices=MERS_FORMS)

    def credit_rule(self, cap: float = math.inf) -> Credit:
        """The rule that these options describe. `cap` is the most that MeRS gives to a failure."""
        if self.credit == "own":
            return own_signal
        if self.credit == "trajectory":
            return credit.trajectory
        if self.credit == "mars":
            return partial(credit.mars, children_of=self._retries_of)
        return partial(
            credit.mers,
            max_turns=self.max_turns,
            gamma=self.mers_gamma,
            cap=cap,
            normalize=self.mers_normalize,
            children_of=self._retries_of,
        )

    def _validate(self) -> None:
        super()._validate()
        self._require_choice("credit", tuple(self.__dataclass_fields__["credit"].metadata["choices"]))
        self._require_choice("mers_normalize", MERS_FORMS)
        if not 0.0 <= self.mers_gamma <= 1.0:
            raise ValueError(f"mers_gamma must be between 0 and 1, but got {self.mers_gamma}.")

    def _inert(self) -> dict[str, str]:
        return {} if self.credit == "mers" else dict.fromkeys(["mers_gamma", "mers_normalize"], "credit is not 'mers'")

    @property
    def _retries(self) -> int | None:
        return 1 if self.credit == "trajectory" else self.num_retries
