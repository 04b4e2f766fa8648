"""Makes a plain model folder of a run or a checkpoint: its weights, its card and the settings that travel with it."""

import json
import shutil
import tempfile
from pathlib import Path

import torch
from transformers import PreTrainedModel
from transformers.trainer import TRAINER_STATE_NAME

from ..generation import seen
from ..generation.inference_config import inference_config_of
from ..generation.loading import adapter_config, base_of, load_adapter, load_tokenizer
from ..generation.vllm import unserved_feature
from ..sharding.weights import from_shards
from ..text.replies import stop_tokens
from . import checkpoints, model_card
from .folder import saved_weights
from .publishing import model_files

_TOLERANCE = 1e-3  # of the largest logit, between an adapter and its merged model


def export(run: Path, output: Path, merge: bool, repository: str | None = None) -> list[str]:
    """Write the folder, whole or not at all, and give the names of the files in it that may be uploaded."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ValueError(f"{output} exists, and is not an empty folder. Choose another output.")
    source = source_in(run)
    adapter = adapter_config(str(source))
    if merge and not adapter:
        raise ValueError(f"{source} is a whole model, so there is no adapter to merge. Leave out --merge.")
    if adapter and not merge and (extra := unserved_feature(adapter, str(source), *base_of(str(source), adapter, {}))):
        raise ValueError(f"The adapter has {extra}, which vLLM or transformers would not load exactly. Add --merge.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".export-") as parent:
        draft = Path(parent, "model")
        draft.mkdir()
        weights = {path.name for path in saved_weights(source)}
        for name in {*model_files(source), seen.FILE} - (weights if merge else set()):
            if (source / name).is_file():
                (draft / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(source / name, draft / name)
        if merge:
            _merge(source, draft)
        elif not weights:
            _gather_shards(source, draft)
        if inference := inference_config_of(str(source), {}):  # the first release kept it in a pickle alone
            inference.save(draft)
        state = source / TRAINER_STATE_NAME
        trained = json.loads(state.read_text()) if state.is_file() else {}
        model_card.write_for_export(_run_of(source), source, trained, draft, repository or output.resolve().name)
        draft.replace(output)
    return sorted(model_files(output))


def source_in(run: Path) -> Path:
    """The folder with the weights: a finished run's own, or else its last whole checkpoint."""
    if not run.is_dir():
        raise FileNotFoundError(f"There is no folder {run}.")
    last = checkpoints.last_whole(run)
    if run.name.startswith("checkpoint-") and not checkpoints.is_whole(run):
        raise ValueError(f"The save of {run} did not finish. Name its run, to take the last whole checkpoint.")
    own = [*saved_weights(run), *run.glob("latest")]  # that file names ZeRO-3's shards
    if own and not (last and checkpoints.saved_at(last) > own[0].stat().st_mtime):  # a finished run may have gone on
        return run
    if last is None:
        raise ValueError(f"{run} holds no model, and no whole checkpoint.")
    return last


def _run_of(source: Path) -> Path:
    source = source.resolve()
    return source.parent if source.name.startswith("checkpoint-") else source


def _gather_shards(source: Path, draft: Path) -> None:
    """Put together the float32 weights of a ZeRO-3 checkpoint that was saved without gathering them."""
    from trl.trainer.utils import create_model_from_path

    weights = from_shards(source)
    torch.save(weights, draft / "pytorch_model.bin")
    model = create_model_from_path(str(draft), dtype="float32", device_map=None)
    if missing := sorted(dict(model.named_parameters()).keys() - weights.keys()):
        raise ValueError(f"The shards in {source} have no {missing[0]}.")
    model.save_pretrained(draft)
    (draft / "pytorch_model.bin").unlink()


def _merge(source: Path, draft: Path) -> None:
    """Merge in float32, where a small adapter is not rounded away, and check the logits of what was saved."""
    tokenizer, adapted = load_tokenizer(str(source), {}), load_adapter(str(source), {"device_map": None}).eval()
    ids = torch.arange(32)[None] * (len(tokenizer) - 1) // 31
    with torch.no_grad():
        expected = adapted(ids).logits
        merged: PreTrainedModel = adapted.merge_and_unload()
        head = merged.get_output_embeddings()
        if head is not None and head.weight is not merged.get_input_embeddings().weight:
            merged.config.tie_word_embeddings = merged.config.get_text_config().tie_word_embeddings = False
        merged.generation_config.eos_token_id = stop_tokens(tokenizer, merged.generation_config.eos_token_id)
        merged.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        architecture = type(merged)
        del adapted, merged, head
        difference = (architecture.from_pretrained(draft, dtype="float32")(ids).logits - expected).abs().max()
    if difference > _TOLERANCE * expected.abs().max():
        raise ValueError(
            f"The merged model's logits differ from the adapter's by {difference:.2g}, as they do if it adapts weights "
            "that are tied to others. Export it without --merge."
        )
