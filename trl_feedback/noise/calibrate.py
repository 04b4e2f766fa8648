"""Measures a verifier's error rates."""

import math
import random
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..records import Options
from ..rewards import MathReward
from ..rewards.calling import RewardFunction, Rewards, apply
from .calibration import Calibration
from .examples import Labelled, Source, read_examples
from .rates import Counts

if TYPE_CHECKING:
    from transformers import PreTrainedModel, TrainerState

Verifier: TypeAlias = "RewardFunction | str | PreTrainedModel"

_BATCH = 256
_THRESHOLD_SHARE = 1 / 3


def calibrate(
    verifier: Verifier,
    dataset: Source,
    *,
    threshold: float | None = None,
    stratum_column: str | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Calibration:
    """Measure how often a verifier passes wrong answers and fails right ones.

    The intervals are exact (Clopper-Pearson) for independent examples, so they are too narrow if many share a prompt.
    Rates that sum to 1 or more are an error. Keep the data out of training.

    The columns may have their usual other names, such as `question`, `response` and `is_correct`. A label is 1 and 0 or
    -1, or a pair such as true and false, Y and N, or pass and fail.

    Args:
        verifier (`Callable`, `str` or [`~transformers.PreTrainedModel`]):
            A reward function, synchronous or not, or a reward model or its id. One that reads `completion_ids` needs
            a tokenizer, so calibrate it through the trainer's `calibration_dataset`.
        dataset ([`~datasets.Dataset`], `list[dict]` or `str`):
            Rows of `prompt`, `completion` and `label`; or of `prompt` and a gold `answer`, which is corrupted to make
            the wrong answers. It may be a file, or anything that `load_tasks` reads. Other columns reach the verifier.
        threshold (`float`, *optional*):
            The score at which an answer passes. If `None` and the scores are not all 0 or 1, the best one is chosen
            on a third of the prompts, and the rates are measured on the rest.
        stratum_column (`str`, *optional*):
            Also count the errors for each value of this column.
        confidence (`float`, *optional*, defaults to `0.95`):
            Of the intervals.
        seed (`int`, *optional*, defaults to `0`):
            For the corruptions and the split.

    Returns:
        [`Calibration`]
    """
    examples, source = read_examples(dataset, seed, own_reward=not isinstance(verifier, MathReward))
    check_examples(examples, stratum_column, confidence)
    return measure(examples, score(verifier, examples), source, threshold, stratum_column, confidence, seed)


def check_examples(examples: Sequence[Labelled], stratum_column: str | None, confidence: float = 0.95) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, but got {confidence}.")
    if len({example.is_right for example in examples}) < 2:
        raise ValueError(f"Calibration needs both right and wrong answers, and its {len(examples)} examples lack one.")
    if stratum_column and any(stratum_column not in example.task for example in examples):
        raise ValueError(f"The calibration data has no column {stratum_column!r}. It has {list(examples[0].task)}.")


def score(
    verifier: Verifier, examples: Sequence[Labelled], trainer_state: "TrainerState | None" = None
) -> list[float | None]:
    if isinstance(verifier, str) or hasattr(verifier, "forward"):
        from ..trl_compat.reward_models import as_function

        verifier = as_function(verifier)  # type: ignore[arg-type]
    scores: Rewards = []
    for start in range(0, len(examples), _BATCH):
        batch = examples[start : start + _BATCH]
        known: Options = {"trainer_state": trainer_state}
        if batch[0].ids is not None:
            known["completion_ids"] = [example.ids for example in batch]
        scores += apply(verifier, [(example.task, example.completion) for example in batch], **known)
    return [None if value is None else float(value) for value in scores]


def measure(
    examples: Sequence[Labelled],
    scores: Sequence[float | None],
    source: str,
    threshold: float | None,
    stratum_column: str | None,
    confidence: float,
    seed: int,
) -> Calibration:
    """Count a verifier's mistakes from its scores of labelled examples, choosing a threshold if it needs one."""
    scored = [(example, value) for example, value in zip(examples, scores, strict=True) if value is not None]
    unscorable = len(examples) - len(scored)
    if threshold is None and any(value not in (0, 1) for _, value in scored):
        # Rates measured where the threshold was chosen would be too good. A prompt's answers stay on one side.
        prompts = sorted({repr(example.task["prompt"]) for example, _ in scored})
        chosen = set(random.Random(seed).sample(prompts, math.ceil(len(prompts) * _THRESHOLD_SHARE)))
        threshold = best_threshold([(v, e.is_right) for e, v in scored if repr(e.task["prompt"]) in chosen])
        scored = [(example, value) for example, value in scored if repr(example.task["prompt"]) not in chosen]
    counts, strata = Counts(), dict[str, Counts]()
    for example, value in scored:
        passed = value >= (1.0 if threshold is None else threshold)
        counts.add(passed, example.is_right)
        if stratum_column:
            strata.setdefault(str(example.task[stratum_column]), Counts()).add(passed, example.is_right)
    if not (counts.wrong and counts.right):
        raise ValueError(
            f"Only {counts.right} right and {counts.wrong} wrong answers are left to measure on ({unscorable} were "
            "unscorable). Add examples, on more prompts."
        )
    calibration = Calibration(counts, threshold, confidence, source, unscorable, stratum_column, strata)
    calibration._estimates()
    if calibration.signal_interval[0] <= 0:
        warnings.warn(
            "The interval for 1 - fp - fn reaches 0, so this verifier may carry no signal. Add examples.", stacklevel=3
        )
    return calibration


def best_threshold(scored: Sequence[tuple[float, bool]]) -> float:
    """The point, midway between two scores, that gives the greatest `1 - fp - fn`."""
    right, wrong = (np.sort([value for value, is_right in scored if is_right == side]) for side in (True, False))
    values = np.unique([value for value, _ in scored])
    if not (len(right) and len(wrong) and len(values) > 1):
        raise ValueError("There are too few examples to choose a threshold on. Add some, or give a threshold.")
    cuts = (values[:-1] + values[1:]) / 2
    signal = np.searchsorted(wrong, cuts) / len(wrong) - np.searchsorted(right, cuts) / len(right)
    return float(cuts[signal.argmax()])
