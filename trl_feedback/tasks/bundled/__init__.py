"""Small generated task sets that ship with the package, so that every recipe runs with no download of data."""

from ...records import Record
from . import countdown_tasks, python_tasks

SETS = {
    "tiny-python": python_tasks.generate,
    "tiny-repairs": python_tasks.with_repairs,
    "tiny-bugs": python_tasks.with_bugs,
    "countdown-code": countdown_tasks.generate,
}


def load(name: str, split: str) -> list[Record]:
    if split not in ("train", "test", "all"):
        raise ValueError(f"{name} has the splits 'train' and 'test', but got {split!r}.")
    return [task for part in ("train", "test") if split in (part, "all") for task in SETS[name](part)]
