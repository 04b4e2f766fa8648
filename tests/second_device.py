"""A stand-in for a GPU's separate memory. Tensors sent to `DEVICE` stay on the CPU, and follow CUDA's rules of mixing.

It sees calls made from Python outside the backward pass. It says nothing of CUDA's kernels, speed or memory.
"""

import os
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest
import torch
from accelerate.state import AcceleratorState
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
GPUS = torch.cuda.device_count()
_COPIES = {Tensor.copy_, Tensor.data.__set__, torch._has_compatible_shallow_copy_type}
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
_COLLECTIVES = {torch.distributed.all_reduce, torch.distributed.all_gather, torch.distributed.broadcast}


class WrongDeviceError(BaseException):
    """Not an `Exception`, so that no fallback can hide it."""


def _tensors(*trees):
    leaves = [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]
    return [tensor for tensor in leaves if not tensor.is_meta]


def _is_placed(tensor):
    return getattr(tensor.untyped_storage(), "is_placed", False)


def _place(result, placed):
    for tensor in _tensors(result):
        tensor.untyped_storage().is_placed = placed
    return result


def _move(tensor, placed, **options):
    return _place(tensor.to(**options, copy=placed != _is_placed(tensor)), placed)


class _Rules(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        placed = any(map(_is_placed, _tensors(args, kwargs)))
        if placed and func == Tensor.device.__get__:
            return DEVICE
        if func == Tensor.cpu:
            return _move(args[0], False)
        if func in (Tensor.to, Tensor.type_as) and not args[0].is_meta:
            if len(args) > 1 and isinstance(args[1], Tensor):
                return _move(args[0], _is_placed(args[1]), dtype=args[1].dtype)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **{k: v for k, v in kwargs.items() if k != "copy"})
            if device is not None and device.type == "cpu":
                return _move(args[0].clone() if kwargs.get("copy") else args[0], device == DEVICE, dtype=dtype)
        if kwargs.get("device") is not None:
            result = func(*args, **kwargs)
            if func in (torch.as_tensor, torch.asarray):  # which may share their input's memory
                result = result.clone()
            return _place(result, torch.device(kwargs["device"]) == DEVICE)
        if func in _COPIES:
            return func(*args, **kwargs)
        self._check(func, args, kwargs, placed)
        result = func(*args, **kwargs)
        return _place(result, True) if placed else result

    @staticmethod
    def _check(func, args, kwargs, placed):
        if placed and func in (Tensor.numpy, Tensor.__array__):
            raise WrongDeviceError("NumPy cannot read a tensor on the device")
        if not placed and func in _COLLECTIVES:
            raise WrongDeviceError(f"NCCL would refuse {func.__name__} of a tensor on the host")
        # Indices, and numbers that are only read, may come from the host.
        operands = _tensors(args[0], args[2:]) if func in _INDEXING else _tensors(args, kwargs)
        name = getattr(func, "__name__", "")
        is_in_place = name in ("__iadd__", "__isub__", "__imul__") or (name.endswith("_") and name[0] != "_")
        written = _tensors(args[:1]) if is_in_place else []
        if placed and not all(map(_is_placed, [tensor for tensor in operands if tensor.dim()] + written)):
            raise WrongDeviceError(f"{name} got tensors from both the device and the host")


@contextmanager
def second_device():
    """Trainers with `use_cpu=False` train on `DEVICE`, and TRL's head scores only labelled tokens, as on a GPU."""
    with (
        patch.dict(os.environ, ACCELERATE_TORCH_DEVICE=str(DEVICE)),
        patch("trl.trainer.utils._use_triton", lambda device: True),
        patch("transformers.training_args.is_torch_bf16_gpu_available", lambda: True),
        patch("torch.distributed.distributed_c10d._get_object_coll_device", lambda group: DEVICE),  # as under NCCL
        _Rules(),
    ):
        try:
            yield DEVICE
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)


def accelerator():
    """A context that gives the GPU if there is one, and otherwise the stand-in."""
    if GPUS > 1:
        pytest.skip("set CUDA_VISIBLE_DEVICES to one GPU")
    return nullcontext(torch.device("cuda", 0)) if GPUS else second_device()
