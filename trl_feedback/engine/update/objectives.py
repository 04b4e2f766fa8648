"""What is minimised. A pass holds the units of one objective, and its loss is that pass's share of the step's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ...rollouts.tree import Group, attempts_of
from .batches import trained_mask
from .normalisers import Totals
from .planning import Unit
from .scoring import Scorer


class Loss(NamedTuple):
    value: Tensor
    size: int  # what its metrics weigh beside those of other passes
    metrics: dict[str, float]
    metrics_by_unit: Mapping[str, float] = {}  # which weigh as many as the pass has units


class Objective(Protocol):
    def units(self, trees: Sequence[Group]) -> list[Unit]:
        """All that its normalisers count."""

    def needed(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        """Those that can contribute to the gradient."""

    def prepare(self, units: Sequence[Unit], scorer: Scorer) -> None:
        """Score what the loss needs of other models. A collective."""

    def loss(self, model: nn.Module, units: Sequence[Unit], totals: Totals, scorer: Scorer) -> Loss:
        """With exactly one forward pass of `model`, since every rank must make as many."""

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
        trained = [row for (row,) in units if row.sample.trained_tokens(settings.mask_truncated)]
        return [(row,) for row in trained if needs_all or row.advantage != 0.0]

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
    """

    function: Callable[[Tensor, Tensor], tuple[Tensor, dict[str, float]]]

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
        scores = (log_ratios * mask).sum(1) / mask.sum(1)
        value, metrics = self.function(scores[0::2], scores[1::2])
        return Loss(value / scorer.trl.accumulation * totals.unit_share(len(units)), len(units), metrics)
