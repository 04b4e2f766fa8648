"""Turns one generation's attempts into forward and backward passes through TRL's loss."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...packing.trie import round_up
from ...rollouts.metrics import merge_passes
from ...rollouts.tree import Attempt, Group, attempts_of
from ..bridge.patching import swapped
from ..bridge.ranks import Ranks
from .normalisers import Totals
from .planning import Unit, deal_batches, split_evenly
from .scoring import Scorer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generation:
    """What is trained on until the next sampling: `steps_per_generation` batches, the same on all ranks."""

    batches: list[list[Unit]]
    budget: int


@dataclass(frozen=True)
class Work:
    """This rank's passes for one call of `compute_loss`."""

    passes: Sequence[Sequence[Unit]]
    totals: Totals
    records: list[tuple[int, dict[str, float]]]  # each pass's size and metrics, shared by the calls of one plan
    is_last: bool


class Updater:
    def __init__(self, trainer: Any, ranks: Ranks, scorer: Scorer) -> None:
        self._trainer = trainer
        self._ranks = ranks
        self._scorer = scorer
        self._warned_of_long_row = False

    def prepare(self, trees: Sequence[Group]) -> Generation:
        """Score what the loss needs, and deal the rows into batches. A collective."""
        trainer, args = self._trainer, self._trainer.args
        training = trainer.model.training
        rows = [attempt for attempt in attempts_of(trees) if attempt.objective == "grpo"]
        needed = [row for row in rows if self._is_needed(row)]
        budget = self._budget(trees, needed)
        cycle = args.steps_per_generation * args.num_iterations
        if training and args.gradient_accumulation_steps % cycle != 0:
            self._scorer.store_old(needed, budget)
        pairs: list[Unit] = [(attempt, attempt.rival) for attempt in attempts_of(trees) if attempt.rival]
        paired = [row for pair in pairs for row in pair]
        self._scorer.store_reference((needed if trainer.beta != 0.0 else []) + paired, budget)
        singles: list[Unit] = [(row,) for row in rows]
        if not training:
            return Generation([singles + pairs], budget)
        return Generation([a + b for a, b in zip(self._deal(singles), self._deal(pairs), strict=True)], budget)

    def _budget(self, trees: Sequence[Group], rows: Sequence[Attempt]) -> int:
        args = self._trainer.args
        if args.max_tokens_per_pass is None:
            size = args.per_device_train_batch_size if self._trainer.model.training else args.per_device_eval_batch_size
            completion = args.max_completion_length or max(len(row.sample.ids) for row in attempts_of(trees))
            prompt, multiple = max(len(tree.prompt_ids) for tree in trees), self._trainer.pad_to_multiple_of or 1
            return int(size * (round_up(prompt, multiple) + round_up(completion, multiple)))
        longest = max((len(row.group.prompt_ids) + len(row.sample.ids) for row in rows), default=0)
        if longest > args.max_tokens_per_pass and not self._warned_of_long_row and self._ranks.index == 0:
            self._warned_of_long_row = True
            logger.warning(
                f"A row of {longest} tokens exceeds max_tokens_per_pass={args.max_tokens_per_pass}. Such rows get a "
                "pass to themselves. To bound them, lower max_context_length."
            )
        return int(args.max_tokens_per_pass)

    def _deal(self, units: list[Unit]) -> list[list[Unit]]:
        """Shuffle and deal as TRL does, so that one turn on one process gives TRL's batches."""
        args = self._trainer.args
        size, step = args.steps_per_generation, self._trainer._step
        if not units:
            return [[] for _ in range(size)]
        start = step - step % (size * args.num_iterations)
        starts = range(start, start + size * args.num_iterations, size)
        steps = [sum((first + batch) // args.gradient_accumulation_steps for first in starts) for batch in range(size)]
        shuffled = [units[index] for index in self._ranks.from_first(lambda: torch.randperm(len(units)).tolist())]
        return deal_batches(shuffled, [self._tokens([unit]) for unit in shuffled], steps)

    def _trained_tokens(self, row: Attempt) -> int:
        if row.sample.is_masked(self._trainer.mask_truncated_completions):
            return 0
        return len(row.sample.ids) if row.sample.written is None else int(row.sample.written.sum())

    def _tokens(self, units: Sequence[Unit]) -> int:
        return sum(self._trained_tokens(row) for unit in units for row in unit)

    def _is_needed(self, row: Attempt) -> bool:
        trainer = self._trainer
        needs_all = trainer.beta != 0.0 or trainer.entropy_coef != 0.0 or not trainer.args.skip_zero_advantage
        return self._trained_tokens(row) > 0 and (needs_all or row.advantage != 0.0)

    def plan(self, generation: Generation, first: int, most: int) -> list[Work]:
        """Plan up to `most` batches of one optimizer step, from `first`, and return the work for each.

        Batches are pooled where the loss allows, so that the rows of a tree stay together and share their prefixes.
        """
        trainer = self._trainer
        is_mean_per_batch = trainer.loss_type == "bnpo" or trainer.entropy_coef != 0.0
        batches = generation.batches[first : first + (1 if is_mean_per_batch else most)]
        everything, all_pairs = _by_kind(generation.batches)
        pool, pairs = _by_kind(batches)
        totals = Totals(
            rows_per_batch=len(everything) / len(generation.batches),
            batch_tokens=self._tokens(pool),
            generation_tokens=self._tokens(everything),
            ranks=self._ranks.count,
            pairs_per_batch=len(all_pairs) / len(generation.batches),
        )
        needed = [unit for unit in pool if self._is_needed(unit[0])]
        plan = self._scorer.plan([needed, pairs], generation.budget, len(batches))
        parts = split_evenly(plan[self._ranks.index], len(batches))
        records: list[tuple[int, dict[str, float]]] = []
        return [Work(passes, totals, records, index == len(parts)) for index, passes in enumerate(parts, 1)]

    def run(self, model: Any, work: Work) -> Tensor:
        """Run the passes. Every backward but the last is done here; the last is the caller's, on the result."""
        trainer, records = self._trainer, work.records
        earlier = torch.zeros((), device=trainer.accelerator.device)
        for units in work.passes[:-1]:
            with self._accumulating(model):
                loss = self._loss(model, units, work.totals, records)
                if loss.requires_grad:
                    options = {"scale_wrt_gas": False} if trainer.is_deepspeed_enabled else {}
                    trainer.accelerator.backward(loss, **options)
            earlier += loss.detach()
        loss = self._loss(model, work.passes[-1], work.totals, records)
        if work.is_last:
            self._report(self._ranks.concatenate(records))
        # In evaluation accelerate drops the losses of a ragged batch's last ranks, so each reports the mean of all.
        return loss + earlier if trainer.model.training else trainer.accelerator.reduce(loss + earlier, "mean")

    def _report(self, records: list[tuple[int, dict[str, float]]]) -> None:
        metrics = merge_passes(records)
        if "policy_loss" in metrics:
            metrics["policy_loss"] = sum(record.get("policy_loss", 0.0) for _, record in records) / self._ranks.count
        self._trainer._record(metrics)

    @contextmanager
    def _accumulating(self, model: Any) -> Iterator[None]:
        """Under DeepSpeed, a backward pass with `sync_gradients` set also takes an optimizer step."""
        accelerator = self._trainer.accelerator
        with swapped(accelerator, sync_gradients=False):
            if self._trainer.is_deepspeed_enabled:
                yield
            else:
                with accelerator.no_sync(model):
                    yield

    def _loss(
        self, model: Any, units: Sequence[Unit], totals: Totals, records: list[tuple[int, dict[str, float]]]
    ) -> Tensor:
        trainer = self._trainer
        batch = self._scorer.batch([row for unit in units for row in unit])
        if not units:
            return self._scorer.logps(model, batch).sum() * 0.0
        if len(units[0]) == 2:
            loss, pair_metrics = self._pair_loss(model, batch)
            records.append((len(units), pair_metrics))
            return loss * totals.pair_share(len(units))
        tokens = self._tokens(units)
        batch["num_items_in_batch"] = torch.tensor(totals.generation_tokens, device=trainer.accelerator.device)
        weight = totals.weight(trainer.loss_type, len(units), tokens)
        metrics: dict[str, list[float]] = defaultdict(list)
        with swapped(
            trainer,
            accelerator=_LocalAccelerator(trainer.accelerator),
            _metrics={"train": metrics, "eval": metrics},
            # The entropy bonus is a mean over tokens whatever the loss type, so it needs a weight of its own.
            entropy_coef=trainer.entropy_coef * totals.token_share(tokens) / weight,
        ):
            loss = trainer._compute_loss(model, batch)
        if trainer.entropy_coef != 0.0:
            metrics.update(entropy_coef=[trainer.entropy_coef], policy_loss=[metrics["policy_loss"][-1] * weight])
        records.append((tokens, {name: values[-1] for name, values in metrics.items()}))
        return loss * weight

    def _pair_loss(self, model: Any, batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, float]]:
        """Rows alternate between preferred attempts and their rivals."""
        trainer, mask = self._trainer, batch["completion_mask"]
        scores = ((self._scorer.logps(model, batch) - batch["ref_per_token_logps"]) * mask).sum(1) / mask.sum(1)
        loss, metrics = trainer._pair_loss(scores[0::2], scores[1::2])
        return loss / (trainer.current_gradient_accumulation_steps if trainer.model.training else 1), metrics


def _by_kind(batches: Sequence[Sequence[Unit]]) -> tuple[list[Unit], list[Unit]]:
    """GRPO's rows, and the pairs. Each kind has its own normaliser."""
    units = [unit for batch in batches for unit in batch]
    return [unit for unit in units if len(unit) == 1], [unit for unit in units if len(unit) == 2]


class _LocalAccelerator:
    """Keeps the metrics in TRL's loss on this rank. Its gathers need equal rows on all ranks, which passes lack."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def gather(self, tensor: Tensor) -> Tensor:
        return tensor

    def reduce(self, tensor: Tensor, reduction: str) -> Tensor:
        return tensor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._accelerator, name)
