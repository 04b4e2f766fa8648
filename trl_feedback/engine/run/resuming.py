"""Saving and resuming, so that an interrupted run continues as if it had not stopped."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..bridge.ranks import Ranks
from ..bridge.trainer import Position
from ..config import FeedbackConfig
from ..method import State, Stateful
from . import checkpoints, reference

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpointer:
    args: FeedbackConfig
    ranks: Ranks
    method: str
    parts: Sequence[Stateful]
    moving_reference: nn.Module | None

    def find(self, given: str | Path | bool | None) -> Path | None:
        """The checkpoint that `train` was given, or else the config's. `True` is the last whole one."""
        choice = self.args.resume_from_checkpoint if given is None else given
        if str(choice).lower() in ("true", "latest"):
            return self.ranks.from_first(lambda: checkpoints.last_whole(self.args.folder))
        if choice and str(choice).lower() != "false":
            return Path(str(choice))
        if self.ranks.index == 0:
            self._warn_of_earlier_run()
        return None

    def _warn_of_earlier_run(self) -> None:
        if found := checkpoints.find(self.args.folder):
            logger.warning(
                f"{self.args.output_dir} holds checkpoints up to {found[-1].name}, but this run starts from step 0. It "
                "moves the old rollout log to _rollouts/superseded-N, and overwrites checkpoints as it saves its own. "
                "To continue the old run, stop now and pass resume_from_checkpoint=True. Or use another output_dir."
            )

    def load(self, checkpoint: Path, is_streamed: bool) -> tuple[int, Position]:
        """Restore the parts, and give the checkpoint's step and its place in the data. A collective."""
        state = self.ranks.gather(lambda: checkpoints.read_state(checkpoint, self.method))[self.ranks.index]
        for part in self.parts:
            part.load_state_dict(state["method_state"], checkpoint)
        if self.moving_reference is not None:
            reference.load(self.moving_reference, checkpoint)
        position = Position(state["batches_seen"], state["finished_epochs"])
        if is_streamed:
            in_stream = checkpoints.place_in_stream(checkpoint, self.args.gradient_accumulation_steps)
            position = position._replace(in_stream=in_stream)
        return state["global_step"], position

    def save(self, checkpoint: Path, step: int, position: Position) -> None:
        """A collective."""
        weights = {}
        if self.moving_reference is not None:
            weights = reference.weights_of(self.moving_reference, wanted=self.args.should_save)

        def write() -> None:
            if not self.args.should_save:
                return
            of_parts: State = {}
            for part in self.parts:
                of_parts |= part.state_dict(checkpoint)
            place = {"global_step": step, "finished_epochs": position.finished_epochs, "batches_seen": position.batches}
            checkpoints.write_state(checkpoint, self.method, {**place, "method_state": of_parts})
            if weights:
                reference.save(weights, checkpoint)

        self.ranks.gather(write)
