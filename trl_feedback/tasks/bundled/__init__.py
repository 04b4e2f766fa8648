"""Small generated task sets that ship with the package, so that every recipe runs with no download of data."""

from ..files import Row
from . import bug_tasks, countdown_tasks, python_tasks, repair_tasks

SETS = {
    "tiny-python": python_tasks.generate,
    "tiny-repairs": repair_tasks.generate,
    "tiny-bugs": bug_tasks.generate,
    "countdown-code": countdown_tasks.generate,
}


def load(name: str, split: str) -> list[Row]:
    if split not in ("train", "test", "all"):
        raise ValueError(f"{name} has the splits 'train' and 'test', but got {split!r}.")
    return [task for part in ("train", "test") if split in (part, "all") for task in SETS[name](part)]
