"""Scoring with a reward model, in training and for calibration."""

from collections.abc import Callable, Sequence

import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from trl.data_utils import apply_chat_template

from ..records import Options
from ..rollouts.tree import Text
from ..sharding.weights import unsharded


@torch.no_grad()
def model_scores(
    model: nn.Module,
    tokenizer: PreTrainedTokenizerBase,
    pairs: Sequence[tuple[Text, Text]],
    template_options: Options,
    device: torch.device,
    batch_size: int = 8,
) -> list[float]:
    """The model's score of each prompt with its completion, on the text that `GRPOTrainer` would give it."""
    texts, scores = [], []
    for prompt, completion in pairs:
        if isinstance(prompt, str):
            texts.append(f"{prompt}{completion}")
        else:
            chat = {"messages": [*prompt, *completion]}
            texts.append(apply_chat_template(chat, tokenizer, **template_options)["text"])
    for start in range(0, len(texts), batch_size):
        batch = texts[start : start + batch_size]
        inputs = tokenizer(
            text=batch, return_tensors="pt", padding=True, padding_side="right", add_special_tokens=False
        )
        scores += model(**inputs.to(device)).logits[:, 0].tolist()
    return scores


def _load(name: str) -> PreTrainedModel:
    with unsharded():
        model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=1)
    return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def as_function(source: str | PreTrainedModel) -> Callable[..., list[float]]:
    """A reward model as a reward function, for use outside a trainer."""
    model = _load(source) if isinstance(source, str) else source
    tokenizer = AutoTokenizer.from_pretrained(model.config.name_or_path)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id

    def reward(prompts: Sequence[Text], completions: Sequence[Text], **columns: object) -> list[float]:
        return model_scores(model.eval(), tokenizer, list(zip(prompts, completions, strict=True)), {}, model.device)

    return reward
