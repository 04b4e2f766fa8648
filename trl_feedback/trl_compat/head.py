"""Reaches into TRL's fused head, for losses over the whole vocabulary that never hold its logits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput
from trl.kernels.chunked_divergence import ChunkedDivergenceFunction
from trl.trainer import utils

from .patching import backbone_of, swapped

T = TypeVar("T")
_LOG_PROBS = utils._ChunkedLogProbFunction
_OPTIONAL_OUTPUTS = 5  # of that function, after the log-probabilities


class Head(NamedTuple):
    """The distributions of some tokens, as what the logits would be computed from."""

    hidden: Tensor  # (tokens, features)
    weight: Tensor
    bias: Tensor | None
    temperature: float
    tile: int
    softcap: float | None
    scale: float

    def copied(self) -> "Head":
        """The same, for use after the forward pass, at whose end gathered weights may be freed."""
        return self._replace(weight=self.weight.clone(), bias=None if self.bias is None else self.bias.clone())

    def entropy(self) -> Tensor:
        """Each token's entropy. Call it only inside `at_head`, where ZeRO-3 has gathered the weight."""
        labels = torch.zeros(len(self.hidden), dtype=torch.long, device=self.hidden.device)
        return _LOG_PROBS.apply(*self[:3], labels, *self[3:], ("log_probs", "entropy"), None, None)[1]

    def divergence_from(self, teacher: "Head", mixture: float) -> Tensor:
        """Each token's divergence. `mixture` is 1 for KL(self || teacher), and 0.5 for Jensen-Shannon's."""
        transforms = (self.scale, self.softcap, teacher.scale, teacher.softcap)
        return ChunkedDivergenceFunction.apply(*self[:3], *teacher[:3], mixture, self.temperature, *transforms)[0]


class Reading(Generic[T]):
    """Holds what `at_head` has read, once the forward pass has run."""

    value: T


@contextmanager
def at_head(
    model: PreTrainedModel, places: Tensor, read: Callable[[Head], T], scores: bool = True
) -> Iterator[Reading[T]]:
    """Calls `read` during the one forward pass inside the block, which is where ZeRO-3 can follow its gradient.

    Args:
        places: (tokens,), among the last hidden states, flattened.
        scores: Whether the pass's own log-probabilities are needed. If not, they are 0.
    """
    reading, states = Reading[T](), []

    def keep(module: nn.Module, args: object, output: ModelOutput) -> None:
        states.append(output["last_hidden_state"])

    def apply(
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        temperature: float,
        tile: int,
        softcap: float | None,
        scale: float,
        *others: object,
    ) -> object:
        chosen = states.pop().flatten(0, 1)[places].to(hidden)
        reading.value = read(Head(chosen, weight, bias, temperature, tile, softcap, scale))
        if scores:
            return _LOG_PROBS.apply(hidden, weight, bias, labels, temperature, tile, softcap, scale, *others)
        return hidden.new_zeros(len(hidden), dtype=torch.float32), *[None] * _OPTIONAL_OUTPUTS

    with (
        backbone_of(model).register_forward_hook(keep),
        swapped(utils, _ChunkedLogProbFunction=SimpleNamespace(apply=apply)),
    ):
        yield reading
