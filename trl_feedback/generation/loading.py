"""Finds and loads a model's files, and readies a model to be run without training."""

import importlib.util
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file, find_adapter_config_file
from trl.trainer.utils import create_model_from_path

from ..records import Options

if TYPE_CHECKING:
    from peft import PeftModel
    from torch import Tensor

# These rewrite the base model as the adapter is made, from data or random numbers that are not saved with it.
_UNREPEATABLE_STARTS = ("pissa_niter", "corda", "astra", "lora_ga", "loftq")


@contextmanager
def without_dropout(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode for this block, and then give each module its own mode back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def hub_access(loading: Options) -> Options:
    """The options that say which revision of a Hub repository to read, and as whom."""
    return {key: loading[key] for key in ("revision", "token") if key in loading}


def adapter_config(model: str, loading: Options | None = None) -> Options | None:
    """The settings of the adapter in a folder or a Hub repository. `None` if it holds a whole model."""
    path = find_adapter_config_file(model, **hub_access(loading or {}))
    if path is None:
        return None
    if importlib.util.find_spec("peft") is None:
        raise ImportError(f"{model} is an adapter, which needs PEFT. Install this package with its extra, [peft].")
    return dict(json.loads(Path(path).read_text()))


def base_of(folder: str, adapter: Options, loading: Options) -> tuple[str, Options]:
    """An adapter's base model, and the options to load it with. A Hub adapter's `revision` is not its base's."""
    base, options = adapter.get("base_model_name_or_path"), dict(loading)
    if not base:
        raise ValueError(f"{folder} names no base model. Set base_model_name_or_path in its adapter_config.json.")
    given = options.pop("revision", None)
    if revision := adapter.get("revision") or (Path(folder).is_dir() and given):
        options["revision"] = revision
    return base, options


def load_adapter(folder: str, loading: Options, is_trainable: bool = False) -> "PeftModel":
    """An adapter on its base model, as it was when it was saved. The base is float32 unless `loading` has a `dtype`.

    PEFT makes the adapter again before it reads the weights, which repeats what PiSSA and OLoRA did to the base.
    """
    adapter, access = adapter_config(folder, loading), hub_access(loading)
    if adapter is None:
        raise FileNotFoundError(f"{folder} has no adapter_config.json, so it is not an adapter.")
    from peft import PeftModel, get_peft_model_state_dict, load_peft_weights

    start = str(adapter.get("init_lora_weights")).lower()
    if start.startswith(_UNREPEATABLE_STARTS):
        raise ValueError(
            f"{folder} was made with init_lora_weights={start!r}, which changed its base model in a way that cannot be "
            "repeated. Save the trained model whole, with model.merge_and_unload().save_pretrained(folder)."
        )
    saved = load_peft_weights(folder, device="cpu", **access)
    # The trainers load a multimodal checkpoint whole, and its text layers then have other names.
    architecture = None if any(".language_model." in name for name in saved) else AutoModelForCausalLM
    name, options = base_of(folder, adapter, loading)
    base = create_model_from_path(name, architecture, **options)  # type: ignore[arg-type]
    _fit_vocabulary(base, saved)
    model = PeftModel.from_pretrained(base, folder, is_trainable=is_trainable, **access)
    if missing := sorted(get_peft_model_state_dict(model, save_embedding_layers=False).keys() - saved.keys()):
        raise ValueError(
            f"{folder} does not fit its base model, {name}: it has no {missing[0]}. Correct base_model_name_or_path "
            "in its adapter_config.json."
        )
    return model


def _fit_vocabulary(base: PreTrainedModel, saved: "dict[str, Tensor]") -> None:
    """Resize the base to the embeddings of an adapter that added tokens, which may outnumber its tokenizer's."""
    embeddings = base.get_input_embeddings()
    place = next(name for name, module in base.named_modules() if module is embeddings)
    for name, weight in saved.items():
        if f".{place}." in name and name.endswith(".weight") and "lora_" not in name:
            if len(weight) != base.config.get_text_config().vocab_size:
                base.resize_token_embeddings(len(weight), mean_resizing=False)
            return


def load_tokenizer(model: str, loading: Options) -> PreTrainedTokenizerBase:
    """A model's tokenizer. An adapter that was saved without one uses its base model's."""
    adapter, access = adapter_config(model, loading), hub_access(loading)
    if adapter and not cached_file(
        model, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False, **access
    ):
        model, loading = base_of(model, adapter, loading)
    shared = {key: loading[key] for key in ("revision", "token", "trust_remote_code") if key in loading}
    return AutoTokenizer.from_pretrained(model, **shared)
