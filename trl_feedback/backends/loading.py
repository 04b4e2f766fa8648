"""Finds and loads a model's files."""

import importlib.util
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from transformers import AutoTokenizer, PreTrainedTokenizerBase
from transformers.integrations import deepspeed
from transformers.utils import cached_file, find_adapter_config_file

from ..support.records import Options

Loading: TypeAlias = Options  # for `from_pretrained`, or for vLLM's `LLM`


@contextmanager
def unsharded() -> Iterator[None]:
    """Once ZeRO-3 is configured, transformers shards every model that it builds. Inside this block it does not."""
    reference = deepspeed._hf_deepspeed_config_weak_ref
    config = reference() if reference else None
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        if config is not None:
            deepspeed.set_hf_deepspeed_config(config)


def adapter_config(model: str) -> Loading | None:
    path = find_adapter_config_file(model)
    if path is None:
        return None
    if importlib.util.find_spec("peft") is None:
        raise ImportError(f"{model} is an adapter, which needs PEFT. Install this package with its extra, [peft].")
    return dict(json.loads(Path(path).read_text()))


def load_tokenizer(model: str, loading: Loading) -> PreTrainedTokenizerBase:
    """An adapter that was saved without a tokenizer uses its base model's."""
    adapter = adapter_config(model)
    if adapter and not cached_file(model, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False):
        model = adapter["base_model_name_or_path"]
    shared = {key: loading[key] for key in ("revision", "token", "trust_remote_code") if key in loading}
    return AutoTokenizer.from_pretrained(model, **shared)
