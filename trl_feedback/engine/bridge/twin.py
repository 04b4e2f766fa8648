"""A second set of the policy's trained weights, which is run and never trained: a model, or with PEFT an adapter."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from accelerate.utils import is_peft_model
from torch import nn
from transformers import PreTrainedModel
from transformers.integrations import is_deepspeed_zero3_enabled
from trl.models import prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head, use_adapter

from ...support.records import Column
from .sampling.alarm import claim_weights
from .trainer import TrlTrainer

_ADAPTER = "teacher"


class Twin:
    """Its weights mean nothing until they are set. Building it is a collective."""

    model: PreTrainedModel

    def __init__(self, trainer: TrlTrainer) -> None:
        self._policy: Column = trainer.model
        self._is_adapter = is_peft_model(trainer.model)
        with torch.random.fork_rng(devices=[]):
            if self._is_adapter:
                self.model = self._runner = _with_second_adapter(trainer.model)
            else:
                self.model, self._runner = _second_model(trainer)
        if is_deepspeed_zero3_enabled():
            claim_weights(self.model)

    def pairs(self) -> dict[str, tuple[nn.Parameter, nn.Parameter]]:
        """The policy's weight and the twin's, by the name of the former."""
        ours, theirs = dict(self.model.named_parameters()), dict(self._policy.named_parameters())
        if not self._is_adapter:
            return {name: (parameter, ours[name]) for name, parameter in theirs.items()}
        active = f".{self._policy.active_adapter}."
        twins = {name: f"{name}.".replace(active, f".{_ADAPTER}.")[:-1] for name in theirs if active in f"{name}."}
        return {name: (theirs[name], ours[twin]) for name, twin in twins.items()}

    def copy_buffers(self) -> None:
        for name, buffer in () if self._is_adapter else self._policy.named_buffers():
            self.model.get_buffer(name).data = buffer.detach().clone()

    @contextmanager
    def running(self) -> Iterator[nn.Module]:
        with torch.no_grad(), use_adapter(self._policy, _ADAPTER) if self._is_adapter else nullcontext():
            yield self._runner


def _with_second_adapter(model: Column) -> Column:
    """The model goes on saving only the adapters that it had."""
    if _ADAPTER not in model.peft_config:
        model.save_pretrained = partial(model.save_pretrained, selected_adapters=list(model.peft_config))
        model.add_adapter(_ADAPTER, copy.deepcopy(model.peft_config[model.active_adapter]))
    for name, parameter in model.named_parameters():
        if _ADAPTER in name.split("."):
            parameter.requires_grad_(False)
    return model


def _second_model(trainer: TrlTrainer) -> tuple[PreTrainedModel, nn.Module]:
    """The model, and what to call. It is prepared as TRL prepares a reference policy."""
    policy = trainer.model
    model = type(policy)._from_config(copy.deepcopy(policy.config), dtype=policy.dtype).eval()
    add_fused_lm_head(model, trainer.temperature, trainer.args.cast_lm_head_to_fp32)
    if not trainer.is_deepspeed_enabled:
        return model, trainer.accelerator.prepare_model(model.requires_grad_(False), evaluation_mode=True)
    return model, prepare_deepspeed(model, trainer.accelerator)
