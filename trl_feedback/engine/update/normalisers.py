"""The weights that make TRL's per-pass losses add up to the loss of the whole step, however the step is split."""

from dataclasses import dataclass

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
        """What turns a mean over one pass's tokens into its part of the mean over the batch, once ranks average."""
        return self.ranks * tokens / max(self.batch_tokens, 1)

    def unit_share(self, units: int) -> float:
        return self.ranks * units / self.units_per_batch

    def size(self, loss_type: str) -> float:
        """What a batch's loss is a mean over."""
        return max(self.units_per_batch if loss_type in _BY_ROWS else self.batch_tokens, 1)

    def weight(self, loss_type: str, rows: int, tokens: int) -> float:
        """The factor on TRL's loss for a pass with this many rows and trained tokens."""
        if loss_type in _BY_GENERATION_TOKENS:
            return 1.0  # TRL divides by `generation_tokens`, which it is given
        return self.unit_share(rows) if loss_type in _BY_ROWS else self.token_share(tokens)
