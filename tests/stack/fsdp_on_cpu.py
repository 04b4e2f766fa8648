"""Accelerate turns FSDP on only for accelerators, although PyTorch shards as well on CPUs. This lifts that check."""

import os

import torch
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState


def allow():
    start = AcceleratorState.__init__

    def init(self, *args, fsdp_plugin=None, **kwargs):
        start(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin is not None:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState._shared_state["distributed_type"] = DistributedType.FSDP

    if os.environ.get("ACCELERATE_USE_FSDP") == "true" and not torch.cuda.is_available():
        AcceleratorState.__init__ = init
