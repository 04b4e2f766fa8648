"""Inside the sandbox: holds the solution, and answers the test process."""

import os
import sys
from types import ModuleType

from ..contest import prepare_for_contest
from ..script import execute, new_module
from .peer import Peer
from .surroundings import Warnings

_MAX_PRINTED = 2**16


def main() -> int:
    module, stdout, position = new_module("solution"), sys.stdout, 0

    def load(code: str, names: list[str], is_contest: bool) -> tuple[ModuleType, dict[str, object]]:
        if is_contest:
            prepare_for_contest(code)
        execute(code, module)
        return module, {name: vars(module)[name] for name in names if name in vars(module)}

    def printed() -> str:
        nonlocal position
        if not stdout.closed:
            stdout.flush()
        start, position = position, os.fstat(1).st_size
        return (
            os.pread(1, min(position - start, _MAX_PRINTED), start).decode(errors="replace") if position > start else ""
        )

    peer = Peer(wary=False, load=load)
    peer.printed, peer.warned = printed, Warnings().take
    peer.serve()
    return 0
