"""A second set of the policy's trained weights, which is run and never trained: a model, or with PEFT an adapter."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, cast

import torch
from accelerate.utils import is_peft_model
from torch import nn
from transformers import PreTrainedModel
from trl.trainer.utils import add_fused_lm_head, use_adapter

from ..generation.loading import without_dropout
from ..sharding.weights import claim_weights
from .adapters import add_frozen_copy, paired_weights
from .trainer import TrlTrainer

if TYPE_CHECKING:
    from peft import PeftModel

_ADAPTER = "teacher"


class TeacherModel:
    """A copy of the policy (under PEFT, a second adapter) that gets no gradients.

    Set its weights before use. All ranks must construct it together.
    """

    model: PreTrainedModel
    _runner: nn.Module

    def __init__(self, trainer: TrlTrainer) -> None:
        self._policy = trainer.model
        self._is_adapter = is_peft_model(trainer.model)
        with torch.random.fork_rng(devices=[]):
            if self._is_adapter:
                add_frozen_copy(cast("PeftModel", self._policy), _ADAPTER)
                self.model = self._runner = self._policy
            else:
                self.model, self._runner = _second_model(trainer)
        self.is_sharded, self.frees_weights = trainer.engine.shards_weights, trainer.engine.frees_weights
        if self.is_sharded:
            claim_weights(self.model)

    def pairs(self) -> dict[str, tuple[nn.Parameter, nn.Parameter]]:
        """The policy's weight and the teacher's, by the name of the former."""
        if self._is_adapter:
            return paired_weights(cast("PeftModel", self._policy), _ADAPTER)
        ours = dict(self.model.named_parameters())
        return {name: (parameter, ours[name]) for name, parameter in self._policy.named_parameters()}

    def copy_buffers(self) -> None:
        if self._is_adapter:  # it shares the policy's
            return
        for name, buffer in self._policy.named_buffers():
            self.model.get_buffer(name).data = buffer.detach().clone()

    @contextmanager
    def running(self) -> Iterator[nn.Module]:
        adapter = use_adapter(cast("PeftModel", self._policy), _ADAPTER) if self._is_adapter else nullcontext()
        with torch.no_grad(), adapter, without_dropout(self.model):
            yield self._runner


def _second_model(trainer: TrlTrainer) -> tuple[PreTrainedModel, nn.Module]:
    """The model, and what to call. It is prepared as TRL prepares a reference policy."""
    policy = trainer.model
    model = type(policy)._from_config(copy.deepcopy(policy.config), dtype=policy.dtype).eval()
    add_fused_lm_head(model, trainer.temperature, trainer.args.cast_lm_head_to_fp32)
    return model, trainer.engine.prepare_frozen(model)
