"""Runs on fixed samples, written with public names only. `python -m tests.goldens.runs` records them again."""

import json
import re
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

import trl_feedback
from tests import kit
from tests.mulferl.common import by_plan, numbered_hints, planned
from trl_feedback import read_rollouts
from trl_feedback.evaluation import evaluate_model
from trl_feedback.mulferl import CriticFeedback

FOLDER = Path(__file__).parent
PLANS = ("FC", "FS", "FFS", "C", "S", "F", "U", "FFC")
PROGRAMS = ["def f(x): return x", "def f(x): return 2 * x", "def f(x): return x + 1", "def f(x): return 1 / 0"]


def with_fixed_weights(model):
    """Independent of how transformers and torch draw random numbers."""
    for name, parameter in model.named_parameters():
        noise = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.1, parameter.shape)
        parameter.data.copy_(torch.from_numpy(noise + ("norm" in name)))
    return model


def save_model(folder, **sizes):
    with_fixed_weights(kit.tiny_model(**sizes)).save_pretrained(folder)
    kit.tokenizer().save_pretrained(folder)
    return str(folder)


def verifier(completion_ids, **_):
    verdicts = kit.verifier(completion_ids)
    return [None if kit.checksum(ids) % 13 == 0 else v for ids, v in zip(completion_ids, verdicts, strict=True)]


def shaping(completion_ids, **_):
    return [len(ids) / 8 for ids in completion_ids]


def auditor(completion_ids, **_):
    return [float(kit.checksum(ids) % 8 > 2) for ids in completion_ids]


RUNS = {
    "mars": ("Murphy", {"credit": "mars", "max_turns": 3, "num_retries": 2, "beta": 0.1, "max_context_length": 170}),
    "mers_inter": ("Murphy", {"credit": "mers", "pruning": "inter", "pruning_budget": 1, "loss_type": "grpo"}),
    "intra": ("Murphy", {"pruning": "intra", "scale_rewards": "batch", "num_retries": 3}),
    "budget": (
        "Murphy",
        {"credit": "mars", "expansion_budget": 1, "max_turns": 3, "num_retries": 2, "num_iterations": 2},
    ),
    "trajectory": ("Murphy", {"credit": "trajectory", "max_turns": 3, "entropy_coef": 0.1}),
    "mulferl": ("MulFeRL", {"beta": 0.1, "gradient_accumulation_steps": 2, "slot_prompt": "none"}),
    "mulferl_critic": ("MulFeRL", {"fco_negatives": "first", "feedback_placement": "prompt", "max_turns": 2}),
    "varl": ("VARL", {"discriminator_warmup_steps": 1, "discriminator_accuracy_threshold": 2.0, "max_steps": 3}),
    "noise": ("NoiseCorrectedGRPO", {"false_positive_rate": 0.2, "reward_threshold": 0.5, "audit_share": 0.5}),
}


def build(name, model, folder, **overrides):
    method, options = RUNS[name]
    rewards, tasks, own = [verifier, shaping], kit.tasks(6, demonstration=["Dear reader.", None, "Yours."] * 2), {}
    if method == "MulFeRL":
        rewards, tasks = [by_plan, shaping], planned(*PLANS)
        own["feedback_provider"] = CriticFeedback() if name == "mulferl_critic" else numbered_hints()
    elif method == "VARL":
        own["discriminator"] = with_fixed_weights(
            AutoModelForSequenceClassification.from_pretrained(model, num_labels=1)
        )
    elif method == "NoiseCorrectedGRPO":
        own["auditor"] = auditor
    shared = {"max_steps": 2, "reward_weights": [1.0, 0.3], "verifier": "0"}
    options = kit.options(folder, **shared | options | overrides)
    config = getattr(trl_feedback, f"{method}Config")(**options)
    trainer = getattr(trl_feedback, f"{method}Trainer")(model, rewards, config, tasks, **own)
    kit.script(
        trainer, lambda context, count: str(zlib.crc32(f"{context}{count % 3}".encode()) % 10 ** (count % 3 + 1))
    )
    return trainer


def sketch(gradient):
    """Its norm, and its projections on 16 fixed directions."""
    directions = np.random.default_rng(0).choice([-1.0, 1.0], (16, len(gradient)))
    return [kit.norm(gradient), *(directions @ gradient.double().numpy())]


def log_of(folder):
    rows = read_rollouts(folder).to_dict()
    return rows | {name: list(map(kit.checksum, rows[name])) for name in ("prompt_ids", "completion_ids")}


def train(name, folder):
    trainer = build(name, save_model(folder / "model"), folder / "run")
    gradients = [sketch(gradient) for gradient in kit.train(trainer)]
    steps = trainer.state.log_history[:-1]
    metrics = [{key: value for key, value in step.items() if not re.search("time|second", key)} for step in steps]
    return {"gradients": gradients, "log": log_of(folder / "run"), "metrics": metrics}


def evaluate(folder):
    """The model's reply depends on its whole context, so any change to a context shows."""
    model, tokenizer = with_fixed_weights(kit.tiny_model()), kit.tokenizer()

    def generate(_, input_ids, attention_mask, **options):
        texts = []
        for ids, mask in zip(input_ids, attention_mask, strict=True):
            number = kit.checksum(ids[mask.bool()].tolist())
            is_code = "Code" in tokenizer.decode(ids)
            texts.append(PROGRAMS[number % 4] + f"  # {number % 100}" if is_code else f"\\boxed{{{number % 2}}}")
        rows = [torch.tensor([*tokenizer.encode(text), kit.EOS]) for text in texts]
        return torch.cat([input_ids, torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)], dim=1)

    model.__class__ = type("Scripted", (type(model),), {"generate": generate})
    tests = [["assert f(1) == 2", "assert f(3) == 6"]] * 6
    code = kit.tasks(6, tests=tests).map(lambda row: {"prompt": [{"role": "user", "content": f"Code {row['number']}"}]})
    sets = {"code": code, "maths": kit.tasks(4, answer=["1"] * 4, chat=False)}
    output = folder / "evaluation.json"
    evaluate_model(model, sets, processing_class=tokenizer, rounds=[1, 3], max_completion_length=40, output=output)
    stored = json.loads(output.read_text())
    return stored | {"settings": stored["settings"] | {"weights": None}}


def record(name, folder):
    result = evaluate(folder) if name == "evaluation" else train(name, folder)
    return json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.7g}"))


if __name__ == "__main__":
    for name in [*RUNS, "evaluation"]:
        with tempfile.TemporaryDirectory() as scratch:
            lines = [f"{json.dumps(key)}: {json.dumps(part)}" for key, part in record(name, Path(scratch)).items()]
        (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
