"""The sampler whose attempts are whole episodes of TRL's own loops: tools, environments or a `rollout_func`."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from trl import GRPOTrainer

from ..generation.sampler import Generated
from ..options import refuse
from ..records import Record
from ..rollouts.batching import Batcher
from ..rollouts.metrics import Mean
from ..rollouts.tree import Episode, Group, Sample, Task, Text, content_text
from ..text.prompts import Prompts
from .patching import LocalAccelerator, swapped
from .sampler import LogMetrics, TrlSampler, as_generated
from .trainer import TrlTrainer

T = TypeVar("T")
# What `_generate_single_turn` returns: ids, log-probabilities, and the tokens that top-k and top-p left.
_Lists = tuple[list[list[int]], list[list[float]] | None, list[list[Sequence[int]]] | None]


class _Counts(NamedTuple):
    """The episodes, tool calls and failed calls of one rank in one turn."""

    episodes: int
    calls: float
    failures: float


class _Sampled(Exception):
    """Leaves TRL's method at the point where it would compute rewards."""


class EpisodeSampler:
    """Plays each turn's episodes in lockstep. Every attempt starts from a reset environment."""

    def __init__(self, trainer: TrlTrainer, replies: TrlSampler, prompts: Prompts, record: LogMetrics) -> None:
        self._trainer, self._replies, self._prompts, self._record = trainer, replies, prompts, record
        self._batcher = Batcher(self._sample_turn)
        self._counts: _Counts | None = None  # of this rank's latest episodes

    async def sample(self, group: Group, index: int) -> Sample:
        return await self._batcher.one(group)

    def _sample_turn(self, groups: Sequence[Group]) -> list[Sample]:
        """Play one episode for each group. A rank that is dealt none plays one that nobody reads."""
        ranks = self._trainer.ranks
        mine = ranks.share(groups)
        samples = ranks.concatenate(self._play(mine or groups[:1])[: len(mine)])
        for group, sample in reversed(list(zip(groups, samples, strict=True))):
            assert sample.episode
            group.prompt_ids = sample.episode.prompt_ids  # a group stands for the context of its first attempt
            if group.parent is None:
                group.task, group.prompt = sample.episode.task, sample.episode.task["prompt"]
            elif sample.episode.task["prompt"] != group.parent.task["prompt"]:
                raise ValueError(
                    "The environment's reset() gave a retry another observation than the attempt that it retries, so "
                    "the feedback would be about another task. Make reset() depend only on the dataset's row, with a "
                    "column for its seed, or set max_turns=1."
                )
        self._record(_tool_metrics(ranks.concatenate([self._counts] if mine and self._counts else [])))
        return samples

    def _play(self, groups: Sequence[Group]) -> list[Sample]:
        rows = [_row_of(group) for group in groups]
        tasks, trainer = copy.deepcopy([dict(row) for row in rows]), self._trainer
        loop = partial(self._run_trl, groups, tasks)
        outputs = loop() if trainer.rollout_func else _SharedTurns(trainer, self._replies, groups[0]).run(loop)
        prompt_ids, ids, masks, completions, logprobs, supports, _, images, _ = outputs
        if images and any(images):
            raise _refuse_images()
        samples = []
        for row, generated in enumerate(as_generated(trainer, ids, logprobs, supports)):
            task = tasks[row]
            context = Group(task, task["prompt"], np.asarray(prompt_ids[row], np.int32), prefill=groups[row].prefill)
            sample = generated.as_sample(context, self._replies.reader)
            sample.episode = Episode(task, context.prompt_ids, rows[row])
            if masks:
                sample.written = np.asarray(masks[row], np.int32)
                sample.truncated |= self._lost_a_result(completions[row])
                self._read_last_reply(sample, context, completions[row], masks[row])
            samples.append(sample)
        return samples

    def _lost_a_result(self, completion: Text) -> bool:
        """Whether TRL dropped a tool's result that did not fit, and ended the episode as if the model had."""
        replies = [] if isinstance(completion, str) else [one for one in completion if one["role"] == "assistant"]
        is_unanswered = bool(self._trainer.tools and replies and completion[-1] is replies[-1])
        may_go_on = len(replies) <= self._trainer.max_tool_calling_iterations
        return is_unanswered and bool(replies[-1].get("tool_calls")) and may_go_on

    def _tool_result_ids(self, render: Callable[[list[Record]], list[int]], messages: list[Record]) -> list[int]:
        """Render results as plain text. One that could never fit loses its middle, so that the episode goes on."""
        text, limit = self._prompts.text, self._trainer.max_completion_length or 0
        for message in messages:
            content = message["content"]
            if isinstance(content, list) and any(isinstance(part, dict) and "image" in part for part in content):
                raise _refuse_images()
            whole = content_text(content).encode(errors="replace").decode()
            is_too_long = limit and text.shorten(whole, limit) != whole
            message["content"] = text.shorten(whole, limit // (2 * len(messages))) if is_too_long else whole
        return render([message | {"content": text.defuse(message["content"])} for message in messages])

    def _as_text(self, group: Group, opening: Text) -> Text:
        """The opening, with no control token in what the environment added to it."""
        if isinstance(opening, str) or not isinstance(opening[-1]["content"], str):
            return opening
        given, content = _row_of(group).get("prompt") or [{}], opening[-1]["content"]
        own = given[-1].get("content") or ""
        start = len(own) if isinstance(own, str) and content.startswith(own) else 0
        observation = self._prompts.text.defuse(content[start:].encode(errors="replace").decode())
        return [*opening[:-1], opening[-1] | {"content": content[:start] + observation}]

    def _read_last_reply(self, sample: Sample, group: Group, completion: Text, written: Sequence[int]) -> None:
        """Set a sample's completion to TRL's, which holds the tools' results. Only its last reply can be unfinished."""
        start = max((index + 1 for index, flag in enumerate(written) if not flag), default=0)
        context = [*group.prompt_ids.tolist(), *sample.ids[:start].tolist()]
        last, reader = sample.ids[start:].tolist(), self._replies.reader
        sample.completion, sample.unfinished = completion, ""
        if last and reader.is_unfinished(context, last, sample.truncated):
            reply, sample.unfinished = reader.read(context, last, not isinstance(completion, str), sample.truncated)
            sample.completion = (
                reply if isinstance(reply, str) or isinstance(completion, str) else completion[:-1] + reply
            )

    def _run_trl(self, groups: Sequence[Group], tasks: list[Task]) -> list[Any]:
        """Run TRL's loop up to its rewards, and return what its `_generate` gave.

        The tasks get the prompts and columns that TRL would give to rewards.
        """
        trainer, generate, tokenize = self._trainer, self._trainer._generate, self._trainer._tokenize_prompts
        results: list[Any] = []
        logged: dict[str, list[float]] = defaultdict(list)

        def contexts(openings: list[Text]) -> tuple[list[list[int]], object, object]:
            ids, images, fields = tokenize(list(map(_retry_prompt, groups, map(self._as_text, groups, openings))))
            if (length := max(map(len, ids))) > self._prompts.limit and groups[0].parent is None:
                raise ValueError(
                    f"A task's prompt has {length} tokens with its tools, but a context may have "
                    f"{self._prompts.limit}. Shorten it, or see max_context_length and max_completion_length."
                )
            return [[*own, *_prefill_ids(group)] for own, group in zip(ids, groups, strict=True)], images, fields

        def keep(prompts: list[Text]) -> list[Any]:
            results.extend(generate(prompts))
            return results

        def stop(inputs: list[Task], prompts: list[Text], *_: object) -> NoReturn:
            for task, prompt in zip(inputs, prompts, strict=True):
                task["prompt"] = prompt
            raise _Sampled

        def skip_scoring(*_: object, **__: object) -> tuple[None, None, None]:
            """The trainer scores the old and reference policies, and logs lengths, itself."""
            return None, None, None

        hooks = {"_generate": keep, "_calculate_rewards": stop, "_get_per_token_logps_and_entropies": skip_scoring}
        with (
            swapped(trainer, **hooks, _tokenize_prompts=contexts),
            swapped(trainer, _get_tool_suffix_ids=partial(self._tool_result_ids, trainer._get_tool_suffix_ids)),
            swapped(trainer, beta=0.0, _metrics={"train": logged, "eval": logged}),
            swapped(trainer.state, num_input_tokens_seen=0),
            suppress(_Sampled),
        ):
            GRPOTrainer._generate_and_score_completions(trainer, tasks)
        if "tools/call_frequency" in logged:
            calls = logged["tools/call_frequency"][-1] * len(tasks)
            self._counts = _Counts(len(tasks), calls, logged["tools/failure_frequency"][-1] * calls)
        return results


def _row_of(group: Group) -> Task:
    """The dataset's row from which a group's environments are reset."""
    episode = group.parent.sample.episode if group.parent else None
    return episode.given if episode else group.task


def _retry_prompt(group: Group, opening: Text) -> Text:
    """A group's prompt, with a fresh `opening` in place of the first episode's, which the expander extended."""
    first, prompt = group.root.prompt, group.prompt
    if group.parent is None:
        return opening
    if isinstance(first, str) or isinstance(prompt, str) or isinstance(opening, str):
        return prompt
    last = len(first) - 1
    addition = prompt[last]["content"][len(first[last]["content"]) :]
    return [*opening[:-1], opening[-1] | {"content": opening[-1]["content"] + addition}, *prompt[last + 1 :]]


def _prefill_ids(group: Group) -> list[int]:
    return group.prompt_ids[len(group.root.prompt_ids) :].tolist() if group.prefill else []


def _tool_metrics(counts: Sequence[_Counts]) -> dict[str, float]:
    if not counts:
        return {}
    episodes, calls, failures = np.sum(counts, axis=0).tolist()
    return {
        "tools/call_frequency": Mean(calls / episodes, episodes),
        "tools/failure_frequency": failures / calls if calls else 0.0,
    }


def _refuse_images() -> ValueError:
    return refuse("images from tools or environments", "attempts are trained as text only", "Return text")


class _SharedTurns:
    """Keeps ranks in step through episodes of unequal length.

    Before each call of the sampler, the ranks say whether they have work. One that has none joins in idly.
    """

    def __init__(self, trainer: TrlTrainer, sampler: TrlSampler, group: Group) -> None:
        self._trainer, self._sampler, self._group = trainer, sampler, group
        self._usual = {"accelerator": trainer.accelerator, "_generate_single_turn": trainer._generate_single_turn}
        self._is_sampling = False

    def run(self, loop: Callable[[], T]) -> T:
        """Run one of TRL's loops to its end on every rank. A collective."""
        trainer, ranks = self._trainer, self._trainer.ranks
        try:
            with swapped(trainer, accelerator=LocalAccelerator(trainer.accelerator), _generate_single_turn=self._turn):
                result = loop()
        except Exception as error:
            if not self._is_sampling:  # the other ranks wait for word from this one
                ranks.gather(partial(_raise, error))
            raise
        while any(ranks.concatenate([False])):
            self._sampler.generate([], 1)
        return result

    def _turn(self, prompt_ids: Sequence[Sequence[int]], images: object, *_: object, **__: object) -> _Lists:
        if isinstance(images, list) and any(images):
            raise _refuse_images()
        groups = [replace(self._group, prompt_ids=np.asarray(ids, np.int32), size=1) for ids in prompt_ids]
        self._is_sampling = True
        self._trainer.ranks.concatenate([True])
        with swapped(self._trainer, **self._usual):
            generated = self._sampler.generate(groups, 1)
        self._is_sampling = False
        return _as_lists(generated)


def _raise(error: Exception) -> NoReturn:
    raise error


def _as_lists(generated: Sequence[Generated]) -> _Lists:
    logprobs = [list(one.logprobs) for one in generated if one.logprobs is not None]
    supports = [list(one.support) for one in generated if one.support is not None]
    return [list(one.ids) for one in generated], logprobs or None, supports or None
