"""Saving and resuming, so that an interrupted run continues as if it had not stopped."""

import logging
from pathlib import Path
from typing import Any

from datasets import IterableDataset
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from trl import GRPOTrainer

from ..rollouts import history
from ..rollouts.log import RolloutWriter
from .bridge.ranks import Ranks
from .run import checkpoints, reference

logger = logging.getLogger(__name__)


class ResumableTrainer(GRPOTrainer):
    _ranks: Ranks
    _rollout_writer: RolloutWriter
    _finished_epochs = 0
    _has_trained = False

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """As [`~transformers.Trainer.train`]. `resume_from_checkpoint=True` picks the last whole checkpoint.

        If it is `None`, the config's `resume_from_checkpoint` counts.
        """
        if self._has_trained and self.is_deepspeed_enabled:
            raise RuntimeError("DeepSpeed's engine cannot be started twice. Build a new trainer, and resume with it.")
        checkpoint = self._find_checkpoint(resume_from_checkpoint)
        state: dict[str, Any] = {"global_step": 0, "finished_epochs": 0, "batches_seen": 0}
        if checkpoint:
            state = self._ranks.gather(lambda: checkpoints.read_state(checkpoint, self._name))[self._ranks.index]
            self._load_method_state(state["method_state"], checkpoint)
            if self.args.sync_ref_model:
                reference.load(self.accelerator.unwrap_model(self.ref_model), checkpoint)
        elif self._ranks.index == 0:
            self._warn_of_earlier_run()
        self._has_trained, self._finished_epochs = True, state["finished_epochs"]
        self._step = 0 if self.args.ignore_data_skip else state["batches_seen"]
        self._buffered_inputs = None
        self._forget_step()
        self._ranks.from_first(lambda: self._start_logs(state["global_step"]))
        try:
            return super().train(str(checkpoint) if checkpoint else None, *args, **kwargs)
        finally:
            self.is_in_train = False
            self._forget_step()

    def _find_checkpoint(self, given: str | Path | bool | None) -> Path | None:
        choice = self.args.resume_from_checkpoint if given is None else given
        if str(choice).lower() in ("true", "latest"):
            return self._ranks.from_first(lambda: checkpoints.last_whole(Path(self.args.output_dir)))
        return Path(choice) if choice and str(choice).lower() != "false" else None  # type: ignore[arg-type]

    def _warn_of_earlier_run(self) -> None:
        if found := checkpoints.find(Path(self.args.output_dir)):
            logger.warning(
                f"{self.args.output_dir} holds checkpoints up to {found[-1].name}, but this run starts from step 0. It "
                "moves the old rollout log to _rollouts/superseded-N, and overwrites checkpoints as it saves its own. "
                "To continue the old run, stop now and pass resume_from_checkpoint=True. Or use another output_dir."
            )

    def _forget_step(self) -> None:
        """Drop all that an unfinished step may have left."""
        self._last_loaded_step = -1  # vLLM may hold other weights than those that are loaded next
        self._current_train_step_time = 0.0
        for pending in (*self._metrics.values(), self._pending_metrics, self._pending_extra_logs):
            pending.clear()

    def _init_training_state(
        self, max_steps: int, per_epoch: int, epochs: int, checkpoint: str | None, trial: Any
    ) -> Any:
        place = super()._init_training_state(max_steps, per_epoch, epochs, checkpoint, trial)
        if checkpoint and isinstance(self.train_dataset, IterableDataset) and not self.args.ignore_data_skip:
            return checkpoints.place_in_stream(Path(checkpoint), self.args.gradient_accumulation_steps)
        return place

    def _start_logs(self, step: int) -> None:
        self._rollout_writer.rewind(step)
        settings = {name: str(value) for name, value in self.args._summary().items()}
        history.append(self.args.output_dir, step, method=self._name, settings=settings)

    def _method_state(self, folder: Path) -> dict[str, Any]:
        """What the method must remember across a resume, as JSON. Tensors go in its own files in `folder`."""
        return {}

    def _load_method_state(self, state: dict[str, Any], folder: Path) -> None:
        """Restore what `_method_state` gave."""

    def _get_train_sampler(self, dataset: Any = None) -> Any:
        # TRL's sampler draws each epoch's order from its own generator, which a checkpoint does not hold.
        sampler = super()._get_train_sampler(dataset)
        for _ in range(self._finished_epochs):
            next(iter(sampler), None)
        return sampler

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # A save over an older checkpoint of the same step must not look whole until it is.
        folder = Path(self._get_output_dir(trial=trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
        self._ranks.gather(lambda: (folder / TRAINER_STATE_NAME).unlink(missing_ok=True))
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        """The last hook before the trainer's state is written. Ranks leave it together, with their files complete."""
        if self.args.sync_ref_model:
            weights = reference.weights_of(self.accelerator.unwrap_model(self.ref_model), self.args.should_save)

        def save() -> None:
            GRPOTrainer._save_rng_state(self, output_dir)
            if self.args.should_save:
                state = {
                    "global_step": self.state.global_step,
                    "finished_epochs": int(self.state.epoch or 0),
                    "batches_seen": self._step,
                    "method_state": self._method_state(Path(output_dir)),
                }
                checkpoints.write_state(Path(output_dir), self._name, state)
                if self.args.sync_ref_model:
                    reference.save(weights, Path(output_dir))

        self._ranks.gather(save)
