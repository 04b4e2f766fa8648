"""What the methods that retry each failure share: their options, their expander and their rule of credit."""

import math
from dataclasses import dataclass
from functools import partial

from ..retry import budget
from ..retry.contexts import FEEDBACK_TEMPLATE, Contexts
from ..retry.critic import Critic
from ..retry.failures import RetryFailures
from ..retry.measures import tree_metrics
from ..rewards.leaks import DEFAULT_COLUMN
from ..rollouts import credit
from ..support.records import Options
from .config import FeedbackConfig, option
from .method import Credit, Measure, Toolkit

MERS_FORMS = ("children", "sum")


@dataclass
class TreeConfig(FeedbackConfig):
    """The options of a tree of retries.

    Args:
        max_turns (`int`, *optional*, defaults to `2`):
            Attempts in the longest chain. With `1`, nothing is retried.
        num_retries (`int`, *optional*):
            Attempts sampled from each failed attempt. If `None`, it is `num_generations` (`num_generations_eval` in
            evaluation), or 1 with `credit="trajectory"`.
        credit (`str`, *optional*, defaults to `"mars"`):
            How later rewards reach earlier attempts: `"mars"` (their maximum) or `"mers"` (their discounted mean).
        mers_gamma (`float`, *optional*, defaults to `0.9`):
            MeRS's discount.
        mers_normalize (`str`, *optional*, defaults to `"children"`):
            What MeRS divides by the number of turns left: the `"children"` term, or the whole `"sum"`.
        feedback_template (`str`, *optional*):
            The message that asks for a retry. `{feedback}` is replaced by the verifier's feedback; other braces stay.
        max_feedback_length (`int`, *optional*, defaults to `1024`):
            Most tokens of feedback shown for one attempt.
        expansion_budget (`int`, *optional*):
            Most failures that are retried in each tree and turn, preferring distinct ones. It saves sampling, but
            changes the estimator, and is not part of the paper. If `None`, every failure is retried.
        answer_column (`str`, *optional*, defaults to `"answer"`):
            The column of gold answers, which are withheld from all feedback. The default also stands for `solution`,
            `ground_truth` and the other usual names. With `""`, nothing is withheld.
    """

    max_turns: int = option(2, "Attempts in the longest chain. With 1, nothing is retried.")
    num_retries: int | None = option(None, "Attempts sampled from each failed attempt. Default: num_generations.")
    credit: str = option("mars", "How later rewards reach earlier attempts.", choices=("mars", "mers"))
    mers_gamma: float = option(0.9, "MeRS's discount.")
    mers_normalize: str = option("children", "What MeRS divides by the number of turns left.", choices=MERS_FORMS)
    feedback_template: str = option(FEEDBACK_TEMPLATE, "The message that asks for a retry, with {feedback} in it.")
    max_feedback_length: int = option(1024, "Most tokens of feedback shown for one attempt.")
    expansion_budget: int | None = option(None, "Most failures retried in each tree and turn. Default: all.")
    answer_column: str = option(DEFAULT_COLUMN, "The column of gold answers, which feedback must not give away.")

    def _validate(self) -> None:
        super()._validate()
        self._require_count("max_turns", 1)
        self._require_count("num_retries", 1, optional=True)
        self._require_count("max_feedback_length", 0)
        self._require_count("expansion_budget", 1, optional=True)
        self._require_choice("credit", tuple(self.__dataclass_fields__["credit"].metadata["choices"]))
        self._require_choice("mers_normalize", MERS_FORMS)
        if not 0.0 <= self.mers_gamma <= 1.0:
            raise ValueError(f"mers_gamma must be between 0 and 1, but got {self.mers_gamma}.")
        if "{feedback}" not in self.feedback_template:
            raise ValueError(
                "feedback_template must contain {feedback}. To retry without feedback, set max_feedback_length=0."
            )

    def _retrying(self) -> Options:
        names = ("max_turns", "feedback_template", "max_feedback_length", "answer_column")
        return {name: getattr(self, name) for name in names}

    def _inert(self) -> dict[str, str]:
        return {} if self.credit == "mers" else dict.fromkeys(["mers_gamma", "mers_normalize"], "credit is not 'mers'")

    @property
    def _retries(self) -> int | None:
        return 1 if self.credit == "trajectory" else self.num_retries

    def _turn_widths(self, group_size: int) -> list[int]:
        widths = [group_size]
        for _ in range(self.max_turns - 1):
            widths.append(min(widths[-1], self.expansion_budget or widths[-1]) * (self._retries or group_size))
        return widths


def expander(args: TreeConfig, kit: Toolkit, critic: Critic | None = None) -> RetryFailures:
    contexts = Contexts(kit.prompts, args.feedback_template, args.max_feedback_length)
    limits = (args.max_turns, args._retries, args.expansion_budget)
    return RetryFailures(contexts, *limits, kit.ranks, critic, args.answer_column)


def backup(args: TreeConfig, cap: float = math.inf) -> Credit:
    """`cap` is the most that MeRS gives to a failure."""
    if args.credit == "trajectory":
        return credit.trajectory
    if args.credit == "mars":
        return partial(credit.mars, children_of=_retries_of(args))
    return partial(
        credit.mers,
        max_turns=args.max_turns,
        gamma=args.mers_gamma,
        cap=cap,
        normalize=args.mers_normalize,
        children_of=_retries_of(args),
    )


def measure(args: TreeConfig) -> Measure:
    return partial(tree_metrics, turns=args.max_turns, retries_of=_retries_of(args))


def _retries_of(args: TreeConfig) -> credit.Children:
    return credit.own_children if args.expansion_budget is None else budget.retries_of
