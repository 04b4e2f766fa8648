"""A short supervised start, which teaches a pretrained model the form of a study's replies."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from datasets import Dataset
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer


def warm_start(model: str, examples: Sequence[tuple[str, str]], folder: Path, rate: float = 1e-4) -> None:
    """Train for one epoch on (context, reply) pairs, and save the model in `folder`."""
    tokenizer, rows = AutoTokenizer.from_pretrained(model), []
    for context, reply in examples:  # apart, as in sampling, so that no token spans both
        given, written = tokenizer.encode(context), [*tokenizer.encode(reply), tokenizer.eos_token_id]
        rows.append({"input_ids": given + written, "labels": [-100] * len(given) + written})
    with tempfile.TemporaryDirectory() as scratch:
        args = SFTConfig(
            scratch,
            num_train_epochs=1,
            learning_rate=rate,
            per_device_train_batch_size=4,
            activation_checkpointing=False,
            model_init_kwargs={"dtype": "float32"},
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            report_to="none",
        )
        trainer = SFTTrainer(model, args, train_dataset=Dataset.from_list(rows))
        trainer.train()
        trainer.save_model(str(folder))
