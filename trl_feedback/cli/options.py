"""Options that several subcommands have."""

import argparse
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from ..records import Options
from ..text.quoting import Chat

SANDBOX = ("timeout", "workers", "allow_unisolated")


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, but got {text!r}")
    return int(text)


def add(parser: argparse._ActionsContainer, name: str, help: str, **options: Any) -> None:
    """Add `--some_option`, as TRL spells its own, and `--some-option`."""
    parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), help=help, **options)


def has_own_reward(names: Collection[str], environment: str | None = None) -> bool:
    """Whether these `reward_funcs` get the rows as they were written. `code` needs a known set's rows converted."""
    names = [re.sub(r"""^\s*\{\s*["']?(\w+).*""", r"\1", name, flags=re.DOTALL) for name in names]  # without options
    return bool(set(names) - {"code", "math"} or environment) and "code" not in names


def add_task_options(parser: argparse.ArgumentParser, split_help: str = "the split to load") -> None:
    add(parser, "split", split_help)
    add(parser, "config", "the Hub dataset's configuration")
    add(parser, "limit", "use only the first LIMIT tasks", type=positive)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how a model is reached, prompted and told what is solved."""
    add(parser, "backend", "how to sample (default: transformers)", choices=("transformers", "vllm", "openai"))
    add(parser, "base_url", "an OpenAI-compatible endpoint")
    add(parser, "api_key_env", "the environment variable that holds its key")
    add(parser, "top_p", "default: 1", type=float)
    add(parser, "max_context_length", "tokens in a retry's context (default: as in training)", type=positive)
    add(
        parser,
        "feedback_template",
        "the message that asks for a retry, with {feedback} in it (default: as in training)",
    )
    add(parser, "system_prompt", "a system message for every task (default: as in training)")
    add(
        parser, "prompt_format", "put plain text as a chat, or bare (default: as in training)", choices=("chat", "text")
    )
    add(parser, "answer_column", "the gold answers, which feedback must not give away (default: those named like one)")
    add(parser, "tools", "functions that the model may call, as FILE.py:NAME or MODULE:NAME", nargs="+")
    add(parser, "environment_factory", "the class of each episode's environment, likewise")
    add(parser, "tool_timeout", "seconds for one call (default: 60; 0 runs tools on the main thread)", type=float)
    add(parser, "max_tool_calling_iterations", "rounds of calls in an episode (default: as in training)", type=positive)
    add(parser, "without_tools", "sample a model that was trained with tools without them", action="store_true")
    add(parser, "settings_from", "the saved model whose training settings to use (default: MODEL)")
    add(parser, "max_feedback_length", "tokens of feedback for one attempt (default: as trained, or 1024)", type=int)
    add(parser, "seed", "default: 0", type=int)
    add(parser, "chat_template_kwargs", """JSON, such as '{"enable_thinking": false}'""", type=json_object)
    add(parser, "model_kwargs", "JSON for from_pretrained, or for vLLM's LLM", type=json_object)
    add(parser, "batch_size", "samples at once (default: 32; 512 for vLLM; 16 for an endpoint)", type=positive)
    add(parser, "verifier", "which of several rewards decides what is solved (default: as in training)")
    add(parser, "solved_threshold", "its reward for a solution (default: as in training, or 1)", type=float)


def json_object(text: str) -> Options:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(f"expected a JSON object, but got {text!r}") from None


def add_sandbox_options(parser: argparse.ArgumentParser) -> None:
    add(parser, "timeout", "seconds for one test case or comparison (default: 6)", type=float)
    add(parser, "workers", "programs to run at once (default: one per core)", type=positive)
    add(parser, "allow_unisolated", "run programs even if this host cannot isolate them", action="store_true")


def add_judge_options(parser: argparse.ArgumentParser, models: argparse._ActionsContainer, purpose: str) -> None:
    """Add the judge's flags. `models` is the group to which its name belongs."""
    help = f"{purpose}: a local model, one at --judge_base_url, or a chat function as FILE.py:NAME or MODULE:NAME"
    models.add_argument("--judge_model", "--judge-model", "--judge", help=help)
    add(parser, "judge_base_url", "the judge's OpenAI-compatible endpoint")
    add(parser, "judge_api_key_env", "the environment variable that holds its key")
    add(parser, "no_judge_thinking", "switch its thinking off, where its chat template can", action="store_true")


def judge_of(args: argparse.Namespace) -> Chat | None:
    if not args.judge_model:
        refuse(args, ("judge_base_url", "judge_api_key_env", "no_judge_thinking"), "without --judge_model")
        return None
    from ..chat.choice import named_chat

    thinking = not args.no_judge_thinking
    return named_chat(args.judge_model, args.judge_base_url, thinking=thinking, api_key_env=args.judge_api_key_env)


def given(args: argparse.Namespace, names: Iterable[str]) -> Options:
    """Those of the named flags that were typed. None of them may have a default."""
    values = {name: getattr(args, name) for name in names}
    return {name: value for name, value in values.items() if value is not None and value is not False}


def refuse(args: argparse.Namespace, names: Iterable[str], where: str) -> None:
    for name in given(args, names):
        raise ValueError(f"--{name} has no effect {where}. Leave it out.")


def printable(text: str) -> str:
    """Text from a dataset or a model, on one line and without the characters that a terminal would obey."""
    return "".join(character for character in " ".join(text.split()) if character.isprintable())


def print_table(cells: list[list[str]], labels: int = 2) -> None:
    """Print rows in columns, of which the first `labels` are set to the left."""
    cells = [list(map(printable, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(
                c.ljust(w) if i < labels else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))
            )
        )
