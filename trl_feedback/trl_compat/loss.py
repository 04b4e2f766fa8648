"""TRL's loss and its scoring of rows, for micro-batches that differ in size from rank to rank."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import use_adapter

from ..generation.loading import without_dropout
from .patching import LocalAccelerator, swapped
from .trainer import TrlTrainer

Batch = dict[str, Tensor]


def whole_rows(batch: Batch) -> tuple[Tensor, Tensor, int]:
    """The ids and the mask of prompts with their completions, and the completions' width."""
    ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
    mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
    return ids, mask, batch["completion_ids"].size(1)


class LossSettings(NamedTuple):
    """The loss's settings as they stand now, since a callback may change them on the trainer."""

    loss_type: str
    beta: float
    entropy_coef: float
    router_coef: float
    pad_id: int
    pad_multiple: int
    is_training: bool
    batches_seen: int


class TrlLoss:
    """Access to TRL's loss, its models and its backward pass, one micro-batch at a time."""

    def __init__(self, trainer: TrlTrainer) -> None:
        self._trainer = trainer
        self.device: torch.device = trainer.accelerator.device

    @property
    def settings(self) -> LossSettings:
        trainer = self._trainer
        return LossSettings(
            loss_type=trainer.loss_type,
            beta=trainer.beta,
            entropy_coef=trainer.entropy_coef,
            router_coef=trainer.router_aux_loss_coef if trainer.aux_loss_enabled else 0.0,
            pad_id=trainer.text_tokenizer.pad_token_id,
            pad_multiple=int(trainer.pad_to_multiple_of or 1),
            is_training=trainer.model.training,
            batches_seen=trainer._step,
        )

    @property
    def mask_truncated(self) -> bool:
        return self._trainer.mask_truncated_completions

    @property
    def accumulation(self) -> int:
        """What a batch's loss is divided by."""
        return self._trainer.current_gradient_accumulation_steps if self._trainer.model.training else 1

    def logps(self, model: nn.Module, batch: Batch, packed: bool) -> Tensor:
        """The completions' log-probabilities, of shape (rows, completion tokens)."""
        return self._trainer._score(model, *whole_rows(batch), packed, sampling_mask=batch.get("sampling_mask"))[0]

    @property
    def latest_logps(self) -> Tensor:
        """The log-probabilities of the latest forward pass, detached. TRL's loss keeps them to itself."""
        return self._trainer.latest_logps

    def loss(
        self, model: nn.Module, batch: Batch, entropy_coef: float, router_coef: float
    ) -> tuple[Tensor, dict[str, float]]:
        """TRL's loss of this rank's batch alone, and the metrics that it logs."""
        trainer = self._trainer
        logged: dict[str, list[float]] = defaultdict(list)
        local = LocalAccelerator(trainer.accelerator)
        coefficients = {"entropy_coef": entropy_coef, "router_aux_loss_coef": router_coef}
        with swapped(trainer, accelerator=local, _metrics={"train": logged, "eval": logged}, **coefficients):
            loss = trainer._compute_loss(model, batch)
        return loss, {name: values[-1] for name, values in logged.items()}

    @contextmanager
    def policy(self) -> Iterator[nn.Module]:
        """The policy, to score with and not to train."""
        trainer = self._trainer
        with torch.no_grad(), disable_gradient_checkpointing(trainer.model, trainer.args.gradient_checkpointing_kwargs):
            yield trainer.model

    @contextmanager
    def reference(self) -> Iterator[nn.Module]:
        """The reference policy: a model of its own or, under PEFT, the policy with another adapter or none."""
        trainer = self._trainer
        with self.policy() as policy:
            if trainer.ref_model is not None:
                yield trainer.ref_model
                return
            adapted = trainer.accelerator.unwrap_model(policy)
            with use_adapter(adapted, "ref" if "ref" in adapted.peft_config else None), without_dropout(adapted):
                yield policy

    @contextmanager
    def accumulating(self, model: nn.Module) -> Iterator[None]:
        """Only accumulate gradients in this block. Under DeepSpeed, `sync_gradients` would step the optimizer."""
        with swapped(self._trainer.accelerator, sync_gradients=False), self._trainer.engine.unsynchronised(model):
            yield

    def backward(self, loss: Tensor) -> None:
        self._trainer.engine.backward(loss)

    def mean_over_ranks(self, loss: Tensor) -> Tensor:
        return self._trainer.accelerator.reduce(loss, "mean")
