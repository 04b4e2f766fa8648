"""Saving and resuming, so that an interrupted run continues as if it had not stopped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torch import nn

from ..config import FeedbackConfig
from ..rollouts.ranks import Ranks
from ..trl_compat.trainer import Position
from . import checkpoints, folder
from .method import State, Stateful
from .task_selection import TaskSelector


class Resumed(NamedTuple):
    """Where a run starts from."""

    step: int
    position: Position
    chosen: State | None  # what the run made of its "auto" options. Checkpoints from before those have none
    sampled_tokens: int = 0


def find_checkpoint(
    args: FeedbackConfig, given: str | Path | bool | None = None, run: State | None = None
) -> Path | None:
    """The checkpoint that `train` was given, or else the config's. "auto" takes none whose run differs from `run`."""
    choice = args.resume_from_checkpoint if given is None else given
    word = str(choice).lower()
    if word not in ("true", "latest", "auto"):
        return Path(str(choice)) if choice and word != "false" else None
    checkpoint = checkpoints.last_whole(args.folder)
    if checkpoint is None and word != "auto":
        raise ValueError(
            f"There is no whole checkpoint in {args.folder}. To resume if there is one and start otherwise, set "
            "resume_from_checkpoint='auto'."
        )
    saved = checkpoints.read_state(checkpoint, run["method"]).get("run", {}) if checkpoint and run else {}
    differing = [name for name, value in (run or {}).items() if saved.get(name, value) != value]
    if word != "auto" or not differing:
        return checkpoint
    if args.overwrite_output_dir:
        return None
    raise ValueError(
        f"{args.folder} holds another run, which differs in {', '.join(differing)}. Choose another output_dir, or set "
        "overwrite_output_dir=True to move it aside, or resume_from_checkpoint=True to continue it with these settings."
    )


def check_folder(args: FeedbackConfig, checkpoint: Path | None, has_saved_there: bool = False) -> None:
    """Refuse an `output_dir` that holds another run than the one that `checkpoint` belongs to."""
    if not args.overwrite_output_dir and not _continues_in_place(args, checkpoint):
        folder.require_unused(args.folder, may_hold_weights=has_saved_there)


def prepare_folder(args: FeedbackConfig, checkpoint: Path | None, step: int, model_source: str) -> None:
    """Move aside whatever the run would write over. `model_source` is where the policy was loaded from."""
    is_in_place = _continues_in_place(args, checkpoint)
    if args.overwrite_output_dir and not is_in_place:
        if model_source and Path(model_source).exists() and Path(model_source).resolve() == args.folder.resolve():
            raise ValueError(f"The model is loaded from {args.folder}, so it cannot be moved. Use another output_dir.")
        folder.set_run_aside(args.folder)
    folder.set_later_checkpoints_aside(args.folder, step if is_in_place else -1)
    if checkpoint and not is_in_place:
        folder.copy_history(checkpoint.parent, args.folder, step)


def _continues_in_place(args: FeedbackConfig, checkpoint: Path | None) -> bool:
    return checkpoint is not None and checkpoint.absolute().parent.resolve() == args.folder.resolve()


@dataclass(frozen=True)
class Checkpointer:
    """Saves and restores what TRL's checkpoints lack: the place in the data, the parts and a moving reference."""

    args: FeedbackConfig
    ranks: Ranks
    run: State  # its method, and what tells it from other runs
    parts: Sequence[Stateful]
    moving_reference: nn.Module | None
    selector: TaskSelector | None

    def load(self, checkpoint: Path, is_streamed: bool) -> Resumed:
        """Restore the parts. A collective."""
        state = self.ranks.gather(lambda: checkpoints.read_state(checkpoint, self.run["method"]))[self.ranks.index]
        own_states = state.get("part_states", [])
        for index, part in enumerate(self.parts):
            part.load_state_dict(own_states[index] if index < len(own_states) else state["method_state"], checkpoint)
        if self.moving_reference is not None:
            checkpoints.load_reference(self.moving_reference, checkpoint)
        if self.selector:
            self.selector.load(checkpoint)
        position = Position(state["batches_seen"], state["finished_epochs"])
        if is_streamed:
            in_stream = checkpoints.place_in_stream(checkpoint, self.args.gradient_accumulation_steps)
            position = position._replace(in_stream=in_stream)
        return Resumed(state["global_step"], position, state.get("chosen"), state.get("sampled_tokens", 0))

    def save(self, checkpoint: Path, step: int, position: Position, chosen: State, sampled_tokens: int) -> None:
        """Add those to a checkpoint. A collective."""
        weights = {}
        if self.moving_reference is not None:
            weights = checkpoints.reference_weights(self.moving_reference, wanted=self.args.should_save)

        def write() -> None:
            if not self.args.should_save:
                return
            states = [part.state_dict(checkpoint) for part in self.parts]
            of_parts: State = {"method_state": states[0] if len(states) == 1 else {}}
            if len(states) > 1:  # two parts may use one key
                of_parts["part_states"] = states
            place = {"global_step": step, "finished_epochs": position.finished_epochs, "batches_seen": position.batches}
            own = {"chosen": chosen, "sampled_tokens": sampled_tokens, "run": self.run}
            checkpoints.write_state(checkpoint, self.run["method"], {**place, **of_parts, **own})
            if self.selector:
                self.selector.save(checkpoint)
            if weights:
                checkpoints.save_reference(weights, checkpoint)

        self.ranks.gather(write)
