"""File isolation with Landlock (Linux 5.13), which needs neither root nor namespaces."""

import os
import site
import struct
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from .kernel import syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on x86-64 and arm64
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = 1 << 1, 1 << 2, 1 << 3, 1 << 4, 1 << 5
_EXECUTE, _MAKE_DIR, _MAKE_REG, _REFER, _TRUNCATE = 1, 1 << 7, 1 << 8, 1 << 13, 1 << 14
_SCRATCH = _WRITE_FILE | _READ_FILE | _READ_DIR | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG
_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/usr/share/zoneinfo", "/dev/urandom")
SCOPES_SIGNALS = 6  # the version from which a process can be kept from signalling any but its own
_SIGNALS = 1 << 1
_HOLD_ANSWERS = ("trl_feedback", "human_eval", "evalplus")  # installed packages that ship tasks with their tests


def abi() -> int:
    """The kernel's Landlock version, or 0 if it has none or the container refuses it."""
    try:
        return syscall(_CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def build_ruleset(scratch: str | None, toolchain: Iterable[str] = ()) -> int:
    """A ruleset under which a process can write only in `scratch`.

    It can read Python and its libraries or, given a `toolchain`, read and execute those paths in their place.
    """
    handled = (1 << {1: 13, 2: 14}.get(abi(), 15)) - 1
    attributes = struct.pack("QQQ", handled, 0, _SIGNALS) if abi() >= SCOPES_SIGNALS else struct.pack("Q", handled)
    ruleset, execute = syscall(_CREATE_RULESET, attributes, len(attributes), 0), _EXECUTE if toolchain else 0
    rules = [(Path(os.devnull), _READ_FILE | _WRITE_FILE | _TRUNCATE)]
    rules += [(Path(scratch), _SCRATCH | _REFER | _TRUNCATE)] if scratch else []
    for path, access in [*rules, *_readable(toolchain)]:
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            continue
        syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", (access | execute) & handled, descriptor), 0)
        os.close(descriptor)
    return ruleset


def enforce(ruleset: int) -> None:
    syscall(_RESTRICT_SELF, ruleset, 0)


def _readable(toolchain: Iterable[str]) -> Iterator[tuple[Path, int]]:
    packages = [*site.getsitepackages([sys.prefix, sys.base_prefix]), site.getusersitepackages()]
    libraries = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), f"{sys.base_prefix}/lib", *packages]
    hidden = {Path(folder, name).resolve() for folder in packages for name in _HOLD_ANSWERS}
    hidden = {path for path in hidden | {Path(__file__).resolve().parents[1]} if path.exists()}
    for root in {Path(folder).resolve() for folder in (*_SYSTEM, *(toolchain or libraries))}:
        yield from _all_but(root, hidden)


def _all_but(path: Path, hidden: set[Path]) -> Iterator[tuple[Path, int]]:
    """The rules that let a process read `path`, apart from `hidden`.

    Landlock can only grant, so a folder with something hidden in it is granted entry by entry.
    """
    if path in hidden or path.is_symlink():
        return
    if any(path in secret.parents for secret in hidden):
        yield path, _READ_DIR
        for child in path.iterdir():
            yield from _all_but(child, hidden)
    else:
        yield path, _READ_FILE | (_READ_DIR if path.is_dir() else 0)
