"""Runs rows through a model without a gradient: the old policy and the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from ...config import FeedbackConfig
from ...packing.sharing import Sharing
from ...rollouts.ranks import Ranks
from ...rollouts.tree import Attempt, Floats
from ...trl_compat.loss import Batch, TrlLoss, whole_rows
from .batches import collate, filler
from .planning import MicroBatch, Unit, plan_micro_batches


@dataclass(frozen=True)
class Scorer:
    """Cuts rows into micro-batches of at most `budget` tokens, collates them, and scores them with a model."""

    trl: TrlLoss
    args: FeedbackConfig
    sharing: Sharing
    ranks: Ranks
    budget: int

    def batch(self, rows: Sequence[Attempt]) -> Batch:
        """TRL's loss inputs for these rows, or for a filler row if there are none."""
        settings = self.trl.settings
        batch = collate(
            rows or [filler(settings.pad_id)], settings.pad_id, settings.pad_multiple, self.trl.mask_truncated
        )
        return {key: tensor.to(self.trl.device) for key, tensor in batch.items()}

    def logps(self, model: nn.Module, batch: Batch) -> Tensor:
        """The completions' log-probabilities, of shape (rows, completion tokens)."""
        return self.trl.logps(model, batch, self.sharing.packed)

    def places(self, batch: Batch) -> Tensor:
        """The hidden state from which each completion token is predicted, of shape (rows, completion tokens)."""
        return self.sharing.places(*whole_rows(batch))

    def tokens(self, units: Sequence[Unit]) -> int:
        """How many of the units' tokens are trained on."""
        return sum(row.sample.trained_tokens(self.trl.mask_truncated) for unit in units for row in unit)

    def plan(self, kinds: Sequence[Sequence[Unit]], at_least: int = 1) -> list[list[MicroBatch]]:
        return plan_micro_batches(
            kinds, self.budget, self.sharing.packed, self.ranks.count, at_least, self.sharing.multiple
        )

    def store_old(self, rows: Sequence[Attempt]) -> None:
        """Keep the policy's present scores of the rows, if it will have moved before they are trained on."""
        uses = self.args._uses_per_generation
        if rows and self.trl.settings.is_training and self.args.gradient_accumulation_steps % uses != 0:
            with self.trl.policy() as model:
                self.store("old_per_token_logps", partial(self.logps, model), rows)

    def store_reference(self, rows: Sequence[Attempt]) -> None:
        if rows:
            with self.trl.reference() as model:
                self.store("ref_per_token_logps", partial(self.logps, model), rows)

    def store(self, key: str, score: Callable[[Batch], Tensor], rows: Sequence[Attempt]) -> None:
        """Score `rows` and keep the result on each, on all ranks, since any rank may train any row. A collective."""
        plan = self.plan([[(row,) for row in rows]])
        scores: list[Floats] = []
        for micro_batch in plan[self.ranks.index]:
            mine = [row for (row,) in micro_batch.units]
            logps = score(self.batch(mine)).float().cpu().numpy()
            scores += [logps[index, : len(row.sample.ids)].copy() for index, row in enumerate(mine)]
        in_order = [row for micro_batches in plan for micro_batch in micro_batches for (row,) in micro_batch.units]
        for row, values in zip(in_order, self.ranks.concatenate(scores), strict=True):
            row.scores[key] = values
