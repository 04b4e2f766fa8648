"""Access to weights that ZeRO-3 has spread over the ranks."""

from contextlib import AbstractContextManager, nullcontext

from torch import nn


def whole(parameter: nn.Parameter, writer: int | None) -> AbstractContextManager[object]:
    """Inside the block the parameter is whole. What the rank `writer` puts in it is kept. A collective."""
    if not hasattr(parameter, "ds_id"):
        return nullcontext()
    from deepspeed import zero

    return zero.GatheredParameters([parameter], modifier_rank=writer)
