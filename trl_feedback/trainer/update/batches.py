"""Turns attempts into the padded tensors that TRL's loss reads."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from trl.trainer.utils import pad

from ...rollouts.tree import Attempt, Grade, Group, Ids, Sample


def collate(rows: Sequence[Attempt], pad_id: int, multiple: int | None, mask_truncated: bool) -> dict[str, Tensor]:
    """TRL's loss inputs for these rows. Prompts are padded on the left and completions on the right, as in TRL."""

    def stack(arrays: Iterable[NDArray[np.generic]], value: int = 0, side: str = "right") -> Tensor:
        padded = pad(list(map(torch.from_numpy, arrays)), value, side, multiple)
        return padded if padded.is_floating_point() else padded.long()

    samples = [row.sample for row in rows]
    prompts = stack((row.prompt_ids for row in rows), pad_id, "left")
    completions = stack((sample.ids for sample in samples), pad_id)
    batch = {
        "prompt_ids": prompts,
        "prompt_mask": _mask([len(row.prompt_ids) for row in rows], prompts.size(1)).flip(1),
        "completion_ids": completions,
        "completion_mask": _mask(
            [0 if s.is_masked(mask_truncated) else len(s.ids) for s in samples], completions.size(1)
        ),
        "advantages": torch.tensor([row.advantage for row in rows], dtype=torch.float32),
    }
    for key in rows[0].scores:
        if all(key in row.scores for row in rows):
            batch[key] = stack(row.scores[key] for row in rows)
    if samples[0].logprobs is not None:
        batch["sampling_per_token_logps"] = stack(sample.logprobs for sample in samples if sample.logprobs is not None)
    if any(sample.written is not None for sample in samples):  # one environment may have tools, and another none
        batch["tool_mask"] = stack((np.ones_like(s.ids) if s.written is None else s.written for s in samples), 1)
    if samples[0].support is not None:
        batch["sampling_mask"] = stack((_rectangle(*sample.support) for sample in samples if sample.support), -1)
    return batch


def trained_mask(batch: dict[str, Tensor]) -> Tensor:
    """The mask of what the policy wrote and the loss counts, of shape (rows, completion tokens)."""
    return batch["completion_mask"] * batch.get("tool_mask", 1)


def _mask(lengths: Sequence[int], width: int) -> Tensor:
    return (torch.arange(width) < torch.tensor(lengths)[:, None]).long()


def _rectangle(ids: Ids, counts: Ids) -> Ids:
    """Rows of unequal length, given end to end, as one array that is padded with -1."""
    rectangle = np.full((len(counts), counts.max()), -1, np.int32)
    rectangle[np.arange(counts.max()) < counts[:, None]] = ids
    return rectangle


def filler(token: int) -> Attempt:
    """The smallest row. A rank with no work still runs the model, because the other ranks need its shards."""
    ids, zero = np.array([token], np.int32), np.zeros(1, np.float32)
    scores = {"old_per_token_logps": zero, "ref_per_token_logps": zero}
    return Attempt(Group({}, "", ids), Sample(ids, "", logprobs=zero), Grade((None,)), scores=scores)
