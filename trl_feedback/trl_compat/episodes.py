"""What episodes take from TRL: how results are written, a rank's own replies, and the calling of a `rollout_func`."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import NoReturn, cast

import numpy as np
from transformers import PreTrainedTokenizerBase
from trl import GRPOTrainer
from trl.chat_template_utils import (
    add_response_schema,
    get_training_chat_template,
    is_chat_template_prefix_preserving,
    supports_tool_calling,
)

from ..generation.episodes import ToolFormat
from ..generation.tools import Factories, Toolbox
from ..records import Options
from ..rollouts.batching import Batcher
from ..rollouts.tree import Episode, Group, Sample
from ..text.replies import ReplyReader, Tool, stop_tokens
from .rendering import render_with
from .sampler import TrlSampler, as_generated
from .trainer import TrlTrainer

_ROLLOUT_KEYS = ("prompt_ids", "completion_ids", "logprobs")


def toolbox_of(trainer: TrlTrainer, tools: Sequence[Tool] | None, factory: Factories | None) -> Toolbox:
    """The trainer's tools. TRL has built one instance of each environment, which shows its methods."""
    probes = {name: pool.pop() for name, pool in trainer._environment_pool.items()} if factory else None
    return Toolbox(tools, factory, trainer.args.tool_timeout, probes)


def format_of_trainer(trainer: TrlTrainer, reader: ReplyReader) -> ToolFormat:
    return ToolFormat(partial(render_with, trainer), trainer._get_tool_suffix_ids, reader)


def format_of_tokenizer(tokenizer: PreTrainedTokenizerBase, template_options: Options, has_tools: bool) -> ToolFormat:
    """The format that a trainer with this tokenizer would have."""
    if not supports_tool_calling(tokenizer):
        raise ValueError("The model's chat template cannot write tool calls and their results. Use another model.")
    tokenizer, template = copy.copy(tokenizer), None
    if has_tools and not (getattr(tokenizer, "response_template", None) or getattr(tokenizer, "response_schema", None)):
        tokenizer = add_response_schema(tokenizer)
    if has_tools and not is_chat_template_prefix_preserving(tokenizer):
        template = get_training_chat_template(tokenizer)

    stand_in = SimpleNamespace(processing_class=tokenizer, _tokenizer=tokenizer, _is_vlm=False, chat_template=template)
    stand_in.chat_template_kwargs, stand_in.eos_token_ids = template_options, stop_tokens(tokenizer, None)
    stand_in._get_tool_suffix_ids = partial(GRPOTrainer._get_tool_suffix_ids, cast(GRPOTrainer, stand_in))
    return format_of_trainer(cast(TrlTrainer, stand_in), ReplyReader(tokenizer))


class OwnReplies:
    """A `Sampler` for the episodes that this rank alone plays in lockstep.

    Sampling is a collective, and episodes differ in length. So before each batch the ranks say whether they have work,
    and one that has none joins in idly.
    """

    def __init__(self, trainer: TrlTrainer, sampler: TrlSampler) -> None:
        self._ranks, self._sampler, self._batcher = trainer.ranks, sampler, Batcher(self._sample_batch)
        self._is_sampling = False

    async def sample(self, group: Group, index: int) -> Sample:
        return await self._batcher.one(group)

    def in_step(self, play: Callable[[], None]) -> None:
        """Play this rank's episodes, and then help until every rank has played its own. A collective."""
        self._is_sampling = False
        try:
            play()
        except Exception as error:
            if not self._is_sampling:  # the other ranks wait for word from this one
                self._ranks.gather(partial(_raise, error))
            raise
        while any(self._ranks.concatenate([False])):
            self._sampler.generate([], 1)

    def _sample_batch(self, groups: Sequence[Group]) -> list[Sample]:
        self._is_sampling = True
        self._ranks.concatenate([True])
        generated = self._sampler.generate(groups, 1)
        self._is_sampling = False
        return [one.as_sample(group, self._sampler.reader) for group, one in zip(groups, generated, strict=True)]


def _raise(error: Exception) -> NoReturn:
    raise error


class RolloutFuncSampler:
    """A `Sampler` that leaves a whole batch to the user's `rollout_func`."""

    def __init__(self, trainer: TrlTrainer, sampler: TrlSampler) -> None:
        self._trainer, self._sampler, self._batcher = trainer, sampler, Batcher(self._sample_batch)

    async def sample(self, group: Group, index: int) -> Sample:
        sample = await self._batcher.one(group)
        if sample.episode and index == 0:
            group.prompt_ids = sample.episode.prompt_ids
        return sample

    def _sample_batch(self, all_groups: Sequence[Group]) -> list[Sample]:
        trainer, groups = self._trainer, self._trainer.ranks.share(all_groups)
        assert trainer.rollout_func
        if trainer.use_vllm:
            self._sampler.generate([], 1)  # an empty batch pushes the weights
        prompts = [copy.deepcopy(group.prompt) for group in groups]
        fields = dict(trainer.rollout_func(cast(list[str], prompts), trainer))  # TRL passes chats too
        if missing := [key for key in _ROLLOUT_KEYS if key not in fields]:
            raise ValueError(f"rollout_func must return keys {missing} in its output dict.")
        (prompt_ids, ids, logprobs), masks = map(fields.pop, _ROLLOUT_KEYS), fields.pop("env_mask", None)
        samples = []
        for row, (group, generated) in enumerate(zip(groups, as_generated(trainer, ids, logprobs, None), strict=True)):
            columns = {name: values[row] if isinstance(values, list) else values for name, values in fields.items()}
            context = Group(group.task | columns, group.prompt, np.asarray(prompt_ids[row], np.int32))
            samples.append(generated.as_sample(context, self._sampler.reader))
            samples[-1].episode = Episode(context.task, context.prompt_ids)
            samples[-1].written = np.asarray(masks[row], np.int32) if masks else None
        return trainer.ranks.concatenate(samples)
