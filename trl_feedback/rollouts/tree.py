"""Attempts, the groups they are sampled in, and the tree of groups that one task grows in one step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Ids: TypeAlias = NDArray[np.int32]
Floats: TypeAlias = NDArray[np.float32]
Text: TypeAlias = str | list[dict[str, Any]]  # plain text, or chat messages
Task: TypeAlias = dict[str, Any]  # one row of a dataset


@dataclass(slots=True)
class Sample:
    """What the generator produced. `ids` are trained on verbatim; `completion` is only for graders and people."""

    ids: Ids
    completion: Text
    truncated: bool = False
    logprobs: Floats | None = None  # the generator's own, for vLLM's importance correction
    support: tuple[Ids, Ids] | None = None  # tokens that top-k and top-p left at each position: (all ids, counts)
    written: Ids | None = None  # 0 for tokens that came from a tool or an environment, which are not trained on
    unfinished: str = ""  # its reasoning, if it never came to an answer; `completion` is then empty

    @property
    def transcript(self) -> str:
        """For people."""
        return f"<think>{self.unfinished}" if self.unfinished else as_text(self.completion)

    def is_masked(self, mask_truncated: bool) -> bool:
        """Whether none of it reaches the loss."""
        return not len(self.ids) or (mask_truncated and self.truncated)


@dataclass(slots=True)
class Grade:
    """What the reward functions said. `None` from the verifier means unscorable."""

    rewards: tuple[float | None, ...]
    solved: bool = False
    feedback: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # columns that reward functions gave to `log_extra`
    verifier: int = 0  # its place in `rewards`

    @property
    def reward(self) -> float | None:
        return self.rewards[self.verifier]


@dataclass(eq=False, slots=True)
class Attempt:
    """One sampled completion, with what the method made of it."""

    group: "Group" = field(repr=False)
    sample: Sample
    grade: Grade
    retry: "Group | None" = field(default=None, repr=False)  # the group sampled from this attempt's feedback
    credit: float | None = None
    advantage: float = 0.0
    objective: str | None = "grpo"  # None when pruned or dropped
    rival: "Attempt | None" = field(default=None, repr=False)  # the attempt that a pair loss prefers this one to
    scores: dict[str, Floats] = field(default_factory=dict)  # old and reference log-probabilities, by TRL's keys

    @property
    def reward(self) -> float | None:
        return self.grade.reward

    @property
    def failed(self) -> bool:
        """An unscorable attempt is neither solved nor failed."""
        return self.reward is not None and not self.grade.solved

    @property
    def children(self) -> "list[Attempt]":
        return self.retry.attempts if self.retry else []

    @property
    def text(self) -> str:
        return as_text(self.sample.completion)

    def lineage(self) -> "list[Attempt]":
        """The chain of attempts from the first turn to this one."""
        parent = self.group.parent
        return [*parent.lineage(), self] if parent else [self]


@dataclass(eq=False, slots=True)
class Group:
    """The attempts sampled from one context."""

    task: Task = field(repr=False)
    prompt: Text
    prompt_ids: Ids
    parent: Attempt | None = field(default=None, repr=False)
    attempts: list[Attempt] = field(default_factory=list)
    prefill: str = ""  # the start of the reply, if that is given; `prompt_ids` includes it

    @property
    def turn(self) -> int:
        return self.parent.group.turn + 1 if self.parent else 1

    def walk(self) -> "Iterator[Group]":
        """This group and all that descend from it, parents first. A first-turn group thus stands for its tree."""
        yield self
        for attempt in self.attempts:
            if attempt.retry:
                yield from attempt.retry.walk()


def verifier_first(values: Sequence[T], verifier: int) -> list[T]:
    """One value for each reward function, in the order that the maths takes them."""
    return [values[verifier], *values[:verifier], *values[verifier + 1 :]]


def groups_of(trees: Iterable[Group]) -> list[Group]:
    return [group for tree in trees for group in tree.walk()]


def attempts_of(trees: Iterable[Group]) -> list[Attempt]:
    return [attempt for group in groups_of(trees) for attempt in group.attempts]


def as_text(completion: Text) -> str:
    """The text of a plain completion, or of a chat completion's last reply."""
    if isinstance(completion, str):
        return completion
    replies = [message for message in completion if message.get("role", "assistant") == "assistant"]
    content = (replies[-1].get("content") if replies else None) or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def question_of(prompt: Text) -> str:
    """The text of a prompt, without its system message."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(str(message["content"]) for message in prompt if message["role"] != "system")


def check_task(task: Task, reward_funcs: Iterable[Any]) -> None:
    """Check a task's prompt, and let each reward function that has a `check_task` method look at the rest."""
    prompt = task["prompt"]
    is_chat = isinstance(prompt, list) and all(isinstance(message, dict) and "role" in message for message in prompt)
    if not prompt or not (isinstance(prompt, str) or is_chat):
        raise ValueError(f"'prompt' must be non-empty text or a list of chat messages, but got {prompt!r:.200}.")
    for function in reward_funcs:
        if hasattr(function, "check_task"):
            function.check_task(task)
