"""Trains, evaluates and publishes each method, then loads it by its id: `publish.py MODEL FOLDER TOKEN`.

It has a process to itself, because the Hub's address is read at import.
"""

import os
import sys
from pathlib import Path

import torch
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import kit, methods
from trl_feedback.evaluation import evaluate_model


def publish(model, folder, token, name, lora):
    adapter = {"peft_config": LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)} if lora else {}
    options = {
        "push_to_hub": True,
        "hub_token": token,
        "model_init_kwargs": {"token": token},
        "report_to": "tensorboard",
    }
    options |= {"save_strategy": "steps", "save_steps": 1, "hub_always_push": True, "log_completions": True}
    options |= {"hub_strategy": "checkpoint" if lora else "every_save"}
    trainer = methods.build(name, model, folder, adapter, **options)
    for stray in ("tasks.jsonl", "replies/cached.json", "notes/config.json"):
        (folder / stray).parent.mkdir(exist_ok=True)
        (folder / stray).write_text(methods.PRIVATE)
    trainer.train()
    trainer.save_model()
    exam, settings = {"sums": kit.tasks(6, answer=["A", "B"] * 3).select([4, 5])}, {"max_completion_length": 4}
    local = evaluate_model(folder, exam, output=folder / "_evaluations" / "sums.json", **settings)
    trainer.push_to_hub()

    repo, ids = f"tester/{folder.name}", torch.arange(5, 20)[None]
    assert AutoModelForCausalLM.from_pretrained(repo)(ids).logits.allclose(trainer.model.eval()(ids).logits, atol=1e-5)
    assert AutoTokenizer.from_pretrained(repo).chat_template == kit.CHATML
    assert evaluate_model(repo, exam, **settings).benchmarks == local.benchmarks
    assert evaluate_model(repo, exam).settings["max_completion_length"] == trainer.args.max_completion_length


if __name__ == "__main__":
    assert os.environ["HF_ENDPOINT"].startswith("http://127.0.0.1:")
    model, folder, token = sys.argv[1:]
    for name in methods.NAMES:
        for lora in (False, True):
            publish(model, Path(folder, f"{name}-{'lora' if lora else 'full'}"), token, name, lora)
