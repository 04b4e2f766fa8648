"""Saves the reference policy of a run with `sync_ref_model`, which moves it. TRL's checkpoints leave it out."""

import logging
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..trl_compat.sharding import whole

logger = logging.getLogger(__name__)

FILE = "reference.safetensors"
VERSION = "1"


def weights_of(model: nn.Module, wanted: bool) -> dict[str, Tensor]:
    """On the host's memory, for the ranks that want them. Under ZeRO-3 it is a collective."""
    weights = {}
    for name, parameter in model.named_parameters():
        with whole(parameter, writer=None):
            if wanted:
                weights[name] = parameter.detach().to("cpu", copy=True)
    return weights


def save(weights: dict[str, Tensor], checkpoint: Path) -> None:
    save_file(weights, checkpoint / FILE, {"version": VERSION})


def load(model: nn.Module, checkpoint: Path) -> None:
    """Under ZeRO-3 it is a collective."""
    if not (checkpoint / FILE).is_file():
        logger.warning(f"{checkpoint} has no {FILE}, so sync_ref_model starts again from the initial reference.")
        return
    with safe_open(checkpoint / FILE, "pt") as file:
        if (version := file.metadata()["version"]) != VERSION:
            raise ValueError(f"{checkpoint / FILE} has format {version}, but this release reads {VERSION}. Upgrade it.")
        for name, parameter in model.named_parameters():
            with whole(parameter, writer=0):
                parameter.data.copy_(file.get_tensor(name))
