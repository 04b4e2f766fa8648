"""The weights that TRL's four importance corrections give to vLLM's samples in bfloat16, by completion length.

vLLM and transformers hold the same weights, so every ratio would be 1 but for rounding. It needs the environment of
`make test-stack`.
"""

import math
import os
import sys

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM
from trl import GRPOConfig

from tests.stack.launch import ENVIRONMENT
from trl_feedback import load_tasks

from .rig import SMOL

LENGTHS = (64, 512, 2048)
MODES = ("sequence_mask", "sequence_truncate", "token_mask", "token_truncate")


class AccumulateInFloat32(TorchFunctionMode):
    """A GPU's product of bfloat16 matrices, which a CPU without that type's instructions would take hours over."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not functional.linear:
            return function(*args, **(kwargs or {}))
        return function(*(tensor if tensor is None else tensor.float() for tensor in args)).bfloat16()


def log_ratios(sequences, tokens):
    """The trainer's log-probability less vLLM's, for each token that vLLM sampled at temperature 1."""
    from vllm import LLM, SamplingParams

    llm = LLM(SMOL, dtype="bfloat16", max_model_len=tokens + 256, enforce_eager=True, seed=0)
    prompts = list(load_tasks("tiny-python", limit=sequences)["prompt"])
    outputs = llm.chat(prompts, SamplingParams(max_tokens=tokens, ignore_eos=True, logprobs=0), use_tqdm=False)
    model, rows = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.bfloat16), []
    for output in outputs:
        ids, given = list(output.outputs[0].token_ids), output.outputs[0].logprobs
        with torch.no_grad(), AccumulateInFloat32():
            logits = model(torch.tensor([output.prompt_token_ids + ids[:-1]]), logits_to_keep=tokens).logits[0]
        ours = -functional.cross_entropy(logits.float(), torch.tensor(ids), reduction="none")
        rows.append(ours - torch.tensor([step[token].logprob for step, token in zip(given, ids, strict=True)]))
    return torch.stack(rows)


def weights(differences, mode):
    """Of each token, by the rule in TRL's loss, at its default bounds."""
    low = GRPOConfig.vllm_importance_sampling_clip_min or 0.0
    high = GRPOConfig.vllm_importance_sampling_clip_max or math.inf
    if mode.startswith("sequence"):
        differences = differences.sum(-1, keepdim=True).expand_as(differences)
    ratios = differences.exp()
    return ratios.clamp(low, high) if mode.endswith("truncate") else ratios * ((low <= ratios) & (ratios <= high))


def measure(sequences=16):
    differences = log_ratios(sequences, LENGTHS[-1])
    yield f"{SMOL}, {sequences} completions. A token's log-ratio has the deviation {differences.std():.4f}."
    yield "| Tokens | Mode | Mean weight | Completions' lowest, median and highest | Masked | Effective share |"
    for length in LENGTHS:
        for mode in MODES:
            weight = weights(differences[:, :length], mode)
            spread = ", ".join(f"{value:.2f}" for value in weight.mean(-1).quantile(torch.tensor([0, 0.5, 1])))
            masked, effective = (weight == 0).float().mean(), weight.mean() ** 2 / weight.square().mean()
            yield f"| {length} | {mode} | {weight.mean():.2f} | {spread} | {masked:.0%} | {effective:.0%} |"


if __name__ == "__main__":
    os.environ.update(
        {name: value for name, value in ENVIRONMENT.items() if name.startswith(("VLLM", "TORCH", "GLOO"))}
    )
    os.environ["VLLM_CPU_KVCACHE_SPACE"] = "2"
    print(*measure(*map(int, sys.argv[1:])), sep="\n")
