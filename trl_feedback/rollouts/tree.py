"""Attempts, the groups they are sampled in, and the tree of groups that one task grows in one step."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..records import Record

T = TypeVar("T")
Ids: TypeAlias = NDArray[np.int32]
Floats: TypeAlias = NDArray[np.float32]
Text: TypeAlias = str | list[Record]  # plain text, or chat messages
Task: TypeAlias = Record  # one row of a dataset
NO_IDS: Ids = np.zeros(0, np.int32)


class Episode(NamedTuple):
    """An attempt's own context, where an environment or a `rollout_func` gives each one of a group its own."""

    task: Task  # as reward functions get it, with what the environment added to its prompt
    prompt_ids: Ids
    calls: int = 0
    failed_calls: int = 0


@dataclass(slots=True)
class Sample:
    """What a sampler produced. `ids` are trained on verbatim; `completion` is only for graders and people."""

    ids: Ids
    completion: Text
    truncated: bool = False
    logprobs: Floats | None = None  # the sampler's own, for vLLM's importance correction
    support: tuple[Ids, Ids] | None = None  # tokens that top-k and top-p left at each position: (all ids, counts)
    written: Ids | None = None  # 0 for tokens that came from a tool or an environment, which are not trained on
    unfinished: str = ""  # its reasoning, if it never came to an answer; `completion` is then empty
    episode: Episode | None = None
    index: int = 0  # in its group
    reported_tokens: int = 0  # its length by an endpoint's count, since that gives no ids
    policy_version: int = 0  # in training, the optimizer steps behind the weights that sampled it

    @property
    def transcript(self) -> str:
        """The reply as people read it, or its reasoning if it came to no answer."""
        return f"<think>{self.unfinished}" if self.unfinished else as_text(self.completion)

    @property
    def sampled_tokens(self) -> int:
        """How many tokens the model wrote."""
        return (len(self.ids) if self.written is None else int(self.written.sum())) or self.reported_tokens

    def trained_tokens(self, mask_truncated: bool) -> int:
        return 0 if self.is_masked(mask_truncated) else self.sampled_tokens

    def is_masked(self, mask_truncated: bool) -> bool:
        """Whether none of it reaches the loss."""
        return not len(self.ids) or (mask_truncated and self.truncated)


@dataclass(slots=True)
class Grade:
    """What the reward functions said. `None` from the verifier means unscorable."""

    rewards: tuple[float | None, ...]
    solved: bool = False
    feedback: str = ""
    extra: Record = field(default_factory=dict)  # columns that reward functions gave to `log_extra`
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
    leaked: bool = False  # whether feedback on it gave the gold answer away, and was withheld
    not_retried: str = ""  # why a failure that was due a retry got none
    critique: str = ""  # what a critic added to its feedback
    no_critique: str = ""  # why a critic that was asked added nothing
    signal: float | None = field(init=False)  # what the method makes of its reward; at first, the reward
    credit: float | None = None  # that, with what its retries pass back
    advantage: float = 0.0
    objective: str | None = "grpo"  # None when pruned or dropped
    rival: "Attempt | None" = field(default=None, repr=False)  # the attempt that a pair loss prefers this one to
    scores: dict[str, Floats] = field(default_factory=dict)  # old and reference log-probabilities, by TRL's keys

    def __post_init__(self) -> None:
        self.signal = self.reward

    @property
    def reward(self) -> float | None:
        return self.grade.reward

    @property
    def task(self) -> Task:
        return self.sample.episode.task if self.sample.episode else self.group.task

    @property
    def prompt(self) -> Text:
        return self.task["prompt"] if self.sample.episode else self.group.prompt

    @property
    def prompt_ids(self) -> Ids:
        return self.sample.episode.prompt_ids if self.sample.episode else self.group.prompt_ids

    @property
    def failed(self) -> bool:
        """Whether it was scored and is not solved. An unscorable attempt is neither solved nor failed."""
        return self.reward is not None and not self.grade.solved

    @property
    def feedback(self) -> str:
        """All that its retries are told."""
        return "\n\n".join(dict.fromkeys(filter(None, [self.grade.feedback, self.critique])))

    @property
    def children(self) -> "list[Attempt]":
        return self.retry.attempts if self.retry else []

    @property
    def completion(self) -> Text:
        """The completion as reward functions get it."""
        return Row(self.group, self.sample).completion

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
    size: int = 1  # how many attempts it is to have
    shortened: bool = False  # whether its context lost anything to the token limit
    name: str = ""  # of its tree, where samples are seeded one by one
    max_tokens: int | None = None  # of a reply, if that is not the sampler's usual limit
    tools: Sequence[Callable[..., object]] = ()  # on offer, for a sampler that is sent messages and not `prompt_ids`

    @classmethod
    def retrying(cls, parent: Attempt, prompt: Text, prompt_ids: Ids, size: int) -> "Group":
        """A group of `size` retries of `parent`, to be sampled from this context."""
        return cls(parent.group.task, prompt, prompt_ids, parent, size=size, name=parent.group.name)

    @property
    def root(self) -> "Group":
        return self.parent.group.root if self.parent else self

    @property
    def turn(self) -> int:
        return self.parent.group.turn + 1 if self.parent else 1

    def place(self, index: int) -> str:
        """Names one of its attempts by tree and ancestry, whatever the order in which attempts end."""
        return f"{self.parent.group.place(self.parent.sample.index) if self.parent else self.name}/{index}"

    def walk(self) -> "Iterator[Group]":
        """This group and all that descend from it, parents first. A first-turn group thus stands for its tree."""
        yield self
        for attempt in self.attempts:
            if attempt.retry:
                yield from attempt.retry.walk()


class Row(NamedTuple):
    """A sample that is yet to be graded."""

    group: Group
    sample: Sample

    @property
    def completion(self) -> Text:
        """The completion as reward functions get it: plain text for a plain prompt, even one put as a chat."""
        return (
            as_text(self.sample.completion) if isinstance(self.columns.get("prompt"), str) else self.sample.completion
        )

    @property
    def columns(self) -> Task:
        """What reward functions are told about it."""
        task = self.sample.episode.task if self.sample.episode else self.group.task
        if not self.group.prefill:
            return task
        return task | {"prefill": self.group.prefill, "truncated": self.sample.truncated}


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
    return content_text(replies[-1].get("content")) if replies else ""


def content_text(content: object) -> str:
    """A message's content as text: a string, a list of parts, or whatever a tool returned."""
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        return "".join(part.get("text") or "" for part in content)
    return "" if content is None else str(content)


def steps_of(completion: Text) -> list[str]:
    """Each tool call and each result in a completion, in order."""
    steps = []
    for message in [] if isinstance(completion, str) else completion:
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            arguments = json.dumps(function.get("arguments"), ensure_ascii=False, default=str)
            steps.append(f"Call: {function.get('name')}({arguments})")
        if message.get("role") == "tool":
            steps.append(f"Result: {content_text(message.get('content'))}")
    return steps


def with_steps(completion: Text, reply: str) -> str:
    """A whole episode: its calls and results, and then its reply."""
    return "\n".join([*steps_of(completion), reply])


def question_of(prompt: Text) -> str:
    """The text of a prompt, without its system message."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(content_text(message.get("content")) for message in prompt if message["role"] != "system")


def check_task(task: Task, reward_funcs: Iterable[object]) -> None:
    """Check a task's prompt, and let each reward function that has a `check_task` method look at the rest."""
    prompt = task["prompt"]
    is_chat = isinstance(prompt, list) and all(isinstance(message, dict) and "role" in message for message in prompt)
    if not prompt or not (isinstance(prompt, str) or is_chat):
        raise ValueError(f"'prompt' must be non-empty text or a list of chat messages, but got {prompt!r:.200}.")
    for function in reward_funcs:
        if hasattr(function, "check_task"):
            function.check_task(task)
