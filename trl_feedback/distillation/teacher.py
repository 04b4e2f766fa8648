"""The teacher's weights: a moving average of the policy's, with their place in a checkpoint."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import TrainerCallback, TrainerState

from ..records import unreadable_version
from ..rollouts.ranks import Ranks
from ..sharding.weights import whole
from ..trainer.method import State
from ..trl_compat.teacher_model import TeacherModel

VERSION = "1"
_FILES = "teacher-*.safetensors"


class Teacher(TrainerCallback):
    """Moves the teacher's weights toward the policy's after each step, and saves them.

    The average is kept in float32, since a step of 1% would be lost to rounding in bfloat16.

    Where weights are sharded, each weight's average is kept, and saved, by one rank.
    """

    def __init__(self, teacher_model: TeacherModel, rate: float, ranks: Ranks) -> None:
        self.teacher_model, self._rate, self._ranks = teacher_model, rate, ranks
        self._is_sharded = teacher_model.is_sharded
        self._averages: dict[str, Tensor] = {}
        self._is_ready = False
        self._saved: dict[str, Path] = {}  # the file of each weight, if the run is resumed

    def get_ready(self) -> None:
        """Take the checkpoint's weights, or else the policy's. A collective, for when the policy has been wrapped."""
        if not self._is_ready:
            self._averages.clear()
            self.teacher_model.copy_buffers()
            self._follow()
            self._is_ready = True

    def on_train_begin(self, args: object, state: TrainerState, control: object, **kwargs: object) -> None:
        self._is_ready = False
        if state.global_step == 0:
            self._saved = {}

    def on_optimizer_step(self, *args: object, **kwargs: object) -> None:
        if self._rate:
            self._follow()

    @torch.no_grad()
    def _follow(self) -> None:
        for index, (name, (policy, teacher)) in enumerate(self.teacher_model.pairs().items()):
            keeper = index % self._ranks.count if self._is_sharded else self._ranks.index
            with whole(policy) as ahead, whole(teacher, writer=keeper) as behind:
                if keeper == self._ranks.index:
                    behind.copy_(self._average(name, ahead, behind))

    def _average(self, name: str, policy: Tensor, teacher: Tensor) -> Tensor:
        if name in self._averages:
            return self._averages[name].lerp_(policy.data.float(), self._rate)
        start = policy.data
        if self._saved:
            with safe_open(self._saved[name], "pt") as file:
                start = file.get_tensor(name)
        can_be_its_own = teacher.dtype == torch.float32 and not self._is_sharded
        average = teacher.data if can_be_its_own else torch.empty_like(teacher.data, dtype=torch.float32)
        self._averages[name] = average.copy_(start)
        return average

    def save(self, checkpoint: Path, is_saver: bool) -> None:
        if self._is_sharded or is_saver:
            path = checkpoint / _FILES.replace("*", str(self._ranks.index))
            save_file({name: value.cpu() for name, value in self._averages.items()}, path, {"version": VERSION})

    def state_dict(self, checkpoint: Path) -> State:
        return {}

    def load_state_dict(self, state: State, checkpoint: Path) -> None:
        self._saved = {}
        for path in checkpoint.glob(_FILES):
            with safe_open(path, "pt") as file:
                if (version := file.metadata()["version"]) != VERSION:
                    raise unreadable_version(path, version)
                self._saved |= dict.fromkeys(file.keys(), path)
        if missing := self.teacher_model.pairs().keys() - self._saved.keys():
            raise ValueError(f"The files {_FILES} in {checkpoint} lack the teacher's {min(missing)}. Copy all of them.")
