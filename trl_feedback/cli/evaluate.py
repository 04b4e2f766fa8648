"""Score a model on benchmarks, or compare two."""

import argparse
import os
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import options

if TYPE_CHECKING:
    from ..evaluation import Evaluation

_OF_THE_COMMAND = ("command", "model", "tasks", "baseline", "output")  # the other flags are `evaluate_model`'s options
_OF_THE_JUDGE = ("judge_model", "judge_base_url", "judge_api_key_env", "no_judge_thinking")
_FOR_SAMPLES = ("k", "split", *options.SANDBOX)
_SAMPLES = (".jsonl", ".jsonl.gz")
_SAVED = re.compile(r"\.json(\.earlier-\d+)?$")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(name: str, help: str, **more: Any) -> None:
        options.add(parser, name, help, **more)

    parser.add_argument("model", help="a checkpoint, adapter or Hub id; a saved evaluation (.json); samples (.jsonl)")
    add("tasks", "short names, Hub ids or local files", nargs="+")
    add("reward_funcs", "FILE.py:NAME, MODULE:NAME, code or math (default: the grader that the tasks suit)", nargs="+")
    add("feedback_funcs", "likewise; they decide on retries and give feedback (default: visible tests)", nargs="+")
    add("baseline", "another model, or its saved evaluation, to compare with task by task")
    add("output", "the JSON file (default: in MODEL/_evaluations, or ./evaluations); an unfinished one is continued")
    add("overwrite", "start again, in place of the evaluation in --output", action="store_true")
    options.add_task_options(parser, "the split to load (default: test)")
    add("include_trained", "also score the tasks that the model was trained on", action="store_true")
    add(
        "rounds",
        "the attempts after which to score (default: 1 3 5 for code and with --feedback_funcs, else 1)",
        type=options.positive,
        nargs="+",
    )
    add("num_samples", "samples of each task (default: 1)", type=options.positive)
    add("k", "the values of k for pass@k", type=options.positive, nargs="+")
    add("group_by", "also score by this column (default: difficulty, if there is one)")
    add("temperature", "default: 0 for one sample, and 0.8 for more", type=float)
    add("max_completion_length", "tokens in a reply (default: as in training, or all that fit)", type=options.positive)
    add("resample", "show beside each later round what as many independent samples solve", action="store_true")
    options.add_model_options(parser)
    options.add_judge_options(parser, parser, "an LLM judge, for the win rate")
    options.add_sandbox_options(parser)


def run(args: argparse.Namespace) -> int:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from ..results import summary

    _refuse_unused(args)
    # A saved baseline is read first, so that a wrong name does not show only after hours of sampling.
    baseline = _evaluate(args, args.baseline, None) if args.baseline and _SAVED.search(args.baseline) else None
    evaluation = _evaluate(args, args.model, args.output)
    options.print_table(summary.cells(evaluation.scores))
    for note in evaluation.notes:
        print(options.printable(note))
    if args.baseline:
        beside = args.output and Path(args.output).with_suffix(".baseline.json")
        baseline = baseline or _evaluate(_for_baseline(args, evaluation), args.baseline, beside)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rows = evaluation.compare(baseline)
        print(f"\nAgainst {options.printable(args.baseline)}, task by task")
        options.print_table(summary.cells(rows))
        for warning in caught:
            print(f"warning: {warning.message}", file=sys.stderr)
    return 0


def _refuse_unused(args: argparse.Namespace) -> None:
    """Refuse the flags for sampling, where neither `model` nor the baseline is a model."""
    sources = [source for source in (args.model, args.baseline) if source and not _SAVED.search(source)]
    flags = [name for name in vars(args) if name not in ("command", "model", "baseline")]
    if not sources:
        options.refuse(args, flags, "on a saved evaluation")
    elif all(source.endswith(_SAMPLES) for source in sources):
        used = ("tasks", "output", "overwrite", *_FOR_SAMPLES)
        options.refuse(args, [name for name in flags if name not in used], "on a samples file")


def _for_baseline(args: argparse.Namespace, evaluation: "Evaluation") -> argparse.Namespace:
    """The flags that prompt a baseline as the model is, so that the difference is not one of prompts."""
    if args.settings_from or "as_trained" not in evaluation.settings or args.baseline.endswith(_SAMPLES):
        return args
    return argparse.Namespace(**vars(args) | {"settings_from": evaluation.settings["model"]})


def _evaluate(args: argparse.Namespace, model: str, output: str | Path | None) -> "Evaluation":
    from ..evaluation import Evaluation, evaluate_model, evaluate_samples
    from ..results.evaluation import set_aside

    if _SAVED.search(model):
        return Evaluation.load(model)
    if model.endswith(_SAMPLES):
        output = Path(output or f"{model}.evaluation.json")
        if output.exists() and Evaluation.load(output).settings["model"] != model and not args.overwrite:
            raise ValueError(f"{output} is an evaluation of something else. Choose another output, or set overwrite.")
        evaluation = evaluate_samples(model, args.tasks or "humaneval", **options.given(args, _FOR_SAMPLES))
        if output.exists() and not args.overwrite:
            set_aside(output)
        evaluation.save(output)
    elif not args.tasks:
        raise ValueError("--tasks is needed, such as: --tasks humaneval gsm8k")
    else:
        output = output or _default_output(model, args.tasks)
        given = options.given(args, vars(args).keys() - {*_OF_THE_COMMAND, *_OF_THE_JUDGE})
        evaluation = evaluate_model(model, args.tasks, output=output, judge=options.judge_of(args), **given)
    print(f"Saved to {output}")
    return evaluation


def _default_output(model: str, tasks: list[str]) -> Path:
    from ..results.evaluation import FOLDER

    def slug(*names: str) -> str:
        return "+".join(re.sub(r"[^\w.-]+", "_", name) for name in names)[:200]

    name, folder = f"{slug(*(Path(task).name for task in tasks))}.json", Path(os.path.abspath(model))
    if not folder.is_dir():
        return Path("evaluations", slug(model), name)
    if re.fullmatch(r"checkpoint-\d+", folder.name):  # the trainer deletes these, in the order of their last change
        return folder.parent / FOLDER / folder.name / name
    return Path(model, FOLDER, name)
