"""The trainer's prompts, as TRL renders them, and the tokens at which its replies end."""

from collections.abc import Collection, Sequence

import numpy as np

from ..options import refuse
from ..records import Options
from ..rollouts.tree import Ids, Text
from ..text.prompts import Prompts
from ..text.replies import Tool, end_of_turn
from ..text.trimming import TextTools
from .patching import swapped
from .trainer import TrlTrainer


def stop_at_end_of_turn(trainer: TrlTrainer) -> None:
    """Make replies end with the chat's turn, which TRL does only where the dataset's own prompts are chats.

    TRL's samplers all hold the one list that is changed here.
    """
    token = end_of_turn(trainer.text_tokenizer)
    if token is not None and token not in trainer.eos_token_ids:
        trainer.eos_token_ids.append(token)
        trainer.model.generation_config.eos_token_id = trainer.eos_token_ids


def render_with(trainer: TrlTrainer, prompt: Text, tools: Sequence[Tool]) -> Ids:
    """A prompt as TRL renders it, which is how the model will see it in deployment."""
    with swapped(trainer, tools=list(tools), environment_factories=None):
        (ids,), images, _ = trainer._tokenize_prompts([prompt])
    if images:
        raise refuse("images in prompts", "attempts are stored and trained as text only", "Remove them")
    return np.asarray(ids, dtype=np.int32)


def prompts_for(trainer: TrlTrainer, limit: int, offered: Collection[Sequence[Tool]]) -> Prompts:
    """The policy's prompts. Of the `offered` lists of tools they have the longest, since that decides what fits."""

    def render(prompt: Text) -> Ids:
        return max((render_with(trainer, prompt, tools) for tools in offered), key=len)

    return Prompts(render, TextTools(trainer.text_tokenizer), limit, bool(trainer.text_tokenizer.chat_template))


def critic_prompts_for(trainer: TrlTrainer, prompts: Prompts) -> Prompts:
    """The prompts of the policy as its own critic: without thinking, and in a form at whose end it stops."""

    def render(prompt: Text) -> Ids:
        options: Options = {**trainer.chat_template_kwargs, "enable_thinking": False}
        with swapped(trainer, chat_template_kwargs=options):
            return prompts.render(prompt)

    # A base model that trains on plain text does not stop at the end of its chat template's turn.
    tokenizer = trainer.text_tokenizer
    is_chat = bool(tokenizer.chat_template) and end_of_turn(tokenizer) in (None, *trainer.eos_token_ids)
    return Prompts(render, prompts.text, prompts.limit, is_chat)
