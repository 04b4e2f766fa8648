"""The trainer's prompts, and the tokens at which its replies end."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from transformers import ProcessorMixin
from trl.data_utils import prepare_multimodal_messages

from ..options import refuse
from ..rollouts.tree import Ids, Text
from ..text.prompts import Prompts, token_ids
from ..text.replies import Tool, end_of_turn
from .trainer import TrlTrainer


def stop_at_end_of_turn(trainer: TrlTrainer) -> None:
    """Make replies end with the chat's turn, which TRL does only where the dataset's own prompts are chats.

    TRL's samplers all hold the one list that is changed here.
    """
    token = end_of_turn(trainer.text_tokenizer)
    if token is not None and token not in trainer.eos_token_ids:
        trainer.eos_token_ids.append(token)
        trainer.model.generation_config.eos_token_id = trainer.eos_token_ids


def render_with(trainer: TrlTrainer, prompt: Text, tools: Sequence[Tool], **template_options: object) -> Ids:
    """A prompt under the trainer's chat template, which is how the model will see it in deployment."""
    if not isinstance(prompt, str):
        parts = (part for message in prompt if isinstance(message.get("content"), list) for part in message["content"])
        if any(part["type"] == "image" for part in parts):
            raise refuse("images in prompts", "attempts are stored and trained as text only", "Remove them")
        if isinstance(trainer.processing_class, ProcessorMixin):
            prompt = prepare_multimodal_messages(prompt)
    options = {"tools": list(tools) or None, "chat_template": trainer.chat_template, **trainer.chat_template_kwargs}
    return token_ids(trainer.processing_class, options | template_options, prompt)


def prompts_for(trainer: TrlTrainer, limit: int, offered: Collection[Sequence[Tool]]) -> Prompts:
    return Prompts.of(trainer.text_tokenizer, limit).offering(partial(render_with, trainer), offered)


def critic_prompts_for(trainer: TrlTrainer, usual: Prompts, offered: Collection[Sequence[Tool]]) -> Prompts:
    """The prompts of the policy as its own critic: without thinking, and in a form at whose end it stops."""
    # A base model that trains on plain text does not stop at the end of its chat template's turn.
    stops = end_of_turn(trainer.text_tokenizer) in (None, *trainer.eos_token_ids)
    prompts = replace(usual, is_chat=usual.is_chat and stops)
    return prompts.offering(partial(render_with, trainer, enable_thinking=False), offered)
