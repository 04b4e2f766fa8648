"""One generation's attempts, dealt into batches, cut into micro-batches, and run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...rollouts.metrics import Mean, merge_micro_batches
from ...rollouts.ranks import split_evenly
from ...rollouts.tree import Attempt, Group
from .objectives import Objective, Totals
from .planning import MicroBatch, Unit, deal_batches
from .scoring import Scorer

Records = list[tuple[int, dict[str, float]]]  # each micro-batch's size and metrics


class Generation:
    """What is trained on until the next sampling. It is the same on all ranks, and building it is a collective."""

    def __init__(
        self,
        trees: Sequence[Group],
        objectives: Sequence[Objective],
        scorer: Scorer,
        record: Callable[[Mapping[str, float]], None],
    ) -> None:
        self.objectives, self.scorer, self.record = objectives, scorer, record
        self.units = [objective.units(trees) for objective in objectives]
        for objective, units in zip(objectives, self.units, strict=True):
            objective.prepare(objective.needed(units, scorer), scorer)
        self._batches = [self._deal(units) for units in self.units]  # by objective, then by batch

    def informative(self) -> set[Attempt]:
        """The attempts that give a gradient, other than by a regulariser."""
        kinds = zip(self.objectives, self.units, strict=True)
        return {row for objective, units in kinds for unit in objective.informative(units, self.scorer) for row in unit}

    def _deal(self, units: list[Unit]) -> list[list[Unit]]:
        """Shuffle and deal as TRL does, so that one turn on one process gives TRL's batches."""
        scorer, args, settings = self.scorer, self.scorer.args, self.scorer.trl.settings
        size = args.batches_per_generation
        if not settings.is_training:
            return [units]
        if not units:
            return [[] for _ in range(size)]
        uses = args._uses_per_generation
        start = settings.batches_seen - settings.batches_seen % uses
        steps = [0] * size  # for each batch, the sum of the optimizer steps in which it is trained on
        for use in range(uses):
            steps[use % size] += (start + use) // args.gradient_accumulation_steps
        order = scorer.ranks.from_first(lambda: torch.randperm(len(units)).tolist())
        shuffled = [units[index] for index in order]
        return deal_batches(shuffled, [scorer.tokens([unit]) for unit in shuffled], steps)

    def plan(self, first: int, most: int) -> list["Work"]:
        """Plan up to `most` batches of one optimizer step, from `first`, and return the work for each.

        Batches are pooled where the loss allows, so that the rows of a tree stay together and share their prefixes.
        """
        scorer, settings = self.scorer, self.scorer.trl.settings
        is_mean_per_batch = settings.loss_type == "bnpo" or settings.entropy_coef != 0.0
        available = len(self._batches[0])
        count = 1 if is_mean_per_batch else min(most, available - first)
        totals, needed = [], []
        for objective, units, batches in zip(self.objectives, self.units, self._batches, strict=True):
            pool = [unit for batch in batches[first : first + count] for unit in batch]
            totals.append(Totals(len(units) / available, scorer.tokens(pool), scorer.tokens(units), scorer.ranks.count))
            needed.append(objective.needed(pool, scorer))
        mine = scorer.plan(needed, at_least=count)[scorer.ranks.index]
        records: Records = []
        return [
            Work(self, micro_batches, totals, records, number == count)
            for number, micro_batches in enumerate(split_evenly(mine, count), 1)
        ]


@dataclass(frozen=True)
class Work:
    """This rank's micro-batches for one call of `compute_loss`."""

    generation: Generation
    micro_batches: Sequence[MicroBatch]
    totals: Sequence[Totals]  # of each objective
    records: Records  # shared by every `Work` of one plan
    is_last: bool

    def run(self, model: nn.Module) -> Tensor:
        """Return the micro-batches' total loss.

        Every backward pass is done here but the last, which is the caller's.
        """
        trl = self.generation.scorer.trl
        earlier = torch.zeros((), device=trl.device)
        for micro_batch in self.micro_batches[:-1]:
            with trl.accumulating(model):
                loss = self._loss(model, micro_batch)
                if loss.requires_grad:
                    trl.backward(loss)
            earlier += loss.detach()
        total = self._loss(model, self.micro_batches[-1]) + earlier
        if self.is_last:
            self._report()
        if not trl.settings.is_training:
            total = trl.mean_over_ranks(total)
            self.generation.record({"loss": Mean(total.item(), self.totals[0].size(trl.settings.loss_type))})
        return total

    def _loss(self, model: nn.Module, micro_batch: MicroBatch) -> Tensor:
        scorer, objective = self.generation.scorer, self.generation.objectives[micro_batch.kind]
        if not micro_batch.units:
            return objective.idle(model, scorer)
        loss = objective.loss(model, micro_batch.units, self.totals[micro_batch.kind], scorer)
        self.records.extend([(loss.size, loss.metrics), (len(micro_batch.units), dict(loss.metrics_by_unit))])
        return loss.value

    def _report(self) -> None:
        ranks = self.generation.scorer.ranks
        records = ranks.concatenate(self.records)
        metrics = merge_micro_batches(records)
        if "policy_loss" in metrics:  # each micro-batch gave its share
            metrics["policy_loss"] = sum(logged.get("policy_loss", 0.0) for _, logged in records) / ranks.count
        self.generation.record(metrics)
