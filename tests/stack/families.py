"""Tiny random stand-ins for the models that the paper-scale configs name, each saved under its own Hub id.

Each has its real architecture, chat template, control tokens and stop tokens, and is stored in bfloat16. OLMo-2 has its
real tokenizer. The others, which are gated or out of CI's reach, borrow the start of its vocabulary.
"""

import json
from pathlib import Path
from typing import NamedTuple

import torch
import trl
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerFast

from tests import kit
from trl_feedback.noise.examples import read_examples

OLMO = "allenai/OLMo-2-0425-1B-Instruct"
BORROWED_PIECES = 8000
CHATML = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
LLAMA = ("<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eom_id|>", "<|eot_id|>")


class Family(NamedTuple):
    architecture: str
    template: str | None  # among TRL's copies
    stops: tuple[str, ...]  # the first is the tokenizer's end of sequence
    tied: bool = False


QWEN2 = Family("qwen2", "qwen2_5", ("<|im_end|>", "<|endoftext|>"))
QWEN3 = Family("qwen3", "qwen3", ("<|im_end|>", "<|endoftext|>"), tied=True)
LLAMA_STOPS = ("<|eot_id|>", "<|end_of_text|>", "<|eom_id|>")
MODELS = {
    "allenai/OLMo-2-1124-7B-Instruct": Family("olmo2", None, ("<|endoftext|>",)),
    "Qwen/Qwen2.5-7B": Family("qwen2", "qwen2_5_base", ("<|endoftext|>",)),
    "Qwen/Qwen2.5-7B-Instruct": QWEN2,
    "Qwen/Qwen2.5-3B-Instruct": QWEN2._replace(tied=True),
    "Qwen/Qwen2.5-0.5B-Instruct": QWEN2._replace(tied=True),
    "Qwen/Qwen3-0.6B": QWEN3,
    "Qwen/Qwen3-1.7B": QWEN3,
    "Qwen/Qwen3-4B": QWEN3,
    "meta-llama/Llama-3.2-1B-Instruct": Family("llama", "llama3_2", LLAMA_STOPS, tied=True),
    "meta-llama/Llama-3.1-8B-Instruct": Family("llama", "llama3_1", LLAMA_STOPS),
}
REWARD_MODEL = "nvidia/AceMath-7B-RM"


def tokenizer_of(family):
    olmo = AutoTokenizer.from_pretrained(OLMO)
    if family.template is None:
        return olmo
    vocabulary = json.loads(olmo.backend_tokenizer.to_str()) | {"added_tokens": []}
    pieces = vocabulary["model"]
    pieces["vocab"] = {piece: index for piece, index in pieces["vocab"].items() if index < BORROWED_PIECES}
    pieces["merges"] = [pair for pair in pieces["merges"] if {*pair, "".join(pair)} <= pieces["vocab"].keys()]
    is_llama = family.architecture == "llama"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(vocabulary)),
        eos_token=family.stops[0],
        extra_special_tokens=list(LLAMA if is_llama else CHATML),
        **({"bos_token": LLAMA[0]} if is_llama else {"pad_token": CHATML[0]}),
    )
    tokenizer.add_tokens(["<think>", "</think>"] if family.architecture == "qwen3" else [])
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / f"{family.template}.jinja").read_text()
    return tokenizer


def save(folder, family):
    tokenizer = tokenizer_of(family)
    stops = tokenizer.convert_tokens_to_ids(list(family.stops))
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": stops, "pad_token_id": tokenizer.pad_token_id}
    model = kit.tiny_model(
        family.architecture, tie_word_embeddings=family.tied, hidden_size=32, num_attention_heads=1, **tokens
    )
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_reward_model(folder, tasks, seed):
    """A random one carries no signal, and calibration would refuse it. This one learns the examples by heart."""
    save(folder, QWEN2)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    examples = [example for part in tasks for example in read_examples(part, seed)[0]]
    texts = [tokenizer.apply_chat_template(e.task["prompt"] + e.completion, tokenize=False) for e in examples]
    inputs = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    labels = torch.tensor([float(example.is_right) for example in examples])
    for _ in range(5):  # a start can stall, and which one does depends on how the host rounds
        model = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1, dtype=torch.float32)
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(120):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(**inputs).logits[:, 0], labels)
            if loss < 0.1:
                return model.to(torch.bfloat16).save_pretrained(folder)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
    raise AssertionError("The stand-in reward model did not learn its examples.")
