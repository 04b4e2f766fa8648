"""Inside the sandbox: holds the solution, and answers the test process."""

import os
import sys
from typing import Any

from ..script import execute, new_module, prepare_interpreter
from .peer import Peer

_MAX_PRINTED = 2**16


def main() -> int:
    prepare_interpreter()
    module, stdout, position = new_module("solution"), sys.stdout, 0

    def load(code: str) -> tuple[Any, list[str]]:
        execute(code, module)
        return module, [name for name in vars(module) if not name.startswith("__")]

    def printed() -> str:
        nonlocal position
        if not stdout.closed:
            stdout.flush()
        start, position = position, os.fstat(1).st_size
        return (
            os.pread(1, min(position - start, _MAX_PRINTED), start).decode(errors="replace") if position > start else ""
        )

    peer = Peer(wary=False, load=load)
    peer.printed = printed
    peer.serve()
    return 0
