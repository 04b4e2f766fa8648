"""Train a model with one of the methods, on your own tasks and rewards or on a published set."""

import argparse
import traceback

from .recipes import METHODS, prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("method", choices=METHODS, type=lambda name: name.lower().replace("-", "_"))
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="--config FILE.yaml, and options that override it")
    parser.epilog = (
        "For example: trl-feedback train murphy --config run.yaml --reward_funcs mine.py:reward. For a method's "
        "options, put --help after its name. On several GPUs: accelerate launch -m trl_feedback train ..."
    )


def run(args: argparse.Namespace) -> int:
    prepared = prepare(args.method, args.flags)
    try:
        prepared.train()
    except Exception:  # hours into a run, one line would not be enough
        traceback.print_exc()
        return 1
    return 0
