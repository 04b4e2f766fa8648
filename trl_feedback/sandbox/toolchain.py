"""Works out how a command is started, and which of the host's files its programs need."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

Command: TypeAlias = str | Sequence[str]  # a line for the shell, or a program and its arguments

_PARTS = "bin sbin lib lib32 lib64 libexec include share *-linux-* pyvenv.cfg".split()
_SYSTEM = "/bin /sbin /dev/zero /dev/random /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu".split()
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~{}[\]#\n]|^\s*\w+=")
_OF_THE_SHELL = frozenset(
    """! . : [ [[ { } case cd command do done echo elif else esac eval exec exit export fi for if read set source test
    then time trap type ulimit until wait while""".split()
)


class Toolchain(NamedTuple):
    """The paths that a command may read and execute, and the folders in which it looks for programs."""

    readable: tuple[str, ...]
    path: tuple[str, ...]

    @classmethod
    def of(cls, programs: Iterable[str], readable: Iterable[str | os.PathLike[str]] = ()) -> "Toolchain":
        """The system's programs, with those installations that `programs` belong to."""
        found = [Path(place).absolute() for place in map(shutil.which, programs) if place]
        paths = {*_SYSTEM, *_parts_of(Path("/usr")), *_parts_of(Path("/usr/local"))}
        paths |= set(map(str, Path("/etc").glob("java*")))  # where distributions keep part of the JDK
        for program in (*found, *map(Path.resolve, found)):
            if str(program.parent) not in _SYSTEM_PATH:
                paths |= {str(program), *(_parts_of(program.parents[1]) if _is_installed(program) else ())}
        for path in map(os.path.abspath, readable):
            if not os.path.exists(path):
                raise FileNotFoundError(f"readable names {path}, which does not exist.")
            paths.add(path)
        own = [folder for one in found if (folder := str(one.parent)) not in _SYSTEM_PATH]
        return cls(tuple(sorted(paths)), tuple(dict.fromkeys([*own, *_SYSTEM_PATH])))

    @property
    def environment(self) -> dict[str, str]:
        """The variables of a command. Node would not start for want of OpenSSL's configuration, which is the host's."""
        return {"PATH": os.pathsep.join(self.path), "LANG": "C.UTF-8", "OPENSSL_CONF": os.devnull}


def _parts_of(prefix: Path) -> list[str]:
    return [str(path) for part in _PARTS for path in prefix.glob(part)]


def _is_installed(program: Path) -> bool:
    """Whether a program is in the `bin` of an installation, and not of the user's home or project."""
    own = [Path.home(), Path.home() / ".local", Path.cwd()]
    return program.parent.name == "bin" and not any(path.is_relative_to(program.parents[1]) for path in own)


def arguments_of(command: Command) -> list[str]:
    if not (command.strip() if isinstance(command, str) else command) or "\0" in "".join(command):
        raise ValueError(f"A command must be a line or a list of words, but got {command!r:.100}.")
    if not isinstance(command, str):
        return list(command)
    words = _words(command)
    if words and not _NEEDS_SHELL.search(command) and words[0] not in _OF_THE_SHELL:
        return words
    return ["bash" if shutil.which("bash", path=os.pathsep.join(_SYSTEM_PATH)) else "sh", "-c", command]


def programs_of(command: Command) -> list[str]:
    """The programs that a command names, but for the shell's own and those in its folder, such as `./main`."""
    firsts = [command[0]]
    if isinstance(command, str):
        firsts, is_first = [], True
        for word in _words(command.replace("\n", ";")):
            if is_first and not re.fullmatch(r"\w+=.*|exec|time|env|nice|timeout|-.*|[\d.]+s?|[&|;()]+", word):
                firsts.append(word)
                is_first = False
            is_first |= bool(re.fullmatch(r"[&|;(]+", word))
    is_host = re.compile(r"(/[^$]*|[\w.+-]+)").fullmatch
    return [word for word in firsts if is_host(word) and word not in _OF_THE_SHELL]


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # the shell will say what is wrong with it
        return []
