"""Puts the runs, the style and the scripts into one file."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from ...records import Record

_SCRIPTS = "dom numbers keys arms series readout chart curves tables diff filters attempt tree explorer start".split()


def render(runs: list[Record]) -> str:
    """The data is JSON in which no tag can open, and the page's policy lets only its own script run."""

    def read(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    script = "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    return Template(read("page.html")).substitute(
        style=read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=as_data(runs),
    )


def as_data(value: Record | list[Record]) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
