"""Lets the trainer choose what is uploaded, and keeps keys out of what is saved."""

import copy
import glob
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import transformers.trainer
from huggingface_hub import CommitInfo
from torch import Tensor

from ..options import without_credentials
from .patching import swapped
from .trainer import TrlTrainer


class Card(NamedTuple):
    """How a method is named in checkpoints and on the model card."""

    name: str
    tag: str
    title: str | None = None  # of its paper
    arxiv: str | None = None


class PublishingTrainer(TrlTrainer):
    """A trainer that uploads only the files that its subclass allows, and saves no credentials."""

    card: ClassVar[Card]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if card := vars(cls).get("card"):
            cls._name, cls._tag_names = card.name, ["trl", "trl_feedback", "grpo", card.tag]
            if card.arxiv:
                cls._paper = {"title": card.title, "id": card.arxiv}

    def _files_to_upload(self, folder: Path, is_checkpoint: bool) -> set[str]:
        raise NotImplementedError

    def _save_beside_weights(self, folder: Path) -> None:
        raise NotImplementedError

    def push_to_hub(self, *args: Any, **kwargs: Any) -> CommitInfo:
        """As [`~transformers.Trainer.push_to_hub`], but only the model's own files are uploaded."""
        with self._guarded_uploads():
            return super().push_to_hub(*args, **kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.is_world_process_zero():
            self._save_beside_weights(self.args.folder)
        with self._guarded_uploads(), self._args_without_credentials():
            super()._push_from_checkpoint(checkpoint_folder)

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        with self._args_without_credentials():
            super()._save(output_dir, state_dict)
        if self.args.should_save:  # every rank comes here
            self._save_beside_weights(Path(output_dir or self.args.folder))

    def _args_without_credentials(self) -> AbstractContextManager[None]:
        """Hide the config's keys in this block, since transformers pickles all of it into `training_args.bin`."""
        clean = copy.copy(self.args)
        vars(clean).update(without_credentials(vars(self.args)))
        return swapped(self, args=clean)

    @contextmanager
    def _guarded_uploads(self) -> Iterator[None]:
        api, hub_token = transformers.trainer.hf_api(), self.args.hub_token

        def upload_folder(*, folder_path: str, token: str | None, **options: Any) -> CommitInfo:
            files = self._files_to_upload(Path(folder_path), is_checkpoint="path_in_repo" in options)
            allowed = sorted(map(glob.escape, files))
            return api.upload_folder(
                folder_path=folder_path, token=token or hub_token, allow_patterns=allowed, **options
            )

        guarded = SimpleNamespace(create_repo=api.create_repo, upload_folder=upload_folder)
        with swapped(transformers.trainer, hf_api=lambda: guarded):
            yield
