"""The `trl-feedback` command. Subcommands import what they need only when they run, so `--help` is quick."""

import argparse
import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import calibrate, check, compare, evaluate, export, probe, train, view

_COMMANDS = {
    "probe": probe,
    "train": train,
    "compare": compare,
    "eval": evaluate,
    "export": export,
    "view": view,
    "calibrate": calibrate,
    "check": check,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nSee {self.prog} --help.\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="trl-feedback", description="Tools for training with trl_feedback.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    args = parser.parse_args(argv)
    try:
        return int(_COMMANDS[args.command].run(args))
    except KeyboardInterrupt:
        print("trl-feedback: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if os.environ.get("TRL_FEEDBACK_TRACEBACK"):
            raise
        print(f"trl-feedback {args.command}: error: {_describe(error)}", file=sys.stderr)
        return 2


def _describe(error: Exception) -> str:
    """On one line. An error in the user's own code is given with its type and its place."""
    message = f"{' '.join(str(error).split()) or type(error).__name__:.800}"
    libraries = (*sysconfig.get_paths().values(), str(Path(__file__).parents[1]), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "-packages/" not in frame.filename and frame.line:
            return f"{type(error).__name__}: {message} ({frame.filename}, line {frame.lineno}, in {frame.name})"
    return message
