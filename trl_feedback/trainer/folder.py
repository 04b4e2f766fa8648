"""A run's `output_dir`, which belongs to that run alone. Nothing in it is ever deleted to make room for another."""

import fcntl
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..rollouts import history, log
from . import checkpoints

_LOCK = "_lock"
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*", "adapter_config.json")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, or refuse it if a run is training there. The system frees the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"Another run is training in {folder}. Stop it, or choose another output_dir.") from None
        except OSError:  # some clusters' file systems have no locks
            pass
        try:
            yield
        finally:
            with suppress(OSError):  # closing would not be enough while a forked worker lives
                fcntl.flock(file, fcntl.LOCK_UN)


def saved_weights(folder: Path) -> list[Path]:
    return sorted({path for pattern in _WEIGHTS for path in folder.glob(pattern)})


def require_unused(folder: Path, may_hold_weights: bool = False) -> None:
    """Refuse to start anew where a run has left a checkpoint or a model."""
    other = "choose another output_dir, or set overwrite_output_dir=True to move it aside"
    if whole := list(filter(checkpoints.is_whole, checkpoints.find(folder))):
        raise ValueError(
            f"{folder} holds an earlier run, up to {whole[-1].name}. To continue it, set "
            f"resume_from_checkpoint='auto'. Otherwise {other}."
        )
    if not may_hold_weights and (weights := saved_weights(folder)):
        raise ValueError(f"{folder} holds an earlier run's model ({weights[0].name}). To keep it safe, {other}.")


def set_aside(folder: Path, paths: Iterable[Path]) -> None:
    """Move files of `folder` to a new `_superseded-N` in it."""
    log.archive(list(paths), folder / "_superseded")


def set_run_aside(folder: Path) -> None:
    """Move aside all that a trainer writes, so that the archive is a whole model and run. A user's files stay."""
    if not (checkpoints.find(folder) or saved_weights(folder)):
        return
    patterns = ["*config.json", "tokenizer*", "*.jinja", "trainer_state.json", "training_args.bin", "README.md"]
    patterns += ["trl_feedback_*", "_evaluations", "completions", log.FOLDER, history.NAME]
    others = {path for pattern in patterns for path in folder.glob(pattern)}
    set_aside(folder, {*checkpoints.find(folder), *saved_weights(folder), *others})


def set_later_checkpoints_aside(folder: Path, step: int) -> None:
    """Move aside the checkpoints that a run going on from `step` would write over, or rotate away."""
    set_aside(folder, [path for path in checkpoints.find(folder) if checkpoints.step_of(path) > step])


def copy_history(source: Path, folder: Path, step: int) -> None:
    """Give a run that resumes in another folder the log and the metrics of its first `step` steps."""
    set_aside(folder, [path for path in (folder / log.FOLDER, folder / history.NAME) if path.exists()])
    for path in source.glob(f"{log.FOLDER}/step-*.parquet"):
        if int(path.name.split("-")[1]) <= step:
            (folder / log.FOLDER).mkdir(exist_ok=True)
            shutil.copyfile(path, folder / log.FOLDER / path.name)
    if (source / history.NAME).is_file():
        shutil.copyfile(source / history.NAME, folder / history.NAME)
