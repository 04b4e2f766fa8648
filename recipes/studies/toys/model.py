"""A language model that trains in seconds: its tokenizer, its supervised warm start, and sampling from it."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedModel,
    PreTrainedTokenizerFast,
    get_linear_schedule_with_warmup,
)


def make_tokenizer(pieces: Iterable[str]) -> PreTrainedTokenizerFast:
    """Each piece is one token, so that a whole phrase of a program or of feedback costs no more than a digit."""
    names = list(dict.fromkeys(["<pad>", "<end>", "<other>", *pieces]))
    inner = Tokenizer(models.WordLevel({name: index for index, name in enumerate(names)}, "<other>"))
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.Split(Regex(pattern), "isolated"), decoders.Fuse()
    special = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<other>"}
    return PreTrainedTokenizerFast(tokenizer_object=inner, padding_side="left", **special)


def warm_start(
    tokenizer: PreTrainedTokenizerFast, example: Callable[[float], tuple[str, str]], steps: int, seed: int
) -> PreTrainedModel:
    """A new two-layer Llama, trained on the replies of `example(share of the steps done)`."""
    torch.manual_seed(seed)
    sizes: dict[str, Any] = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    tokens: dict[str, Any] = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **tokens, max_position_embeddings=256, initializer_range=0.06))
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3, betas=(0.9, 0.98), fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, 20, steps)
    for step in range(steps):
        contexts, replies = (
            tokenizer(list(part))["input_ids"] for part in zip(*(example(step / steps) for _ in range(32)), strict=True)
        )
        rows = [(context, [*reply, 1]) for context, reply in zip(contexts, replies, strict=True)]
        width = max(len(context) + len(reply) for context, reply in rows)
        ids = torch.tensor([(context + reply + [0] * width)[:width] for context, reply in rows])
        labels = torch.tensor([([-100] * len(context) + reply + [-100] * width)[:width] for context, reply in rows])
        model(ids, labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model


def sample(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, contexts: Sequence[str], max_tokens: int
) -> list[str]:
    """One reply to each context, at temperature 1."""
    inputs = tokenizer(list(contexts), padding=True, return_tensors="pt")
    ids = model.eval().generate(**inputs, do_sample=True, top_k=0, max_new_tokens=max_tokens, use_cache=True)
    return list(tokenizer.batch_decode(ids[:, inputs["input_ids"].size(1) :], skip_special_tokens=True))
