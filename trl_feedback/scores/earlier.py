"""Keeps an earlier run's result, where a new one is to take its name."""

import itertools
import logging
from pathlib import Path

logger = logging.getLogger(__name__)


def set_aside(path: Path) -> None:
    """Rename it to the first free name of `NAME.earlier-1`, `NAME.earlier-2` and so on."""
    names = (Path(f"{path}.earlier-{number}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    logger.warning(f"The earlier result in {path} is kept as {kept.name}.")
