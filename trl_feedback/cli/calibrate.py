"""Measure how often a verifier passes wrong answers and fails right ones."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ..rewards.naming import FORMS, load_named
from . import options

if TYPE_CHECKING:
    from ..rewards.calling import RewardFunction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a file of prompt, completion and label; or tasks with gold answers to corrupt")
    which = parser.add_mutually_exclusive_group(required=True)
    options.add(which, "verifier", "'math', 'code', or a reward function as FILE.py:NAME or MODULE:NAME")
    options.add(which, "reward_model", "a reward model's id or path")
    options.add_judge_options(parser, which, "an LLM judge")
    options.add(parser, "output", "where to save the result (default: calibration.json)", default="calibration.json")
    options.add(parser, "split", "the split to load")
    options.add(parser, "limit", "use only the first LIMIT examples", type=options.positive)
    options.add(parser, "threshold", "the score that passes (default: chosen on a third of the prompts)", type=float)
    options.add(parser, "stratum_column", "also count errors for each value of this column")
    options.add(parser, "confidence", "of the intervals (default: 0.95)", type=float, default=0.95)
    options.add(parser, "precision", "the wanted half-width of the intervals (default: 0.02)", type=float, default=0.02)
    options.add(parser, "seed", "for the corruptions and the split (default: 0)", type=int, default=0)
    options.add_sandbox_options(parser)


def run(args: argparse.Namespace) -> int:
    from ..noise.calibrate import check_examples, measure, score
    from ..noise.examples import read_examples
    from ..results.evaluation import set_aside

    if not 0 < args.precision < 1:
        raise ValueError(f"--precision must be between 0 and 1, but got {args.precision}.")
    output = Path(args.output)
    if output.is_dir() or output.resolve() == Path(args.dataset).resolve():
        raise ValueError(f"--output {args.output} is a folder, or the dataset itself. Name another file.")
    if args.verifier not in ("math", "code"):
        options.refuse(args, options.SANDBOX, "without --verifier code or math")
    elif args.verifier == "math":
        options.refuse(args, ["allow_unisolated"], "on --verifier math, which runs no programs")
    examples, source = read_examples(args.dataset, args.seed, args.split, args.verifier not in ("math", "code"))
    examples = examples[: args.limit]
    check_examples(examples, args.stratum_column, args.confidence)
    scores = score(_verifier(args), examples)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = measure(examples, scores, source, args.threshold, args.stratum_column, args.confidence, args.seed)
    if output.exists():
        set_aside(output)
    result.save(output)

    def line(name: str, value: float, interval: tuple[float, float]) -> str:
        return f"{name}: {value:.3f} ({args.confidence:.0%} interval {interval[0]:.3f} to {interval[1]:.3f})"

    print(f"Measured on {result.counts.right} right and {result.counts.wrong} wrong answers ({source})")
    if result.unscorable:
        print(f"Unscorable, and left out: {result.unscorable}")
    if result.threshold is not None:
        print(f"Threshold: {result.threshold:.6g}")
    print(line("False-positive rate", result.false_positive_rate, result.false_positive_interval))
    print(line("False-negative rate", result.false_negative_rate, result.false_negative_interval))
    print(line("1 - fp - fn", 1 - result.false_positive_rate - result.false_negative_rate, result.signal_interval))
    for stratum in sorted(result.strata):
        fp, fn = result._estimates().rates(stratum)
        print(f"  {options.printable(stratum)}: fp {fp:.3f}, fn {fn:.3f}, shrunk toward the overall rates")
    wrong, right = result.examples_needed(args.precision)
    print(f"To be within {args.precision:g}, add about {right} right and {wrong} wrong answers")
    print(f"Saved to {args.output}")
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)
    return 0


def _verifier(args: argparse.Namespace) -> "RewardFunction | str":
    from ..rewards import CodeReward, JudgeReward, MathReward

    if judge := options.judge_of(args):
        return JudgeReward(judge)
    if args.reward_model:
        return args.reward_model
    if args.verifier == "math":
        return MathReward(**options.given(args, options.SANDBOX))
    if args.verifier == "code":
        return CodeReward(**options.given(args, options.SANDBOX), all_or_nothing=True)
    if ":" not in args.verifier:
        raise ValueError(f"--verifier must be math, code, {FORMS}, but got {args.verifier!r}.")
    return load_named(args.verifier, "--verifier")
