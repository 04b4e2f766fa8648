"""The system calls that a program may make, compiled by libseccomp. All others fail with EPERM.

So a program cannot open a socket, start a process, signal or trace another process, or change a file's metadata.
A command may also start processes, which stay in its group and under its filter.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import struct
import termios
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from .kernel import PR_SET_SECCOMP, memory_file, prctl, syscall

_ALLOWED = """
    access alarm brk chdir clock_getres clock_gettime clock_nanosleep close dup dup2 dup3 epoll_create epoll_create1
    epoll_ctl epoll_pwait epoll_wait eventfd2 exit exit_group faccessat faccessat2 fadvise64 fchdir fdatasync fstat
    fsync ftruncate futex getcwd getdents getdents64 getegid geteuid getgid getitimer getpid getppid getrandom
    getrlimit getrusage getsockname getsockopt gettid gettimeofday getuid lseek lstat madvise mkdir mkdirat
    mprotect mremap munmap nanosleep newfstatat pause pipe pipe2 poll ppoll pread64 pselect6 pwrite64 read readlink
    readlinkat readv recvfrom rename renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigpending
    rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_getaffinity sched_yield select sendfile sendto
    set_robust_list set_tid_address setitimer shutdown sigaltstack stat statx sysinfo time times umask uname unlink
    unlinkat write writev
"""
_FOR_COMMANDS = """
    arch_prctl capget close_range epoll_pwait2 execve fork fstatfs getcpu getgroups getpeername getpgid getpgrp
    getpriority getresgid getresuid getsid membarrier mincore msync preadv pwritev recvmsg sched_getparam
    sched_getscheduler sendmsg statfs timer_create timer_delete timer_settime timerfd_create timerfd_settime
    vfork wait4 waitid
"""
STARTS = ("clone", "fork", "vfork")
# Landlock does not guard these. They report success and do nothing, so that copying a file in the scratch folder works.
MODES = ("chmod", "fchmod", "fchmodat", "fchmodat2")

_ALLOW, _FAIL, _ASK = 0x7FFF0000, 0x00050000, 0x7FC00000
_SET_FILTER, _NEW_LISTENER = 1, 8
_NEW_NAMESPACES_OR_PARENT = 0x7E028000  # of clone's flags
_NOT_EQUAL, _EQUAL, _MASKED_EQUAL = 1, 4, 7
_OPTIMIZE = 8
_CLONE_THREAD = 0x10000
_OWN_PID = 0x7EADBEEF  # a placeholder in the compiled filter, which each process replaces


class _Comparison(ctypes.Structure):
    """libseccomp's `struct scmp_arg_cmp`."""

    _fields_ = (("arg", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


class _Program(ctypes.Structure):
    """The kernel's `struct sock_fprog`."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


Rule: TypeAlias = tuple[int, str, list[_Comparison]]


def for_python() -> Iterator[Rule]:
    yield from _common()
    yield from ((_FAIL, name, []) for name in MODES)
    yield _ALLOW, "mmap", []
    yield _ALLOW, "clone", [_Comparison(0, _MASKED_EQUAL, _CLONE_THREAD, _CLONE_THREAD)]
    yield from ((_ALLOW, name, [_Comparison(0, _EQUAL, _OWN_PID)]) for name in ("kill", "tgkill"))


def for_commands(scopes_signals: bool, is_asked: bool) -> Iterator[Rule]:
    """The rules for a command. `is_asked` says that `questions` are in force, whose answers then decide."""
    yield from _common()
    yield from ((_ALLOW, name, []) for name in _FOR_COMMANDS.split())
    yield from ((_ALLOW if is_asked else _FAIL, name, []) for name in MODES)
    yield from ((_FAIL, name, []) for name in ("setpgid", "setsid"))  # so that one signal to the group ends them all
    yield _ALLOW, "clone", [_Comparison(0, _MASKED_EQUAL, _NEW_NAMESPACES_OR_PARENT, 0)]
    for flag in (mmap.MAP_SHARED, mmap.MAP_ANONYMOUS):  # memory that is both need not count toward any process
        yield _ALLOW, "mmap", [_Comparison(3, _MASKED_EQUAL, flag, 0)]
    yield _FAIL, "kill", [_Comparison(0, _EQUAL, 0)]  # by its own group, `timeout` means one that it was not let make
    for name in ("kill", "tgkill"):
        yield _ALLOW, name, [_Comparison(0, _NOT_EQUAL, 0) if scopes_signals else _Comparison(0, _EQUAL, _OWN_PID)]


def questions() -> Iterator[Rule]:
    """The calls that wait for the worker's answer."""
    return ((_ASK, name, []) for name in (*STARTS, *MODES))


def _common() -> Iterator[Rule]:
    yield from ((_ALLOW, name, []) for name in _ALLOWED.split())
    yield _FAIL, "flock", []
    yield _FAIL, "utimensat", [_Comparison(2, _NOT_EQUAL, 0)]  # `Path.touch` gives no times, and must see a failure
    yield _FAIL | errno.ENOSYS, "clone3", []  # its flags cannot be inspected; the C library falls back to clone
    yield _FAIL | errno.ENOTSUP, "listxattr", []
    yield _ALLOW, "prlimit64", [_Comparison(0, _EQUAL, 0)]
    yield _ALLOW, "socketpair", [_Comparison(0, _EQUAL, socket.AF_UNIX), _Comparison(1, _MASKED_EQUAL, 0xF, 1)]
    for command in (fcntl.F_SETLK, fcntl.F_SETLKW):  # for sqlite. A real lock on a library could stall other processes
        yield _FAIL, "fcntl", [_Comparison(1, _EQUAL, command)]
    for command in (0, 1, 2, 3, 4, 5, 1030):  # duplicates, flags and F_GETLK; F_SETOWN could signal another process
        yield _ALLOW, "fcntl", [_Comparison(1, _EQUAL, command)]
    for request in (termios.TCGETS, termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, termios.FIONCLEX):
        yield _ALLOW, "ioctl", [_Comparison(1, _EQUAL, request)]
    for name, flags in (("open", 1), ("openat", 2)):  # before Landlock 3, O_RDONLY | O_TRUNC empties a readable file
        for mask, value in ((os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR)):
            yield _ALLOW, name, [_Comparison(flags, _MASKED_EQUAL, mask, value)]


def number_of(name: str) -> int:
    """A system call's number. It is negative if this architecture has no such call."""
    return int(ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(name.encode()))


def compile_filter(rules: Iterable[Rule], refuses_others: bool = True) -> bytes:
    """Compile rules to BPF. Raises `OSError` if libseccomp is not installed."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_FAIL | errno.EPERM if refuses_others else _ALLOW))
    library.seccomp_attr_set(context, _OPTIMIZE, 2)  # a tree of comparisons, which the kernel loads faster than a list
    for action, name, comparisons in rules:
        number = library.seccomp_syscall_resolve_name(name.encode())
        array = (_Comparison * len(comparisons))(*comparisons)
        if number >= 0 and library.seccomp_rule_add_array(context, action, number, len(array), array) != 0:
            raise OSError(f"libseccomp refused the rule for {name}")
    with memory_file() as file:
        if library.seccomp_export_bpf(context, file.fileno()) != 0:
            raise OSError("libseccomp could not compile the filter")
        library.seccomp_release(context)
        file.seek(0)
        return file.read()


def enforce(compiled: bytes) -> None:
    instructions = compiled.replace(struct.pack("I", _OWN_PID), struct.pack("I", os.getpid()))
    prctl(PR_SET_SECCOMP, 2, ctypes.byref(_Program(len(instructions) // 8, instructions)))


def listen(compiled: bytes, seccomp_call: int) -> int:
    """Put this process under `questions`, and return the descriptor through which they are answered."""
    return syscall(seccomp_call, _SET_FILTER, _NEW_LISTENER, ctypes.byref(_Program(len(compiled) // 8, compiled)))
