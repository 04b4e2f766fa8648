"""Options that several subcommands have."""

import argparse
from typing import Any

from ..text.quoting import Chat


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, but got {text!r}")
    return int(text)


def add(parser: argparse._ActionsContainer, name: str, help: str, **options: Any) -> None:
    """Add `--some_option`, as TRL spells its own, and `--some-option`."""
    parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), help=help, **options)


def add_task_options(parser: argparse.ArgumentParser, split_help: str = "the split to load") -> None:
    add(parser, "split", split_help)
    add(parser, "config", "the Hub dataset's configuration")
    add(parser, "limit", "use only the first LIMIT tasks", type=positive)


def add_sandbox_options(parser: argparse.ArgumentParser) -> None:
    add(parser, "timeout", "seconds for one test case or comparison (default: 6)", type=float, default=6.0)
    add(parser, "workers", "programs to run at once (default: one per core)", type=positive)
    add(parser, "allow_unisolated", "run programs even if this host cannot isolate them", action="store_true")


def chat_model(name: str, base_url: str | None) -> Chat:
    from ..chat import ChatEndpoint, LocalChat

    return ChatEndpoint(name, base_url) if base_url else LocalChat(name)


def printable(text: str) -> str:
    """Text from a dataset or a model, on one line and without the characters that a terminal would obey."""
    return "".join(character for character in " ".join(text.split()) if character.isprintable())
