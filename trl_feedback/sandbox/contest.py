"""Inside the sandbox: what LiveCodeBench's and APPS's judges give a program before its first line."""

import builtins
import importlib
import re
import sys
from contextlib import suppress

_EVERY_NAME_OF = (  # where two have one name, the later wins
    "typing string re datetime collections heapq bisect copy math random statistics itertools functools operator io "
    "sys json"
).split()
_MODULES = (*_EVERY_NAME_OF, "time", "fractions")
_SLOW_TO_IMPORT = {"np": "numpy", **dict.fromkeys(["SortedList", "SortedDict", "SortedSet"], "sortedcontainers")}
_RECURSION_LIMIT = 600_000  # APPS's


def _preamble() -> dict[str, object]:
    names: dict[str, object] = {}
    for module in map(importlib.import_module, _EVERY_NAME_OF):
        public = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
        names |= {name: getattr(module, name) for name in public if name in vars(module)}
    return names | {name: importlib.import_module(name) for name in _MODULES}


_PREAMBLE = _preamble()


def prepare_for_contest(code: str) -> None:
    """The names are built-ins, not the program's own, so an empty program does not define `gcd`."""
    names = dict(_PREAMBLE)
    for name in _SLOW_TO_IMPORT.keys() & re.findall(r"\w+", code):
        with suppress(ImportError):
            module = importlib.import_module(_SLOW_TO_IMPORT[name])
            names[name] = module if name == "np" else getattr(module, name)
    vars(builtins).update(names | vars(builtins))
    sys.setrecursionlimit(_RECURSION_LIMIT)
