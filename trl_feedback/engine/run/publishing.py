"""What goes to the Hub: the model's own files and its card, and nothing else that lies in `output_dir`."""

import copy
import glob
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import transformers.trainer

from ...support.credentials import without_credentials
from ..bridge.patching import swapped
from . import model_card
from .reporting import ReportingTrainer

logger = logging.getLogger(__name__)

_PUBLISHED = re.compile(
    r"""(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?
    | (adapter_|generation_|tokenizer_|processor_|preprocessor_)?config\.json
    | (tokenizer|vocab|added_tokens|special_tokens_map|chat_template|tekken)\.json | (vocab|merges)\.txt
    | [^/]*\.(model|tiktoken|jinja) | additional_chat_templates/[^/]*\.jinja
    | (modeling|configuration|tokenization)_\w+\.py
    | (trainer_state|(all|train|eval)_results)\.json | training_args\.bin | runs/.*tfevents[^/]*
    | README\.md | (LICENSE|NOTICE)(\.\w+)? | \.gitattributes""",
    re.VERBOSE,
)


class PublishingTrainer(ReportingTrainer):
    _private_state: ClassVar[tuple[str, ...]] = ()  # files of a checkpoint that must not be uploaded
    _left_out: frozenset[str] = frozenset()

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """TRL's card, with the method's settings and any evaluation results."""
        super().create_model_card(*args, **kwargs)
        if not self.is_world_process_zero():
            return
        folder = Path(self.args.output_dir)
        rewards = [Path(name).name if Path(name).is_absolute() else name for name in self.reward_func_names]
        settings = self.args._summary() | {"reward_funcs": rewards, "steps": self.state.global_step}
        sections = model_card.settings(self._name, settings) + model_card.validation(self.state.log_history)
        if not self.is_in_train:  # while it trains, the weights in the folder are not the ones being published
            sections += model_card.evaluations(folder)
        card = folder / "README.md"
        card.write_text(model_card.inserted(card.read_text(encoding="utf-8"), sections), encoding="utf-8")

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """As [`~transformers.Trainer.push_to_hub`], but only the model's own files are uploaded."""
        with self._guarded_uploads():
            return super().push_to_hub(*args, **kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        with self._guarded_uploads(), self._args_without_credentials():
            super()._push_from_checkpoint(checkpoint_folder)

    def _save(self, *args: Any, **kwargs: Any) -> None:
        with self._args_without_credentials():
            super()._save(*args, **kwargs)

    def _args_without_credentials(self) -> Any:
        """transformers pickles the whole config into `training_args.bin`, `hub_token` included."""
        clean = copy.copy(self.args)
        vars(clean).update(without_credentials(vars(self.args)))
        return swapped(self, args=clean)

    @contextmanager
    def _guarded_uploads(self) -> Iterator[None]:
        api = transformers.trainer.hf_api()
        upload = partial(self._upload, api, self.args.hub_token)
        with swapped(
            transformers.trainer, hf_api=lambda: SimpleNamespace(create_repo=api.create_repo, upload_folder=upload)
        ):
            yield

    def _upload(self, api: Any, hub_token: str | None, *, folder_path: str, token: str | None, **options: Any) -> Any:
        folder, is_checkpoint = Path(folder_path), "path_in_repo" in options
        entries = [path for path in folder.iterdir() if is_checkpoint or not path.name.startswith(("_", "checkpoint-"))]
        paths = [path for entry in entries for path in (entry, *entry.rglob("*")) if path.is_file()]
        files = {path.relative_to(folder).as_posix() for path in paths}
        chosen = files - set(self._private_state) if is_checkpoint else set(filter(_PUBLISHED.fullmatch, files))
        if left_out := {name.partition("/")[0] for name in files - chosen} - self._left_out:
            self._left_out |= left_out
            logger.warning(f"Not uploading {', '.join(sorted(left_out))} from {folder}: it may hold training data.")
        allowed = sorted(map(glob.escape, chosen))
        return api.upload_folder(folder_path=folder_path, token=token or hub_token, allow_patterns=allowed, **options)
