"""Decides, before the first step, whether a model's prefixes can be shared."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...config import FeedbackConfig
from ...generation.loading import without_dropout
from ...packing import attention, flex, layers, probe, recurrence
from ...packing.sharing import Sharing
from ...rollouts.ranks import Ranks
from ...rollouts.tree import Attempt, Grade, Group, Sample
from ...trl_compat.loss import TrlLoss
from .batches import collate

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SharingCheck:
    """Runs a few rows through the model, plain and as a prefix tree, and sets `sharing` by the result."""

    sharing: Sharing
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    args: FeedbackConfig
    trl: TrlLoss
    ranks: Ranks

    def decide(self) -> None:
        """Turn sharing on if the model gives the same scores with it. A collective, the first time."""
        if self.sharing.decided or not self.args.share_prefixes:
            return
        reason = self._obstacle()
        self.sharing.packed, self.sharing.decided = reason is None, True
        if reason and self.ranks.index == 0:
            logger.warning(f"share_prefixes is off for this model because {reason}. Updates are slower, but the same.")

    def _obstacle(self) -> str | None:
        if self.args.neftune_noise_alpha:
            return "neftune_noise_alpha scales its noise by the length of a row"
        if reason := layers.obstacle(self.model):
            return reason
        layout = self.sharing.layout = layers.Layout.of(self.model.config)
        attention.install(self.model.config)
        if layout.convolutions:
            recurrence.install(self.model)
        findings: list[probe.Finding] = []
        if reason := _first(self.ranks.gather(lambda: self._probe(findings))):
            return reason
        variants = list(dict.fromkeys(map(flex.Variant.of, findings[0].calls)))
        is_text_only = self.model.config.get_text_config() is self.model.config
        is_uniform = len(variants) == 1 and not variants[0].has_sinks
        self.sharing.decodes = layout.is_plain and is_text_only and is_uniform
        if self.trl.device.type == "cuda":
            self.try_flex(variants)
        return None

    @property
    def _dtype(self) -> torch.dtype:
        if self.args.bf16:
            return torch.bfloat16
        return torch.float16 if self.args.fp16 else self.model.dtype

    def try_flex(self, variants: Sequence[flex.Variant]) -> None:
        def check() -> str | None:
            return _first([flex.obstacle(variant, self._dtype, self.trl.device) for variant in variants])

        reason = _first(self.ranks.gather(check))
        if reason is None:
            self.sharing.kind = flex.FlexTrieAttention
        elif self.ranks.index == 0:
            logger.warning(f"Prefixes are shared without FlexAttention, which failed its check: {reason}")

    def _probe(self, findings: list[probe.Finding]) -> str | None:
        ordinary = set(range(len(self.tokenizer))) - set(self.tokenizer.added_tokens_decoder)
        sequences = probe.rows(sorted(ordinary))
        group = Group({}, "", sequences[0][: probe.STEM])
        rows = [Attempt(group, Sample(ids[probe.STEM :], ""), Grade((None,))) for ids in sequences]
        batch = {key: tensor.to(self.trl.device) for key, tensor in collate(rows, 0, None, False).items()}
        try:
            with self.trl.policy() as model, without_dropout(model):
                plain, packed = (partial(self.trl.logps, model, batch, is_packed) for is_packed in (False, True))
                findings.append(probe.compare(sequences, plain, packed, is_exact=self._dtype == torch.float32))
                return findings[0].difference
        except (RuntimeError, TypeError, ValueError, IndexError) as failure:
            return f"it cannot run a prefix tree ({failure})"


def _first(reasons: list[str | None]) -> str | None:
    return next(filter(None, reasons), None)
