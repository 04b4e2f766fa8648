"""What the model benchmarks share: the model for this hardware, trees of a given shape, and a timed step."""

import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback

from tests import kit
from tests.second_device import GPUS
from trl_feedback import MurphyConfig, MurphyTrainer, Verdict
from trl_feedback.retry.contexts import Context
from trl_feedback.trainer.update.planning import sequence_of

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN3_1_7B = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "head_dim": 128}
QWEN3_1_7B |= {"num_attention_heads": 16, "num_key_value_heads": 8, "vocab_size": 151_936, "tie_word_embeddings": True}


@dataclass
class Rig:
    """SmolLM2 in float32 on a CPU. On a GPU, or given `shape`, a random Qwen3, which needs no download."""

    folder: str
    shape: dict | None = None
    on_gpu: bool = torch.cuda.is_available()
    bf16: bool = torch.cuda.is_available()

    @property
    def is_random(self):
        return self.on_gpu or self.shape is not None

    @property
    def repeats(self):
        """For work that takes minutes on a CPU. A GPU's first run compiles, so it is followed by another."""
        return 2 if self.on_gpu else 1

    def __str__(self):
        hardware = torch.cuda.get_device_name() if self.on_gpu else f"{torch.get_num_threads()} CPU threads"
        return f"{'a random Qwen3' if self.is_random else SMOL}, {'bfloat16' if self.bf16 else 'float32'}, {hardware}"

    @cached_property
    def tokenizer(self):
        return kit.tokenizer() if self.is_random else AutoTokenizer.from_pretrained(SMOL)

    def model(self):
        if not self.is_random:
            return AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
        with torch.device("cuda") if GPUS and self.on_gpu else nullcontext():  # a CPU is slow to draw the weights
            model = kit.tiny_model("qwen3", **(self.shape or QWEN3_1_7B), initializer_range=0.02)
        return model.to(torch.bfloat16) if self.bf16 else model

    def trainer(self, reward, dataset, method=(MurphyTrainer, MurphyConfig), **options):
        """The learning rate is 0, so every run of a trainer does the same work."""
        usual = {"use_cpu": not self.on_gpu, "bf16": self.bf16, "optim": "adamw_torch", "learning_rate": 0.0}
        usual |= {"num_generations": 8, "generation_kwargs": None}
        usual |= {"credit": "mars"} if method[1] is MurphyConfig else {}
        config = method[1](**kit.options(self.folder, **usual | options))
        trainer = method[0](self.model(), reward, config, dataset, processing_class=self.tokenizer)
        trainer.remove_callback(PrinterCallback)
        if isinstance(trainer, MurphyTrainer):
            trainer._sharing_check.decide()
        return trainer


def part_marks(completion_ids, **_):
    """Every attempt fails, and no group is constant, so trees are full and no row is skipped."""
    return [Verdict(kit.checksum(ids) % 1009 / 1010, "Wrong.") for ids in completion_ids]


def random_ids(count, *seed):
    return np.random.default_rng(seed).integers(3, 250, count, dtype=np.int32)


def exactly(tokens):
    return {"max_completion_length": tokens, "generation_kwargs": {"min_new_tokens": tokens}}


def with_shape(trainer, task, feedback=0):
    """Make every task `task` tokens long, and every retry's context its parent's row and `feedback` tokens more."""

    def render(prompt):
        return random_ids(task, kit.checksum(str(prompt).encode()))

    def after(failure):
        row = sequence_of(failure)
        return Context("", np.append(row, random_ids(feedback, kit.checksum(row.tolist()))), False)

    if isinstance(trainer, MurphyTrainer):
        trainer._task_loader._prompts = replace(trainer._prompts, render=render)
    else:
        trainer._tokenize_prompts = lambda prompts: ([render(prompt).tolist() for prompt in prompts], None, {})
    return with_contexts(trainer, after)


def with_contexts(trainer, after):
    """Build every retry's context with `after(failure)`."""

    def method(toolkit):
        usual = type(trainer).method(trainer, toolkit)
        return replace(usual, expander=replace(usual.expander, contexts=SimpleNamespace(after=after)))

    if isinstance(trainer, MurphyTrainer):
        trainer.method = method
    return trainer


def clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Step(TrainerCallback):
    """Runs a trainer's one step, and keeps its time, that of the update alone, and its gradient."""

    def __init__(self, trainer, keep_gradient=True):
        self._keep_gradient, self._grown = keep_gradient, None
        if isinstance(trainer, MurphyTrainer):
            grown = type(trainer)._grown
            trainer._grown = lambda *args: self._mark(grown(trainer, *args))
        trainer.add_callback(self)
        trainer.train()
        trainer.remove_callback(self)
        self.metrics = kit.last_log(trainer)

    def _mark(self, batch):
        self.trees, self._grown = batch.trees, clock()
        return batch

    def on_step_begin(self, *_, **__):
        self._started = clock()

    def on_pre_optimizer_step(self, *_, model, **__):
        paused = clock()
        self.update_seconds = paused - (self._grown or self._started)
        self.gradient = kit.gradient_of(model).float().cpu() if self._keep_gradient else None
        self._started += clock() - paused

    def on_step_end(self, *_, **__):
        self.seconds = clock() - self._started


def fastest(rig, run, key):
    return min((run() for _ in range(rig.repeats)), key=key)


def main(measure):
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(folder)
        print(rig, flush=True)
        for line in measure(rig):
            print(line, flush=True)
