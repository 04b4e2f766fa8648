"""The few Linux calls that Python's standard library lacks, in some builds or in all."""

import ctypes
import os
from collections.abc import Callable
from typing import BinaryIO, TypeAlias

_Argument: TypeAlias = "int | bytes | ctypes._CData | ctypes._CArgObject | None"

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 36, 38
_CLOSE_ON_EXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
_fork = ctypes.PyDLL(None, use_errno=True).fork
_syscall, _prctl, _capset = _libc.syscall, _libc.prctl, _libc.capset  # looked up once, not in every child
_NO_CAPABILITIES = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()


def _call(function: Callable[..., int], *args: _Argument) -> int:
    result: int = function(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(*args: _Argument) -> int:
    return _call(_syscall, *args)


def prctl(option: int, value: int, pointer: _Argument = 0) -> None:
    _call(_prctl, option, value, pointer, 0, 0)


def memory_file() -> BinaryIO:
    """An unnamed file in memory. conda-forge's and uv's Pythons have no `os.memfd_create`."""
    return open(_call(_libc.memfd_create, b"trl_feedback", _CLOSE_ON_EXEC), "r+b")


def fork() -> int:
    """Fork a process that has one thread, without Python's after-fork work, which would copy a hundred pages."""
    return _call(_fork)


def drop_capabilities() -> None:
    """Drop all capabilities, so that root has no more power than any owner of its files."""
    _call(_capset, *_NO_CAPABILITIES)
