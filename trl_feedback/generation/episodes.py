"""The sampler whose attempts are episodes: replies that call tools, and the results, until a reply calls none.

It wraps any other sampler, so an episode is the same in training, evaluation and `Solver`, on every backend.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..records import Record
from ..rollouts.batching import Batcher
from ..rollouts.loop import ContextTooLong, Grader, Sampler
from ..rollouts.ranks import ALONE, Ranks
from ..rollouts.scheduling import gather, in_lockstep, run
from ..rollouts.tree import NO_IDS, Episode, Grade, Group, Ids, Row, Sample, Task, Text
from ..text.prompts import Prompts, extended
from ..text.replies import ReplyReader, Tool
from .tools import Result, Session, Toolbox

NO_PROMPT: Text = [{"role": "user", "content": ""}]  # of a task whose environment gives all of it


class ToolFormat(NamedTuple):
    """How a model's chat template writes tools and their results, and how its calls are read."""

    render: Callable[[Text, Sequence[Tool]], Ids]  # a prompt, with the tools on offer
    results: Callable[[list[Record]], list[int]]  # what follows a reply, up to the start of the next
    reader: ReplyReader


@dataclass(frozen=True)
class Rules:
    """What shapes an episode. An endpoint has no `format`, since it renders messages and reads calls itself."""

    toolbox: Toolbox
    format: ToolFormat | None
    prompts: Prompts
    max_tokens: int  # of all replies and results together
    max_iterations: int | None


class EpisodeSampler:
    """Plays an episode for each attempt, in an environment of its own that lasts until the attempt is graded.

    Args:
        replies: Samples one reply. In lockstep it gets the requests of this rank's episodes alone.
        in_step: Is given the function that plays this rank's share of a turn, and calls it.
        is_strict: Whether a first context that is too long is an error, and not only left out.
    """

    def __init__(
        self,
        replies: Sampler,
        rules: Rules,
        ranks: Ranks = ALONE,
        in_step: Callable[[Callable[[], None]], None] = lambda play: play(),
        is_strict: bool = False,
    ) -> None:
        self._replies, self._rules, self._ranks = replies, rules, ranks
        self._in_step, self._is_strict = in_step, is_strict
        self._turns: Batcher[tuple[Group, int], Sample | None] = Batcher(self._play_turn)
        self._open: dict[tuple[Group, int], _Play] = {}

    @contextmanager
    def playing(self) -> Iterator[None]:
        """The block around a batch. Environments that an error has left open are closed at its end."""
        try:
            yield
        finally:
            plays, self._open = self._open.values(), {}
            run(gather(play.session.close() for play in plays))

    async def sample(self, group: Group, index: int) -> Sample:
        if in_lockstep():
            sample = await self._turns.one((group, index))
        else:
            (sample,) = await self._play([(group, index)])
        if sample is None:
            raise ContextTooLong
        assert sample.episode
        if group.parent and sample.episode.task["prompt"] != group.parent.task["prompt"]:
            raise ValueError(
                "The environment's reset() gave a retry another observation than the attempt that it retries, so "
                "the feedback would be about another task. Make reset() depend only on the dataset's row, with a "
                "column for its seed, or set max_turns=1."
            )
        if index == 0 or not len(group.prompt_ids):  # a group stands for the context of its first attempt
            group.prompt_ids = sample.episode.prompt_ids
            group.prompt = group.prompt if group.parent else _opening(sample.episode.task)
        return sample

    def grading(self, grader: Grader) -> Grader:
        """A grader that shows `grader` each attempt's environment, and then ends its episode."""
        return _Closing(grader, self._open)

    def _play_turn(self, places: Sequence[tuple[Group, int]]) -> list[Sample | None]:
        """Each rank plays its own share of a turn, and all get every episode. A collective."""
        samples: list[Sample | None] = []
        self._in_step(lambda: samples.extend(run(self._play(self._ranks.share(places)), lockstep=True)))
        return self._ranks.concatenate(samples)

    async def _play(self, places: Sequence[tuple[Group, int]]) -> list[Sample | None]:
        """Play these episodes in step, so that a sampler that decodes in batches always gets the same ones."""
        plays = [_Play(group, index, self._rules) for group, index in places]
        self._open.update(zip(places, plays, strict=True))
        await gather(play.open(self._is_strict) for play in plays)
        while going := [play for play in plays if play.goes_on]:
            await gather(play.reply(self._replies) for play in going)
            await gather(play.call_tools() for play in going)
        await gather(play.score() if play.parts else self._drop(play) for play in plays)
        return [play.sample() if play.parts else None for play in plays]

    async def _drop(self, play: "_Play") -> None:
        await self._open.pop((play.group, play.index)).session.close()


@dataclass(frozen=True)
class _Closing:
    grader: Grader
    open: "dict[tuple[Group, int], _Play]"

    async def grade(self, row: Row) -> Grade:
        group, sample = row
        play = self.open.get((group, sample.index))  # another rank may have played it, and then grades it too
        if play and sample.episode and play.session.environment is not None:
            columns = {"environments": play.session.environment, "environment_reward": play.reward}
            sample = replace(sample, episode=sample.episode._replace(task=sample.episode.task | columns))
        grade = await self.grader.grade(Row(group, sample))
        if play:
            del self.open[group, sample.index]
            await play.session.close()
        return grade


@dataclass
class _Play:
    """One episode as it grows. Its `parts` are replies and results in turn."""

    group: Group
    index: int
    rules: Rules
    parts: list[Sample] = field(default_factory=list)
    messages: list[Record] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    goes_on: bool = True
    reward: object = None

    def __post_init__(self) -> None:
        self.session: Session = self.rules.toolbox.lend(self.group.task)
        self._tools = self.rules.toolbox.offered[self.session.kind]

    async def open(self, is_strict: bool) -> None:
        """Reset the environment, and render the first context."""
        group, rules = self.group, self.rules
        observation = await self.session.reset(copy.deepcopy(group.task))
        prompt = group.task.get("prompt") or NO_PROMPT
        self._task = group.task | {"prompt": extended(prompt, rules.prompts.text.defuse(observation))}
        self._prompt = group.prompt if group.parent else _opening(self._task)
        self._ids = group.prompt_ids
        if rules.format and not group.prefill:
            self._ids = rules.format.render(self._prompt, self._tools)
        self.goes_on = bool(group.parent) or len(self._ids) <= rules.prompts.limit
        if is_strict and not self.goes_on:
            raise ValueError(
                f"A task's prompt has {len(self._ids)} tokens with its tools, but a context may have "
                f"{rules.prompts.limit}. Shorten it, or see max_context_length and max_completion_length."
            )

    @property
    def _room(self) -> int:
        return self.rules.max_tokens - sum(len(part.ids) or part.reported_tokens for part in self.parts)

    async def reply(self, sampler: Sampler) -> None:
        group, is_first = self.group, not self.parts
        ids = np.concatenate([self._ids, *(part.ids for part in self.parts)])
        context = replace(group, prompt=[*self._prompt, *self.messages], prompt_ids=ids, size=1, tools=self._tools)
        if not is_first:
            context = replace(context, name=f"{group.name} {len(self.parts)}", prefill="", max_tokens=self._room)
        try:
            reply = await sampler.sample(context, self.index)
        except ContextTooLong:
            self._end(truncated=True)
            return
        if not is_first:
            reply = _cut(reply, self._room)
        if self.rules.format:
            read = self.rules.format.reader.offering(self._tools).read
            reply.completion, reply.unfinished = read(ids, reply.ids.tolist(), True, reply.truncated, context.prefill)
        assert isinstance(reply.completion, list)
        self.parts.append(reply)
        self.messages += reply.completion

    async def call_tools(self) -> None:
        """Answer the last reply's calls, or end the episode."""
        rules = self.rules
        calls = self.messages[-1].get("tool_calls") if self.goes_on and self._tools else None
        if not calls or len(self.parts) // 2 >= (math.inf if rules.max_iterations is None else rules.max_iterations):
            self._end()
            return
        results, text = await self.session.answer(calls), rules.prompts.text
        self.results += results
        messages = []
        for call, (content, _) in zip(calls, results, strict=True):
            if text.shorten(content, rules.max_tokens) != content:  # it could never fit, and the episode is to go on
                content = text.shorten(content, rules.max_tokens // (2 * len(calls)))
            name = (call.get("function") or {}).get("name", "unknown")
            messages.append({"role": "tool", "name": name, "content": text.defuse(content)})
        part = self._as_part(messages)
        if (len(part.ids) or part.reported_tokens) > self._room:
            self._end(truncated=True)
            return
        self.parts.append(part)
        self.messages += messages
        if self._room == 0:
            self._end(truncated=True)

    def _as_part(self, messages: list[Record]) -> Sample:
        """Results as a part of the episode: tokens that were certain, and that are not trained on."""
        if not self.rules.format:
            length = sum(self.rules.prompts.text.length(message["content"]) for message in messages)
            return Sample(NO_IDS, messages, reported_tokens=length)
        ids = np.asarray(self.rules.format.results(messages), np.int32)
        return Sample(ids, messages, logprobs=np.zeros(len(ids), np.float32), support=(ids, np.ones_like(ids)))

    def _end(self, truncated: bool = False) -> None:
        self.goes_on = False
        if truncated and self.parts:
            self.parts[-1].truncated = True

    async def score(self) -> None:
        self.reward = await self.session.reward()

    def sample(self) -> Sample:
        parts, first, last = self.parts, self.parts[0], self.parts[-1]
        sample = Sample(np.concatenate([part.ids for part in parts]), self.messages, last.truncated)
        sample.unfinished, sample.reported_tokens = last.unfinished, sum(part.reported_tokens for part in parts[::2])
        if self._tools:
            is_reply = np.arange(len(parts), dtype=np.int32) % 2 ^ 1
            sample.written = np.repeat(is_reply, [len(part.ids) for part in parts])
        if first.logprobs is not None:
            sample.logprobs = np.concatenate([part.logprobs for part in parts if part.logprobs is not None])
        if first.support is not None:
            ids, counts = zip(*(part.support for part in parts if part.support is not None), strict=True)
            sample.support = np.concatenate(ids), np.concatenate(counts)
        sample.episode = Episode(self._task, self._ids, len(self.results), sum(failed for _, failed in self.results))
        return sample


def _opening(task: Task) -> list[Record]:
    """A task's prompt as a chat, since only a chat template can offer tools."""
    prompt = task["prompt"]
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def _cut(reply: Sample, room: int) -> Sample:
    """A reply within the room that its episode has left. A batch has one limit for all its rows."""
    if len(reply.ids) <= room:
        return reply
    cut = Sample(reply.ids[:room], reply.completion, truncated=True)
    cut.logprobs = None if reply.logprobs is None else reply.logprobs[:room]
    if reply.support is not None:
        ids, counts = reply.support
        cut.support = ids[: counts[:room].sum()], counts[:room]
    return cut


class EnvironmentReward:
    """The reward function that gives what each episode's environment has said. For other classes it gives `None`."""

    _concurrency = 1  # an episode need not wait for its group

    def __init__(self, classes: Sequence[type]) -> None:
        self._classes = classes
        self.__name__ = classes[0].__name__ if len(classes) == 1 else "environment"

    def __call__(self, environments: list[object], environment_reward: list[float], **_: object) -> list[float | None]:
        pairs = zip(environments, environment_reward, strict=True)
        return [reward if type(environment) in self._classes else None for environment, reward in pairs]


def environment_rewards(toolbox: Toolbox, is_joined: bool) -> list[EnvironmentReward]:
    """A reward for each class of environment that has `get_reward`, or one for all of them."""
    classes = [kind for kind in toolbox.classes if hasattr(kind, "get_reward")]
    if is_joined and classes:
        return [EnvironmentReward(classes)]
    return [EnvironmentReward([kind]) for kind in classes]
