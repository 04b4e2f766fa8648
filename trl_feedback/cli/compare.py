"""Train several methods on the same tasks, seeds and budget of tokens, and say which did better."""

import argparse

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arms = "a method, or a YAML file with a `method` and the options in which it differs from --config"
    parser.add_argument("arms", nargs="+", metavar="METHOD", help=arms)
    options.add(parser, "config", "the YAML file of a run, as for train", required=True)
    options.add(parser, "tasks", "the test tasks, as for eval", required=True)
    options.add(parser, "output_dir", "the folder for the runs; the same command goes on in it", required=True)
    options.add(parser, "reward_funcs", "for training and for the score (default: the config's)", nargs="+")
    options.add(parser, "tools", "likewise, the functions that the model may call", nargs="+")
    options.add(parser, "environment_factory", "likewise, the class of each episode's environment")
    options.add(parser, "seeds", "default: 1 2 3", type=int, nargs="+", default=[1, 2, 3])
    options.add(parser, "max_sampled_tokens", "each run's budget (default: the config's)", type=options.positive)
    rates = "choose each arm's from these, on a fifth of the training tasks"
    options.add(parser, "learning_rates", rates, type=float, nargs="+")
    rounds = "the attempts after which to score (default: 1 3)"
    options.add(parser, "rounds", rounds, type=options.positive, nargs="+", default=[1, 3])
    options.add(parser, "feedback_funcs", "as for eval", nargs="+")
    options.add(parser, "split", "of the test tasks (default: test)")
    options.add(parser, "limit", "use only the first LIMIT test tasks", type=options.positive)
    options.add(parser, "num_samples", "samples of each test task (default: 1)", type=options.positive)
    backend = "for evaluation (default: vllm, if the config uses it)"
    options.add(parser, "backend", backend, choices=("transformers", "vllm"))
    options.add(parser, "model_kwargs", "JSON, as for eval", type=options.json_object)
    options.add(parser, "batch_size", "attempts that evaluation samples at once", type=options.positive)
    options.add(parser, "temperature", "in evaluation (default: 0 for one sample, and 0.8 for more)", type=float)


def run(args: argparse.Namespace) -> int:
    from .recipes.comparison import Comparison

    if len(set(args.seeds)) < len(args.seeds) or min(args.seeds) < 0:
        raise ValueError(f"--seeds must differ, and be at least 0, but got {args.seeds}.")
    return Comparison(args).run()
