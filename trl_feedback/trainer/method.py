"""A method is a choice of parts. Each arrow is plain data:

tasks -> grow(sampler, grader, expander) -> trees -> signal -> selection -> credit -> advantages -> objectives
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from transformers import PreTrainedTokenizerBase, TrainerState

from ..records import Record
from ..retry.critic import AskPolicy, Critic, FeedbackSource
from ..retry.diagnosis import Diagnosis
from ..rollouts.advantages import Array, group_advantages
from ..rollouts.loop import Expander
from ..rollouts.metrics import reward_matrix
from ..rollouts.ranks import Ranks
from ..rollouts.tree import Attempt, Group, attempts_of, groups_of
from ..text.prompts import Prompts
from .update.objectives import Objective, PolicyLoss


class Comparison(NamedTuple):
    """TRL's options for turning rewards into advantages."""

    weights: Array  # of the credit, and then of each shaping reward
    scale: str
    aggregation: str

    def within(self, groups: Iterable[Sequence[Attempt]], shaping_only: bool = False) -> dict[Attempt, float]:
        """GRPO's advantages within each list of attempts, from their credit and the shaping rewards.

        With `shaping_only`, it is the part of each advantage that the shaping rewards account for.
        """
        groups = [attempts for attempts in groups if attempts]
        values = group_advantages([credit_matrix(attempts) for attempts in groups], *self, shaping_only)
        advantages: dict[Attempt, float] = {}
        for attempts, of_group in zip(groups, values, strict=True):
            advantages.update(zip(attempts, of_group.tolist(), strict=True))
        return advantages


def credit_matrix(attempts: Sequence[Attempt]) -> Array:
    """(attempts, signals): the credit, and then the shaping rewards, with NaN for `None`."""
    matrix = reward_matrix(attempts)
    matrix[:, 0] = np.array([attempt.credit for attempt in attempts], dtype=np.float64)
    return matrix


Values: TypeAlias = Mapping[Attempt, float | None]
Signal: TypeAlias = Callable[[Sequence[Group]], Values]  # what each attempt of a batch is worth by itself
Selection: TypeAlias = Callable[[Group], None]  # sets `objective`, and any `rival`, on one tree's attempts
Credit: TypeAlias = Callable[[Group], Values]  # what each of one tree's attempts is worth with its retries
Advantages: TypeAlias = Callable[[Sequence[Group], Comparison], Mapping[Attempt, float]]
Measure: TypeAlias = Callable[[Sequence[Group]], Mapping[str, float]]
State: TypeAlias = Record


def verifier_reward(trees: Sequence[Group]) -> Values:
    return {attempt: attempt.reward for attempt in attempts_of(trees)}


def keep_all(tree: Group) -> None:
    pass


def own_signal(tree: Group) -> Values:
    return {attempt: attempt.signal for attempt in attempts_of([tree])}


def peer_groups(trees: Sequence[Group]) -> list[list[Attempt]]:
    """The lists of attempts that are compared with each other: siblings, wherever there are any.

    A retry without siblings is compared with its task's other such retries of that turn. If there are none, it is
    compared with those of the batch that are as alone, since by itself its advantage would always be 0.
    """
    groups: list[list[Attempt]] = []
    by_task: dict[tuple[Group, int], list[Attempt]] = defaultdict(list)
    for group in groups_of(trees):
        trained = [attempt for attempt in group.attempts if attempt.objective == "grpo"]
        if group.parent and group.size == 1:
            by_task[group.root, group.turn] += trained
        else:
            groups.append(trained)
    by_turn: dict[int, list[Attempt]] = defaultdict(list)
    for (_, turn), retries in by_task.items():
        if len(retries) > 1:
            groups.append(retries)
        else:
            by_turn[turn] += retries
    return [*groups, *by_turn.values()]


def among_siblings(trees: Sequence[Group], comparison: Comparison) -> dict[Attempt, float]:
    """GRPO's advantages, for the attempts that TRL's loss is to train on."""
    return comparison.within(peer_groups(trees))


@dataclass(frozen=True)
class Method:
    """A method's parts, which by default are GRPO's. All ranks hold the same trees, so none needs a collective."""

    expander: Expander | None = None
    signal: Signal = verifier_reward
    selection: Selection = keep_all
    credit: Credit = own_signal
    advantages: Advantages = among_siblings
    objectives: Sequence[Objective] = field(default_factory=lambda: [PolicyLoss()])
    measures: Sequence[Measure] = ()
    diagnosis: Diagnosis | None = None
    trains: bool = True  # if not, as in a warm-up, the log shows the advantages and no attempt is trained on

    def assign(self, trees: Sequence[Group], comparison: Comparison) -> None:
        """Set the signal, objective, credit and advantage of every graded attempt."""
        for attempt, signal in self.signal(trees).items():
            attempt.signal = signal
        for tree in trees:
            if self.selection(tree) is not None:  # type: ignore[func-returns-value]
                raise TypeError("A selection returns nothing. To drop an attempt, set its objective to None.")
            for attempt, credit in self.credit(tree).items():
                attempt.credit = credit
        for attempt, advantage in self.advantages(trees, comparison).items():
            attempt.advantage = advantage
        for attempt in () if self.trains else attempts_of(trees):
            attempt.objective = None


@dataclass(frozen=True)
class Toolkit:
    """What a method's parts may use, for one batch.

    Attributes:
        prompts: Renders a context as the policy sees it, and fits text into one.
        ask_policy: The policy as a chat model, for an expander to await.
        seed: Differs from batch to batch, and is the same after a resume.
        record: Logs metrics.
        defer: Changes a part's own state once the optimizer has stepped, so that a broken step leaves nothing.
        timed: Counts the time of a block as "sampling", "grading" or "updating".
    """

    prompts: Prompts
    tokenizer: PreTrainedTokenizerBase
    ask_policy: AskPolicy
    ranks: Ranks
    state: TrainerState
    is_training: bool
    seed: str
    record: Callable[[Mapping[str, float]], None]
    defer: Callable[[Callable[[], None]], None]
    timed: Callable[[str], AbstractContextManager[None]]
    critics: list[Critic] = field(default_factory=list)

    def critic(self, source: FeedbackSource, max_failures: int) -> Critic:
        """A provider's critic for this batch. The trainer logs its metrics, and stops if it keeps failing."""
        self.critics.append(Critic(source, self.ask_policy, max_failures, self.ranks, self.state, self.timed))
        return self.critics[-1]


class Stateful(Protocol):
    """A part with something to remember across a resume."""

    def state_dict(self, checkpoint: Path) -> State:
        """The part's state, as JSON data. Tensors go in files of its own in `checkpoint`."""

    def load_state_dict(self, state: State, checkpoint: Path) -> None: ...
