"""VARL's reward, and measures of the discriminator and the features. Pure."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from ..rollouts.metrics import mean


def credit(mode: str, solved: bool, score: float | None) -> float | None:
    """An attempt's reward: `solved * D`, or an ablation. `score` is `None` if the reply has no features."""
    if mode == "gated" and not solved:
        return 0.0
    if score is None:
        return None
    return score + solved if mode == "additive" else score


def balanced_accuracy(human: Sequence[float], policy: Sequence[float]) -> float:
    """The mean of the discriminator's accuracies on the two sides. It is NaN unless both have scores."""
    return (mean(score > 0.5 for score in human) + mean(score <= 0.5 for score in policy)) / 2


def feature_entropy(features: Iterable[str]) -> float:
    """The entropy, in bits, of the distribution of the features' lines, such as `tone: wry`."""
    return _entropy(_lines(features))


def feature_distance(first: Iterable[str], second: Iterable[str]) -> float:
    """The Jensen-Shannon distance between two such distributions: 0 if equal, 1 if they share no line."""
    p, q = _lines(first), _lines(second)
    middle = {line: (p.get(line, 0.0) + q.get(line, 0.0)) / 2 for line in p | q}
    return math.sqrt(max(_entropy(middle) - (_entropy(p) + _entropy(q)) / 2, 0.0)) if p and q else math.nan


def _lines(features: Iterable[str]) -> dict[str, float]:
    counts = Counter(line.strip().lower() for text in features for line in text.splitlines() if line.strip())
    return {line: count / counts.total() for line, count in counts.items()}


def _entropy(distribution: dict[str, float]) -> float:
    return -sum(p * math.log2(p) for p in distribution.values()) if distribution else math.nan
