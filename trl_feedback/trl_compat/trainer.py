"""`GRPOTrainer`'s hooks, each turned into a typed call of `FeedbackTrainer`."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from datasets import Dataset, IterableDataset
from torch import Tensor, nn
from torch.utils.data import DataLoader, Sampler
from transformers import PreTrainedModel, PreTrainedTokenizerBase, ProcessorMixin
from trl import GRPOTrainer

from ..config import FeedbackConfig
from ..packing.routing import balance_losses
from ..packing.sharing import Sharing
from ..records import Options
from ..rollouts.tree import Task
from ..sharding.engines import Engine
from .patching import head_tiles_for, router_logits_of
from .ranks import TorchRanks

Scores = tuple[Tensor, Tensor | None, Tensor | None]  # log-probabilities, entropies, and a router's loss


class Work(Protocol):
    """One rank's micro-batches for one call of `compute_loss`."""

    def run(self, model: nn.Module) -> Tensor: ...


class Generation(Protocol):
    """What is trained on until the next sampling."""

    def plan(self, first: int, most: int) -> Sequence[Work]:
        """The work of up to `most` of its batches, from the one numbered `first`."""


class Position(NamedTuple):
    """Where in its data a run stands."""

    batches: int = 0
    finished_epochs: int = 0
    in_stream: tuple[int, int] | None = None  # the epoch of a streamed dataset, and the batches of it that are done


class TrlTrainer(GRPOTrainer):
    """A `GRPOTrainer` that leaves sampling and the loss to its subclass, and can resume at an exact batch."""

    args: FeedbackConfig
    model: PreTrainedModel
    processing_class: PreTrainedTokenizerBase | ProcessorMixin
    train_dataset: Dataset | IterableDataset
    reward_funcs: list[Any]
    reward_processing_classes: list[Any]
    ranks: TorchRanks
    engine: Engine
    sharing: Sharing
    latest_logps: Tensor
    chat_template_kwargs: Options
    _start = Position()

    # What `FeedbackTrainer` implements

    def _roll_out(self, rows: list[Task]) -> Generation:
        raise NotImplementedError

    def _save_own_state(self, checkpoint: Path) -> None:
        """Add the package's files to a checkpoint. A collective.

        It comes after every other file but the trainer's state, which marks a checkpoint as whole.
        """
        raise NotImplementedError

    @property
    def is_finished(self) -> bool:
        """Whether the run has come to its end, and has not merely stopped."""
        return self.state.global_step >= self.state.max_steps

    # What `FeedbackTrainer` calls

    @property
    def text_tokenizer(self) -> PreTrainedTokenizerBase:
        """The tokenizer, which for a multimodal model is inside the processor."""
        given: object = self.processing_class
        return cast(PreTrainedTokenizerBase, getattr(given, "tokenizer", given))

    @property
    def _position(self) -> Position:
        return Position(self._step, int(self.state.epoch or 0))

    @property
    def _step_of_next_generation(self) -> int:
        """How many optimizer steps will have been taken when the next generation is trained on."""
        uses = self.args._uses_per_generation
        return self.state.global_step + (self._batches_into_step + uses >= self.current_gradient_accumulation_steps)

    def _start_at(self, position: Position) -> None:
        self._start = Position(finished_epochs=position.finished_epochs) if self.args.ignore_data_skip else position
        self._step = self._start.batches
        self._generation: Generation | None = None
        self._forget_step()

    def _forget_step(self) -> None:
        """Drop all that an unfinished step may have left."""
        self._planned: deque[Work] = deque()
        self._batches_into_step = 0
        self._last_loaded_step = -1  # vLLM may hold other weights than those that are loaded next
        self._current_train_step_time = 0.0
        for mode in self._metrics.values():
            mode.clear()
        self.reward_metrics: dict[str, list[float]] = defaultdict(list)  # what this rank's rewards have logged

    # Sampling and the loss

    def _prepare_inputs(self, generation_batch: list[Task]) -> dict[str, Work]:  # type: ignore[override]
        """Sample if that is due, and give the next batch's work. TRL's method would drop rows of unequal batches."""
        if not self.model.training:
            return {"work": self._roll_out(generation_batch).plan(0, 1)[0]}
        size = self.args.batches_per_generation
        if self._generation is None or self._step % (size * self.num_iterations) == 0:
            self._generation = None  # free the last one before sampling the next
            self._planned.clear()
            self._generation = self._roll_out(generation_batch)
        if not self._planned:
            left_in_step = self.current_gradient_accumulation_steps - self._batches_into_step
            if left_in_step <= 0:
                raise RuntimeError(
                    "The streamed dataset ended in the middle of a step, and this version of transformers would add "
                    "that step's gradient to the next. Upgrade transformers to 5.27.1, or make steps_per_generation "
                    "a multiple of gradient_accumulation_steps."
                )
            self._planned.extend(self._generation.plan(self._step % size, left_in_step))
        self._batches_into_step = 0 if self.accelerator.sync_gradients else self._batches_into_step + 1
        return {"work": self._planned.popleft()}

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Work],  # type: ignore[override]
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        if return_outputs:
            raise ValueError(f"{type(self).__name__} does not support returning outputs.")
        return inputs["work"].run(model)

    def _get_per_token_logps_and_entropies(
        self, model: nn.Module, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, **options: Any
    ) -> Scores:
        return self._score(model, input_ids, attention_mask, logits_to_keep, self.sharing.packed, **options)

    def _score(self, model: nn.Module, ids: Tensor, mask: Tensor, width: int, packed: bool, **options: Any) -> Scores:
        """Score rows, plain or as a prefix tree: their log-probabilities, entropies and any router's loss."""
        is_asked = options.pop("compute_aux_loss", False)
        is_routed = is_asked or (self.aux_loss_enabled and torch.is_grad_enabled())
        routers: AbstractContextManager[list[Tensor]] = router_logits_of(self.model) if is_routed else nullcontext([])
        with head_tiles_for(ids.device), routers as routed:
            if packed:
                with self.accelerator.autocast():
                    logps, entropies, rows = self.sharing.scores(model, ids, mask, width, options.get("sampling_mask"))
            else:
                logps, entropies, _ = super()._get_per_token_logps_and_entropies(model, ids, mask, width, **options)
        if not torch.is_grad_enabled():
            self.engine.release(model)
        self.latest_logps = logps.detach()
        if not routed:
            return logps, entropies, logps.new_zeros(()) if is_asked else None
        if not packed:
            places = np.arange(mask.numel()).reshape(mask.shape)
            rows = [row[present][:-1] for row, present in zip(places, mask.bool().cpu().numpy(), strict=True)]
        balance = balance_losses(routed, rows, self.model.config.get_text_config().num_experts_per_tok).mean()
        # Under ZeRO-3 the backward pass of every rank must go the same way, also that of one with no use for this.
        return (logps, entropies, balance) if is_asked else (logps + 0.0 * balance, entropies, None)

    # Data

    def _get_dataloader(self, dataset: Dataset | IterableDataset, *args: Any, **kwargs: Any) -> DataLoader[Task]:
        if isinstance(dataset, IterableDataset) and self.ranks.count > 1:
            dataset = WholeStream(dataset)
        return super()._get_dataloader(dataset, *args, **kwargs)

    def _get_train_sampler(self, dataset: Dataset | None = None) -> Sampler[int]:
        # TRL's sampler draws each epoch's order from its own generator, which a checkpoint does not hold.
        sampler = super()._get_train_sampler(dataset)
        for _ in range(self._start.finished_epochs):
            next(iter(sampler), None)
        return sampler

    def _row_sampler(self) -> Sampler[int]:
        """A sampler that gives the rows that the run's own does, from the start of its first epoch."""
        return self._get_train_sampler()

    def _init_training_state(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        place = super()._init_training_state(*args, **kwargs)
        if self.is_finished:  # transformers would take one step more
            return int(self.state.num_train_epochs), 0
        return self._start.in_stream or place

    # Checkpoints

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        """As [`~transformers.Trainer.save_model`]."""
        with self.engine.saving():
            super().save_model(*args, **kwargs)

    def _save_rng_state(self, output_dir: str) -> None:
        """Save our files in the last hook before the trainer's state is written. Ranks leave it together."""
        self.ranks.gather(lambda: GRPOTrainer._save_rng_state(self, output_dir))
        self._save_own_state(Path(output_dir))


class WholeStream(torch.utils.data.IterableDataset[Task]):
    """Makes every rank read the same stream, and take its part of each batch.

    accelerate would give each rank its own files of a stream that has several. A group that spans ranks would then
    mix tasks, and a rank whose files end first would leave the others waiting.
    """

    def __init__(self, stream: IterableDataset) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Task]:
        return iter(self._stream)

    def set_epoch(self, epoch: int) -> None:
        self._stream.set_epoch(epoch)
