"""What is minimised. A micro-batch holds the units of one objective, and its loss is its share of the step's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ...rollouts.tree import Group, attempts_of
from .batches import trained_mask
from .planning import Unit
from .scoring import Scorer

_BY_GENERATION_TOKENS = ("dapo", "cispo", "vespo")
_BY_ROWS = ("grpo", "dr_grpo", "sapo", "luspo")
LOSS_TYPES = (*_BY_GENERATION_TOKENS, *_BY_ROWS, "bnpo")


@dataclass(frozen=True)
class Totals:
    """One objective's counts over all ranks. They include rows that are skipped to save time, but no pruned ones."""

    units_per_batch: float  # the generation's rows or pairs, over `steps_per_generation`
    batch_tokens: int
    generation_tokens: int
    ranks: int

    def token_share(self, tokens: int) -> float:
        """The factor from a mean over a micro-batch's tokens to its part of the batch's, once ranks average."""
        return self.ranks * tokens / max(self.batch_tokens, 1)

    def unit_share(self, units: int) -> float:
        return self.ranks * units / self.units_per_batch

    def size(self, loss_type: str) -> float:
        """What a batch's loss is a mean over."""
        return max(self.units_per_batch if loss_type in _BY_ROWS else self.batch_tokens, 1)

    def weight(self, loss_type: str, rows: int, tokens: int) -> float:
        """The factor on TRL's loss for a micro-batch with this many rows and trained tokens."""
        if loss_type in _BY_GENERATION_TOKENS:
            return 1.0  # TRL divides by `generation_tokens`, which it is given
        return self.unit_share(rows) if loss_type in _BY_ROWS else self.token_share(tokens)


class Loss(NamedTuple):
    """One micro-batch's loss, with its metrics."""

    value: Tensor
    size: int  # what its metrics weigh beside those of other micro-batches
    metrics: dict[str, float]
    metrics_by_unit: Mapping[str, float] = {}  # which weigh as many as the micro-batch has units


class Objective(Protocol):
    """A loss over units, which are the rows that it needs together in one micro-batch."""

    def units(self, trees: Sequence[Group]) -> list[Unit]:
        """All the units that its normalisers count."""

    def needed(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        """Those of the units that can contribute to the gradient."""

    def informative(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        """Those of the units that teach something, and are not there for a regulariser alone."""
        return self.needed(units, scorer)

    def prepare(self, units: Sequence[Unit], scorer: Scorer) -> None:
        """Score what the loss needs of other models. A collective."""

    def loss(self, model: nn.Module, units: Sequence[Unit], totals: Totals, scorer: Scorer) -> Loss:
        """One micro-batch's loss. It makes exactly one forward pass of `model`, since all ranks must make as many."""

    def idle(self, model: nn.Module, scorer: Scorer) -> Tensor:
        """A loss of 0 for a rank with no units, by the same collectives as `loss`. The first objective's is used."""
        return scorer.logps(model, scorer.batch([])).sum() * 0.0


class PolicyLoss(Objective):
    """TRL's own loss, on the attempts whose objective is "grpo"."""

    def units(self, trees: Sequence[Group]) -> list[Unit]:
        return [(attempt,) for attempt in attempts_of(trees) if attempt.objective == "grpo"]

    def needed(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        settings = scorer.trl.settings
        needs_all = (
            any([settings.beta, settings.entropy_coef, settings.router_coef]) or not scorer.args.skip_zero_advantage
        )
        return [unit for unit in units if scorer.tokens([unit])] if needs_all else self.informative(units, scorer)

    def informative(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        return [unit for unit in units if unit[0].advantage != 0.0 and scorer.tokens([unit])]

    def prepare(self, units: Sequence[Unit], scorer: Scorer) -> None:
        rows = [row for (row,) in units]
        scorer.store_old(rows)
        if scorer.trl.settings.beta != 0.0:
            scorer.store_reference(rows)

    def loss(self, model: nn.Module, units: Sequence[Unit], totals: Totals, scorer: Scorer) -> Loss:
        settings, tokens = scorer.trl.settings, scorer.tokens(units)
        batch = scorer.batch([row for (row,) in units])
        batch["num_items_in_batch"] = torch.tensor(totals.generation_tokens, device=scorer.trl.device)
        weight = totals.weight(settings.loss_type, len(units), tokens)
        # The entropy bonus is a mean over tokens whatever the loss type, so it needs a weight of its own.
        entropy_coef = settings.entropy_coef * totals.token_share(tokens) / weight
        router_coef = settings.router_coef * totals.unit_share(len(units)) / weight  # and this is a mean over rows
        value, metrics = scorer.trl.loss(model, batch, entropy_coef, router_coef)
        if settings.entropy_coef != 0.0:
            metrics.update(entropy_coef=settings.entropy_coef, policy_loss=metrics["policy_loss"] * weight)
        by_row = {"aux_loss": metrics.pop("aux_loss")} if "aux_loss" in metrics else {}
        return Loss(value * weight, tokens, metrics, by_row)


@dataclass(frozen=True)
class PairLoss(Objective):
    """Prefers each attempt that has a `rival` to that rival.

    Args:
        function: From the scores of the preferred attempts and of their rivals, both (pairs,), to the mean loss and
            its metrics. A score is the mean over an attempt's tokens of `log pi - log pi_ref`.
        summed: Whether a score is the sum instead.
    """

    function: Callable[[Tensor, Tensor], tuple[Tensor, dict[str, float]]]
    summed: bool = False

    def units(self, trees: Sequence[Group]) -> list[Unit]:
        return [(attempt, attempt.rival) for attempt in attempts_of(trees) if attempt.rival]

    def needed(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        return list(units)

    def prepare(self, units: Sequence[Unit], scorer: Scorer) -> None:
        scorer.store_reference([row for pair in units for row in pair])

    def loss(self, model: nn.Module, units: Sequence[Unit], totals: Totals, scorer: Scorer) -> Loss:
        batch = scorer.batch([row for pair in units for row in pair])
        mask = trained_mask(batch)
        log_ratios = scorer.logps(model, batch) - batch["ref_per_token_logps"]
        scores = (log_ratios * mask).sum(1) / (1 if self.summed else mask.sum(1))
        value, metrics = self.function(scores[0::2], scores[1::2])
        return Loss(value / scorer.trl.accumulation * totals.unit_share(len(units)), len(units), metrics)
