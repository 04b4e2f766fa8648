"""Trains with a short line for each step, saves the model, and says how it went."""

import atexit
import os
import shlex
import shutil
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm.auto import tqdm
from transformers import (
    PrinterCallback,
    ProgressCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from ...trainer.trainer import FeedbackTrainer
from .summary import print_shares, print_the_control


@dataclass(frozen=True)
class Run:
    """A trainer that is ready to start, with what to print while it trains and afterwards."""

    trainer: FeedbackTrainer
    shown: Sequence[str]  # the starts of the names of the metrics to print
    shares: Mapping[str, str]  # the metrics of the closing summary, with their labels
    print_example: Callable[[FeedbackTrainer], None] | None = None  # from the rollout log

    def train(self) -> None:
        trainer, folder = self.trainer, self.trainer.args.folder
        trainer.remove_callback(ProgressCallback)  # or its subclass, with a budget of tokens
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Progress((*self.shown, "step_time"), trainer))
        # DeepSpeed calls collectives by names that torch 2.13 deprecates, and the repeats would bury the steps' lines.
        warnings.filterwarnings("ignore", category=FutureWarning, module=r"torch\.distributed\.c10d_logger")
        trainer.train()
        if not trainer.is_finished and trainer.args.enable_jit_checkpoint:
            print(f"Stopped at step {trainer.state.global_step}. Go on with --resume_from_checkpoint auto.")
            return
        trainer.save_model()  # which also uploads, with --push_to_hub
        trainer.save_state()
        trainer.create_model_card(model_name=Path(folder).name)
        if trainer.is_world_process_zero():
            self._summarise()
        if torch.distributed.is_initialized():
            # The group's threads could abort the exit. Until then, another recipe in this process may need it.
            atexit.register(trainer.accelerator.end_training)

    def _summarise(self) -> None:
        folder = self.trainer.args.folder
        if self.print_example and self.trainer.args.max_logged_trees != 0:
            self.print_example(self.trainer)
        print_shares(self.trainer, self.shares)
        if self.trainer.args.max_logged_trees != 0:
            print_the_control(self.trainer)
        command = Path(sys.executable).with_name("trl-feedback")
        name = "trl-feedback" if shutil.which("trl-feedback") or not command.exists() else os.path.relpath(command)
        print(f"\nThe model is saved in {folder}. Next, look at its curves and attempts:")
        print(f"    {shlex.join([name, 'view', str(folder), '--output', 'report.html'])}")


class Progress(TrainerCallback):
    """A progress bar, with one short line for each logged step in place of all the metrics."""

    def __init__(self, shown: tuple[str, ...], trainer: FeedbackTrainer) -> None:
        self._shown, self._tokens, self._budget = shown, trainer.token_budget, trainer.args.max_sampled_tokens

    def _done(self, state: TrainerState) -> int:
        return min(self._tokens.spent, self._budget) if self._budget else state.global_step

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        hidden = args.disable_tqdm or not state.is_world_process_zero
        total, unit = (self._budget, "token") if self._budget else (state.max_steps, "step")
        self._bar = tqdm(total=total, initial=self._done(state), unit=unit, disable=hidden or None)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._bar.update(self._done(state) - self._bar.n)

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: Mapping[str, float | None] | None = None,
        **_: object,
    ) -> None:
        values = []
        for name, value in (logs or {}).items():
            if name.removeprefix("eval_").startswith(self._shown) and value is not None:
                values.append(f"{name} {value:.2f}")
        if values and state.is_world_process_zero:
            length = f", {self._tokens.spent}/{self._budget} tokens" if self._budget else f"/{state.max_steps}"
            tqdm.write("  ".join([f"step {state.global_step}{length}", *values]))
            sys.stdout.flush()

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._bar.close()
