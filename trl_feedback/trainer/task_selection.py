"""`task_selection="informative"`: chooses tasks before sampling, by whether their last trees gave a gradient."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from ..records import unreadable_version

FILE, _VERSION = "task_estimates.safetensors", "1"
FLOOR = 0.1  # the least chance that a task is taken when its turn comes, since the policy changes
_LATEST_WEIGHT = 0.75  # of a task's newest tree in its estimate


class TaskSelector:
    """Walks through the shuffled tasks again and again, and takes each with the chance that it will give a gradient.

    That estimate starts at 1, so the first walk takes every task. A choice looks at `1 / FLOOR` tasks at most, on
    average. It depends only on the seed and on the trees, so all ranks make the same one.
    """

    def __init__(self, tasks: int, seed: int, shuffles: bool = True) -> None:
        self.estimates = np.ones(tasks)
        self._seed, self._shuffles = seed, shuffles
        self._visits = 0
        self._walk: tuple[int, Sequence[int], Sequence[float]] = (-1, [], [])  # its number, its order and its draws
        self._chosen: dict[int, list[int]] = {}  # the rows of the latest generations, which a resumed run may repeat

    def choose(self, generation: int, count: int) -> list[int]:
        """`count` distinct rows for the generation of this number. Asked again, it gives the same."""
        if generation not in self._chosen:
            rows: dict[int, None] = {}
            while len(rows) < min(count, len(self.estimates)):
                row, draw = self._visit()
                if draw < max(self.estimates[row], FLOOR):
                    rows[row] = None
            earlier = {number: rows for number, rows in self._chosen.items() if number == generation - 1}
            self._chosen = earlier | {generation: list(rows)}
        return self._chosen[generation]

    def observe(self, generation: int, gave_gradient: Sequence[bool]) -> None:
        """Update the estimates of a generation's rows."""
        rows = self._chosen[generation]
        self.estimates[rows] += _LATEST_WEIGHT * (np.array(gave_gradient) - self.estimates[rows])

    def _visit(self) -> tuple[int, float]:
        size = len(self.estimates)
        walk, place = divmod(self._visits, size)
        if walk != self._walk[0]:
            rng = np.random.default_rng([self._seed, walk])
            self._walk = (
                walk,
                rng.permutation(size).tolist() if self._shuffles else range(size),
                rng.random(size).tolist(),
            )
        self._visits += 1
        return self._walk[1][place], self._walk[2][place]

    def save(self, checkpoint: Path) -> None:
        chosen = {f"chosen/{number}": np.array(rows) for number, rows in self._chosen.items()}
        metadata = {"version": _VERSION, "visits": str(self._visits)}
        save_file({"estimates": self.estimates, **chosen}, checkpoint / FILE, metadata)

    def load(self, checkpoint: Path) -> None:
        """A checkpoint from a run with uniform selection has no estimates, and so every task starts at 1."""
        path = checkpoint / FILE
        if not path.is_file():
            return
        with safe_open(path, "np") as file:
            if (version := file.metadata()["version"]) != _VERSION:
                raise unreadable_version(path, version)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no mapping)
            self._visits = int(file.metadata()["visits"])
        estimates = arrays.pop("estimates")
        if len(estimates) != len(self.estimates):
            raise ValueError(
                f"{path} is for {len(estimates)} tasks, but train_dataset has {len(self.estimates)}. Resume with the "
                "same tasks, or delete that file."
            )
        self.estimates = estimates
        self._chosen = {int(name.partition("/")[2]): rows.tolist() for name, rows in arrays.items()}
