"""Scores rows without a gradient: the old and reference policies, and the start-up check of prefix sharing."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.utils import use_adapter

from ...packing import attention, flex, probe
from ...packing.tree_attention import TrieAttention
from ...rollouts.tree import Attempt, Grade, Group, Sample
from ..bridge.patching import swapped
from ..bridge.ranks import Ranks
from .batches import collate, filler
from .planning import Unit, plan_passes

logger = logging.getLogger(__name__)


class Scorer:
    def __init__(self, trainer: Any, ranks: Ranks) -> None:
        self._trainer = trainer
        self._ranks = ranks
        self.packed = False
        self.kind: type[TrieAttention] = TrieAttention
        self._packing_decided = not trainer.args.share_prefixes

    def batch(self, rows: Sequence[Attempt]) -> dict[str, Tensor]:
        """TRL's loss inputs for these rows, or for a filler row if there are none."""
        trainer = self._trainer
        pad_id = trainer._tokenizer.pad_token_id
        batch = collate(
            rows or [filler(pad_id)], pad_id, trainer.pad_to_multiple_of, trainer.mask_truncated_completions
        )
        return {key: tensor.to(trainer.accelerator.device) for key, tensor in batch.items()}

    def plan(self, kinds: Sequence[Sequence[Unit]], budget: int, at_least: int = 1) -> list[list[Sequence[Unit]]]:
        multiple = self._trainer.pad_to_multiple_of or 1
        return plan_passes(kinds, budget, self.packed, self._ranks.count, at_least, multiple)

    def logps(self, model: Any, batch: dict[str, Tensor]) -> Tensor:
        """(rows, completion tokens)."""
        logps, _, _ = self._trainer._get_per_token_logps_and_entropies(
            model,
            torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1),
            torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1),
            batch["completion_ids"].size(1),
            sampling_mask=batch.get("sampling_mask"),
        )
        return logps

    def store_old(self, rows: Sequence[Attempt], budget: int) -> None:
        self._store("old_per_token_logps", self._trainer.model, rows, budget)

    def store_reference(self, rows: Sequence[Attempt], budget: int) -> None:
        trainer = self._trainer
        if trainer.ref_model is not None or not rows:
            self._store("ref_per_token_logps", trainer.ref_model, rows, budget)
            return
        model = trainer.accelerator.unwrap_model(trainer.model)
        with use_adapter(model, adapter_name="ref" if "ref" in model.peft_config else None):
            self._store("ref_per_token_logps", trainer.model, rows, budget)

    def _store(self, key: str, model: Any, rows: Sequence[Attempt], budget: int) -> None:
        """Score `rows` and keep the result on each, on all ranks, since any rank may train any row. A collective."""
        if not rows:
            return
        plan = self.plan([[(row,) for row in rows]], budget)
        scores = []
        with self._no_grad():
            for units in plan[self._ranks.index]:
                mine = [row for (row,) in units]
                logps = self.logps(model, self.batch(mine)).float().cpu().numpy()
                scores += [logps[index, : len(row.sample.ids)].copy() for index, row in enumerate(mine)]
        planned = [row for passes in plan for units in passes for (row,) in units]
        for row, score in zip(planned, self._ranks.concatenate(scores), strict=True):
            row.scores[key] = score

    @contextmanager
    def _no_grad(self) -> Iterator[None]:
        trainer = self._trainer
        with torch.no_grad(), disable_gradient_checkpointing(trainer.model, trainer.args.gradient_checkpointing_kwargs):
            yield

    def decide_packing(self) -> None:
        """Turn prefix sharing on if the model gives the same scores with it. A collective, the first time."""
        if self._packing_decided:
            return
        self._packing_decided = True
        reason = attention.obstacle(self._trainer.model.config)
        if self._trainer.args.neftune_noise_alpha:
            reason = "neftune_noise_alpha scales its noise by the length of a row"
        if not reason and self._trainer.accelerator.device.type == "cuda":
            self._try_flex()
        reason = reason or next(filter(None, self._ranks.gather(self._probe)), "")
        self.packed = not reason
        if reason and self._ranks.index == 0:
            logger.warning(f"share_prefixes is off for this model because {reason}. Updates are slower, but the same.")

    def _try_flex(self) -> None:
        model, args, device = self._trainer.model, self._trainer.args, self._trainer.accelerator.device
        dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else model.dtype
        reasons = self._ranks.gather(lambda: flex.obstacle(*attention.head_shape(model.config), dtype, device))
        if not (reason := next(filter(None, reasons), "")):
            self.kind = flex.FlexTrieAttention
        elif self._ranks.index == 0:
            logger.warning(f"Prefixes are shared without FlexAttention, which failed its check: {reason}")

    def _probe(self) -> str | None:
        model, args, tokenizer = self._trainer.model, self._trainer.args, self._trainer._tokenizer
        attention.install(model.config)
        sequences = probe.rows(sorted(set(range(len(tokenizer))) - set(tokenizer.added_tokens_decoder)))
        group = Group({}, "", sequences[0][: probe.STEM])
        attempts = [Attempt(group, Sample(ids[probe.STEM :], ""), Grade((None,))) for ids in sequences]
        with swapped(self._trainer, pad_to_multiple_of=None):
            batch = self.batch(attempts)

        def packed() -> Tensor:
            with swapped(self, packed=True):
                return self.logps(model, batch)

        modes = {module: module.training for module in model.modules()}
        model.eval()  # dropout would differ between the two runs
        is_exact = model.dtype == torch.float32 and not (args.bf16 or args.fp16)
        try:
            with self._no_grad():
                return probe.difference(sequences, lambda: self.logps(model, batch), packed, is_exact)
        except (RuntimeError, TypeError, ValueError, IndexError) as failure:
            return f"it cannot run a prefix tree ({failure})"
        finally:
            for module, training in modes.items():
                module.training = training
