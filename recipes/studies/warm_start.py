"""A short supervised start, which teaches a pretrained model the form of a study's replies."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from datasets import Dataset
from transformers import PreTrainedTokenizerBase
from trl import SFTConfig, SFTTrainer

_IGNORED = -100


def warm_start(
    model: str, tokenizer: PreTrainedTokenizerBase, examples: Sequence[Sequence[str]], folder: Path, batch_size: int = 4
) -> None:
    """Train for one epoch, and save the model in `folder`. An example is given text and a reply, once or more."""
    rows = []
    for texts in examples:
        ids, labels = [], []
        for context, reply in zip(texts[::2], texts[1::2], strict=True):  # apart, so that no token spans both
            given, written = tokenizer.encode(context), [*tokenizer.encode(reply), tokenizer.eos_token_id]
            ids += given + written
            labels += [_IGNORED] * len(given) + written
        rows.append({"input_ids": ids, "labels": labels})
    with tempfile.TemporaryDirectory() as scratch:
        args = SFTConfig(
            scratch,
            num_train_epochs=1,
            learning_rate=1e-4,
            max_length=None,
            per_device_train_batch_size=batch_size,
            activation_checkpointing=False,
            model_init_kwargs={"dtype": "float32"},
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            report_to="none",
        )
        trainer = SFTTrainer(model, args, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
        trainer.train()
        trainer.save_model(str(folder))
