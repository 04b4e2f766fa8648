"""Finds which runs are seeds of one arm, and names the arms."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ...records import Record

_WORD = re.compile(r"\d+|[^\W\d_]+|.")
_SEED_LABEL = re.compile(r"(seed|(?<![^\W_])s)?[\W_]*$", re.IGNORECASE)


def arm_names(runs: Sequence[Record]) -> list[str]:
    """The arm of each run. A run that is alone in its arm gives it its own name."""
    arms = [arm for alike in _grouped(runs, _recipe) for arm in _with_distinct_seeds(alike)]
    names = [_name(arm) for arm in arms]
    uses = Counter(names)
    by_run = {
        run["name"]: name if uses[name] == 1 else ", ".join(seed["name"] for seed in arm)
        for arm, name in zip(arms, names, strict=True)
        for run in arm
    }
    return [by_run[run["name"]] for run in runs]


def _grouped(runs: Sequence[Record], key: Callable[[Record], str]) -> list[list[Record]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _recipe(run: Record) -> str:
    """A run with no recorded seed is like no other."""
    if "seed" not in run["settings"]:
        return json.dumps(run["name"])
    return json.dumps([run["method"], run["settings"] | {"seed": None}], sort_keys=True)


def _with_distinct_seeds(alike: list[Record]) -> list[list[Record]]:
    """Runs that repeat a seed differ in something that is not recorded, so only their names can pair them."""

    def are_seeds(runs: list[Record]) -> bool:
        return len({run["settings"].get("seed") for run in runs}) == len(runs)

    if are_seeds(alike):
        return [alike]
    groups = _grouped(alike, lambda run: re.sub(r"\d+$", "", run["name"]))
    return [arm for group in groups for arm in ([group] if are_seeds(group) else [[run] for run in group])]


def _name(arm: Sequence[Record]) -> str:
    names: list[str] = [run["name"] for run in arm]
    if len(names) == 1:
        return names[0]
    return _stem(names) or _stem([name.rpartition("/")[2] for name in names]) or arm[0]["method"]


def _stem(names: Sequence[str]) -> str:
    """The words that all start with, less a last "seed" or "s"."""
    places = zip(*map(_WORD.findall, names), strict=False)
    common = "".join(words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, places))
    return _SEED_LABEL.sub("", common, count=1).rstrip("-_./ ")
