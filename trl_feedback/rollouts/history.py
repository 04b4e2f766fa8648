"""A run's metrics, appended beside its rollout log as they are logged, so that they can be read while it trains."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from ..records import Record, unreadable_version

NAME = "_metrics.jsonl"  # outside the rollout log's folder, which Parquet readers open whole
VERSION = 1


def append(output_dir: Path, step: int, **content: str | Mapping[str, str | float]) -> None:
    """Add `metrics`, or mark that a run starts after `step` with its `method` and `settings`."""
    path = Path(output_dir, NAME)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        if "method" in content:  # a killed run may have left half a line, so a start begins on a new one
            file.write("\n")
        file.write(json.dumps({"version": VERSION, "step": step, **content}) + "\n")


def numbers(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, int | float) and math.isfinite(value)}


def read(output_dir: Path) -> tuple[Record, list[Record]]:
    """The latest start, and the metrics that it has not superseded."""
    path = output_dir / NAME
    start: Record = {}
    entries: list[Record] = []
    for line in path.read_bytes().splitlines() if path.is_file() else []:
        try:
            entry = json.loads(line)
        except ValueError:
            continue
        if entry.get("version") != VERSION:
            raise unreadable_version(path, entry.get("version"))
        if "method" in entry:
            start, resumed = entry, entry["step"]  # a start from step 0 supersedes an evaluation at step 0 too
            entries = [earlier for earlier in entries if resumed and earlier["step"] <= resumed]
        else:
            entries.append(entry["metrics"] | {"step": entry["step"]})
    return start, entries
