"""The divergence from the teacher, in the same forward pass as TRL's loss."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ..rollouts.tree import Attempt, Group, Ids, attempts_of
from ..trainer.update.batches import trained_mask
from ..trainer.update.objectives import Loss, PolicyLoss, Totals
from ..trainer.update.planning import Unit
from ..trainer.update.scoring import Scorer
from ..trl_compat.head import Head, Reading, at_head
from ..trl_compat.loss import Batch
from ..trl_compat.teacher_model import TeacherModel
from .config import MIXTURES, SelfDistillationConfig

T = TypeVar("T")
_ENTROPY, _CONFIDENCE = "teacher_entropy", "teacher_confidence"


@dataclass(frozen=True)
class Distillation(PolicyLoss):
    """The divergence from the teacher, added to TRL's loss, which gives distilled attempts shaping and regularisers.

    Every micro-batch runs the teacher and the divergence, on a filler if need be: under ZeRO-3 both are collectives.
    """

    policy: PreTrainedModel
    teacher: TeacherModel
    contexts: Mapping[Attempt, Ids]
    args: SelfDistillationConfig

    def units(self, trees: Sequence[Group]) -> list[Unit]:
        return [(attempt,) for attempt in attempts_of(trees) if attempt.objective]

    def informative(self, units: Sequence[Unit], scorer: Scorer) -> list[Unit]:
        taught = (unit for unit in units if unit[0].advantage != 0.0 or unit[0] in self.contexts)
        return [unit for unit in taught if scorer.tokens([unit])]

    def prepare(self, units: Sequence[Unit], scorer: Scorer) -> None:
        super().prepare(units, scorer)
        rows = [row for (row,) in units if row in self.contexts]
        if rows and self.args.routed and self.args.teacher_entropy_coef:
            self._store_confidence(rows, scorer)

    def loss(self, model: nn.Module, units: Sequence[Unit], totals: Totals, scorer: Scorer) -> Loss:
        rows = [row for (row,) in units]
        taught = [row for row in rows if row in self.contexts]
        batch = scorer.batch(rows)
        is_taught = torch.tensor([row in self.contexts for row in rows], device=scorer.trl.device)
        chosen = trained_mask(batch).bool() & is_taught[:, None]
        places = scorer.places(batch)[chosen]
        with self._comparing(taught, places, scorer) as divergence:
            trls = super().loss(model, units, totals, scorer)
        weights = self._importance(batch, scorer.trl.latest_logps)[chosen] * _confidence(taught, scorer)
        total = (divergence.value * weights).sum() if taught else divergence.value.sum() * 0.0
        batches = scorer.args.batches_per_generation if scorer.trl.settings.is_training else 1
        tokens_per_step = max(totals.generation_tokens, 1) * scorer.trl.accumulation / batches
        metrics = trls.metrics | {"distillation/loss": total.item() / trls.size}
        return trls._replace(value=trls.value + total * totals.ranks / tokens_per_step, metrics=metrics)

    def idle(self, model: nn.Module, scorer: Scorer) -> Tensor:
        with self._comparing([], torch.zeros(0), scorer) as divergence:
            zero = super().idle(model, scorer)
        return zero + divergence.value.sum() * 0.0

    def _comparing(
        self, taught: Sequence[Attempt], places: Tensor, scorer: Scorer
    ) -> AbstractContextManager[Reading[Tensor]]:
        """Run the teacher, and compare the policy with it during the forward pass inside this block."""
        keep = Head.copied if self.teacher.frees_weights else lambda head: head
        teacher = self._ask_teacher(scorer.batch(self._as_teacher_sees(taught)), keep, scorer)
        if not taught:
            places = torch.zeros(1, dtype=torch.long, device=scorer.trl.device)
        divergence = partial(Head.divergence_from, teacher=teacher, mixture=MIXTURES[self.args.divergence])
        return at_head(self.policy, places, divergence)

    def _as_teacher_sees(self, rows: Sequence[Attempt]) -> list[Attempt]:
        return [Attempt(replace(row.group, prompt_ids=self.contexts[row]), row.sample, row.grade) for row in rows]

    def _ask_teacher(self, batch: Batch, read: Callable[[Head], T], scorer: Scorer) -> T:
        """Run the teacher, and return what `read` makes of its distributions for the batch's trained tokens."""
        places = scorer.places(batch)[trained_mask(batch).bool()]
        with self.teacher.running() as model, at_head(self.teacher.model, places, read, scores=False) as reading:
            scorer.logps(model, batch)
        return reading.value

    def _importance(self, batch: Batch, logps: Tensor) -> Tensor:
        """Each token's weight, `min(pi / pi_sampling, cap)`. It is 1 while the policy is the one that sampled."""
        sampled = batch.get("old_per_token_logps", logps)
        if self.args.vllm_importance_sampling_correction:
            sampled = batch.get("sampling_per_token_logps", sampled)
        return (logps - sampled).nan_to_num().exp().clamp(max=self.args.max_importance_weight)

    def _store_confidence(self, rows: Sequence[Attempt], scorer: Scorer) -> None:
        """Keep `exp(-coef * entropy)` on each row, scaled to a mean of 1 over all distilled tokens. A collective."""

        def entropies(batch: Batch) -> Tensor:
            mask, values = trained_mask(batch).bool(), self._ask_teacher(batch, Head.entropy, scorer)
            return values.new_zeros(mask.shape).masked_scatter(mask, values)

        seen = self._as_teacher_sees(rows)
        scorer.store(_ENTROPY, entropies, seen)
        weights = [np.exp(-self.args.teacher_entropy_coef * row.scores[_ENTROPY].astype(np.float64)) for row in seen]
        mean = np.concatenate(weights).mean()
        for row, own in zip(rows, weights, strict=True):
            row.scores[_CONFIDENCE] = (own / mean).astype(np.float32)


def _confidence(taught: Sequence[Attempt], scorer: Scorer) -> Tensor | float:
    if not taught or _CONFIDENCE not in taught[0].scores:
        return 1.0
    return torch.as_tensor(np.concatenate([row.scores[_CONFIDENCE] for row in taught]), device=scorer.trl.device)
