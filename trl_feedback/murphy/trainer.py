"""The MURPHY trainer."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..generation.inference_config import pickled_options
from ..noise.calibration import Calibration
from ..noise.debiasing import Debiasing, has_rate_columns
from ..noise.rates import Rates
from ..retry.critic import FeedbackSource, Provider
from ..retry.diagnosis import Diagnosis
from ..rollouts import credit
from ..rollouts.tree import Attempt, Group
from ..trainer.baseline import as_in_trl
from ..trainer.checks import refuse_unclear_verifier
from ..trainer.method import (
    Comparison,
    Method,
    Selection,
    Signal,
    Toolkit,
    keep_all,
    peer_groups,
    verifier_reward,
)
from ..trainer.trainer import FeedbackTrainer
from ..trl_compat.hub import Card
from . import pruning
from .config import MurphyConfig


class MurphyTrainer(FeedbackTrainer):
    """GRPO on trees of retries, from [MURPHY](https://huggingface.co/papers/2511.07833).

    A failed attempt is shown its feedback and sampled again, and the retries are trained on too.
    The arguments are those of [`~trl.GRPOTrainer`]. One reward function, the verifier, decides which attempts are
    solved. Any reward function gives feedback by returning a [`Verdict`].

    Its metrics add to [`FeedbackTrainer`]'s:

    - `chain_solve_rate/turn_N`, from turn 2: the chance that a first attempt is solved by then with one retry of each
      failure, as in evaluation. A failure that was not retried is taken to fare as its first retried sibling.
    - `repair_rate`: the share of retried attempts with a solved retry.
    - `tree_size`, `pruned_share`: attempts for each task, and the share that was pruned.

    Args:
        feedback_provider (`Callable`, *optional*):
            A critic, as in [`MulFeRLTrainer`]. It is asked about each failure that is to be retried, as a group of
            one, and its text follows the verifier's feedback.

    Example:

    ```python
    from trl_feedback import MurphyConfig, MurphyTrainer, load_tasks
    from trl_feedback.rewards import CodeReward

    tasks = load_tasks("mbpp", split="train")
    MurphyTrainer("Qwen/Qwen3-1.7B", CodeReward(), MurphyConfig("out"), tasks).train()
    ```
    """

    config_class = MurphyConfig
    card = Card("MURPHY", "murphy", "MURPHY", "2511.07833")
    takes_episodes = True
    args: MurphyConfig

    def __init__(self, *args: Any, feedback_provider: Provider | None = None, **kwargs: Any) -> None:
        self._source = None if feedback_provider is None else FeedbackSource(feedback_provider)
        super().__init__(*args, **kwargs)
        if self._source:
            _check_critic(self.args)
            self.stateful_parts = [self._source]
        self._noise = self._debiasing() if self.args._is_noisy or has_rate_columns(self._first_task) else None

    def _begin(self, checkpoint: Path | None) -> None:
        """A resumed run keeps the tree that it began with."""
        if checkpoint and (path := checkpoint / "training_args.bin").is_file():
            self.args._keep_shape(pickled_options(path) or {})
            self.num_generations, self.num_generations_eval = self.args.group_size(), self.args.group_size(False)
        super()._begin(checkpoint)

    def _debiasing(self) -> Debiasing:
        args = self.args
        args._validate_noise()
        if not self.rewards.has_verifier:
            refuse_unclear_verifier(self.reward_func_names)
        calibration = Calibration.load(args.calibration_file) if args.calibration_file else None
        rates = Rates(args.false_positive_rate, args.false_negative_rate)
        threshold = None if args.solved_threshold == 1.0 else args.solved_threshold
        debiasing = Debiasing(self.rewards, rates, calibration, threshold)
        debiasing.check_datasets([self.train_dataset, self.eval_dataset])
        return debiasing

    def method(self, toolkit: Toolkit) -> Method:
        args, noise = self.args, self._noise
        critic = toolkit.critic(self._source, args.max_provider_failures) if self._source else None
        signal: Signal = verifier_reward
        if noise:
            signal = partial(noise.signal, toolkit=toolkit)
        elif not self.rewards.has_verifier:
            signal = partial(as_in_trl, threshold=args.solved_threshold)

        def advantages(trees: Sequence[Group], comparison: Comparison) -> dict[Attempt, float]:
            compare = partial(noise.compare, comparison=comparison, toolkit=toolkit) if noise else comparison.within
            return _among_chains(trees, compare) if args.credit == "trajectory" else compare(peer_groups(trees))

        return Method(
            expander=args.expander(toolkit, critic),
            signal=signal,
            selection=_pruning(args),
            credit=args.credit_rule(cap=math.inf if noise else args.solved_threshold),
            advantages=advantages,
            measures=[args.tree_metrics],
            diagnosis=_diagnosis(args, needs_feedback=not (critic or self._plays_episodes)),
        )


def _check_critic(args: MurphyConfig) -> None:
    for name, useless in {"max_turns": 1, "max_feedback_length": 0}.items():
        if getattr(args, name) == useless:
            raise ValueError(f"With {name}={useless}, no retry would read the feedback_provider. Raise it.")


def _pruning(args: MurphyConfig) -> Selection:
    if args.pruning == "none":
        return keep_all
    prune = pruning.prune_attempts if args.pruning == "intra" else pruning.prune_groups
    return partial(prune, budget=args.pruning_budget or max(args.group_size() // 2, 2))


def _among_chains(
    trees: Sequence[Group], compare: Callable[[list[list[Attempt]]], dict[Attempt, float]]
) -> dict[Attempt, float]:
    """GRPO-MT: a task's chains are compared by their last attempts, and every attempt gets its chain's advantage."""
    endings = [[chain[-1] for chain in credit.chains(tree)] for tree in trees]
    advantages = {}
    for last, advantage in compare(endings).items():
        advantages.update(dict.fromkeys(last.lineage(), advantage))
    return advantages


def _diagnosis(args: MurphyConfig, needs_feedback: bool) -> Diagnosis | None:
    if args.max_turns == 1:
        return None
    return Diagnosis(
        always_solved="almost nothing is retried, and MURPHY is plain GRPO",
        never_solved="every attempt is retried, even a right one, and no repair is counted",
        no_feedback="retries are not told what went wrong" if needs_feedback and args.max_feedback_length else "",
    )
