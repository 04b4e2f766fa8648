"""A reward model as a reward function, for calibration outside a trainer."""

import operator
from collections.abc import Callable, Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel

from ..rollouts.tree import Text
from ..sharding.weights import unsharded

_BATCH = 8


def _load(name: str) -> PreTrainedModel:
    with unsharded():
        model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=1)
    return model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def as_function(source: str | PreTrainedModel) -> Callable[..., list[float]]:
    """A reward function that scores the text that `GRPOTrainer` would give the model."""
    model = _load(source) if isinstance(source, str) else source
    tokenizer = AutoTokenizer.from_pretrained(model.config.name_or_path, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id

    @torch.no_grad()
    def reward(prompts: Sequence[Text], completions: Sequence[Text], **columns: object) -> list[float]:
        wholes = [operator.add(*pair) for pair in zip(prompts, completions, strict=True)]  # two strings, or two chats
        texts = [
            whole if isinstance(whole, str) else tokenizer.apply_chat_template(whole, tokenize=False)
            for whole in wholes
        ]
        scores = []
        for start in range(0, len(texts), _BATCH):
            inputs = tokenizer(
                texts[start : start + _BATCH], return_tensors="pt", padding=True, add_special_tokens=False
            )
            scores += model.eval()(**inputs.to(model.device)).logits[:, 0].tolist()
        return scores

    return reward
