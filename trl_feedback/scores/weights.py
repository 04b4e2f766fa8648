"""Tells one set of saved weights from another."""

import hashlib
from pathlib import Path


def weights_digest(folder: str | Path) -> str | None:
    """Tells a folder's weights from those that a later run saves there, from 64 pieces of each file."""
    paths = sorted(path for name in ("*model*.safetensors", "*_model*.bin") for path in Path(folder).glob(name))
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            for piece in range(64):
                file.seek(path.stat().st_size * piece // 64)
                digest.update(file.read(2**16))
    return digest.hexdigest()[:16] if paths else None
