"""TRL's loss and its scoring of rows, for passes that differ in size from rank to rank."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from accelerate.accelerator import Accelerator
from torch import Tensor, nn
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import use_adapter

from .patching import swapped
from .trainer import TrlTrainer

Batch = dict[str, Tensor]


class LossSettings(NamedTuple):
    """As they stand now, since a callback may change them on the trainer."""

    loss_type: str
    beta: float
    entropy_coef: float
    router_coef: float
    mask_truncated: bool
    pad_id: int
    pad_multiple: int
    is_training: bool
    batches_seen: int


class TrlLoss:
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
            mask_truncated=trainer.mask_truncated_completions,
            pad_id=trainer._tokenizer.pad_token_id,
            pad_multiple=int(trainer.pad_to_multiple_of or 1),
            is_training=trainer.model.training,
            batches_seen=trainer._step,
        )

    @property
    def accumulation(self) -> int:
        """What a batch's loss is divided by."""
        return self._trainer.current_gradient_accumulation_steps if self._trainer.model.training else 1

    def logps(self, model: nn.Module, batch: Batch, packed: bool) -> Tensor:
        """(rows, completion tokens)."""
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        width = batch["completion_ids"].size(1)
        return self._trainer._score(model, ids, mask, width, packed, sampling_mask=batch.get("sampling_mask"))[0]

    def loss(
        self, model: nn.Module, batch: Batch, entropy_coef: float, router_coef: float
    ) -> tuple[Tensor, dict[str, float]]:
        """TRL's loss of this rank's batch alone, and the metrics that it logs."""
        trainer = self._trainer
        logged: dict[str, list[float]] = defaultdict(list)
        local = _LocalAccelerator(trainer.accelerator)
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
        trainer = self._trainer
        with self.policy() as policy:
            if trainer.ref_model is not None:
                yield trainer.ref_model
                return
            adapted = trainer.accelerator.unwrap_model(policy)
            with use_adapter(adapted, adapter_name="ref" if "ref" in adapted.peft_config else None):
                yield policy

    @contextmanager
    def accumulating(self, model: nn.Module) -> Iterator[None]:
        """Around a pass that is not a step's last. Under DeepSpeed, `sync_gradients` would step the optimizer."""
        accelerator = self._trainer.accelerator
        unsynchronised = nullcontext() if self._trainer.is_deepspeed_enabled else accelerator.no_sync(model)
        with swapped(accelerator, sync_gradients=False), unsynchronised:
            yield

    def backward(self, loss: Tensor) -> None:
        options = {"scale_wrt_gas": False} if self._trainer.is_deepspeed_enabled else {}
        self._trainer.accelerator.backward(loss, **options)

    def mean_over_ranks(self, loss: Tensor) -> Tensor:
        return self._trainer.accelerator.reduce(loss, "mean")


class _LocalAccelerator:
    """Keeps the metrics in TRL's loss on this rank. Its gathers need equal rows on all ranks, which passes lack."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.num_processes, self.sync_gradients = accelerator.num_processes, accelerator.sync_gradients
        self.autocast, self.device = accelerator.autocast, accelerator.device
        self.is_main_process = accelerator.is_main_process

    def gather(self, tensor: Tensor) -> Tensor:
        return tensor

    gather_for_metrics = gather

    def reduce(self, tensor: Tensor, reduction: str) -> Tensor:
        return tensor
