"""Score a model on benchmarks, or compare two."""

import argparse
import json
import os
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..support.records import Options
from . import options

if TYPE_CHECKING:
    from ..evaluation import Evaluation

_GIVEN_AS_THEY_ARE = """overwrite backend base_url split config limit rounds num_samples k group_by temperature top_p
    max_completion_length feedback_template max_feedback_length seed chat_template_kwargs model_kwargs batch_size
    timeout workers allow_unisolated reward_funcs verifier solved_threshold system_prompt settings_from""".split()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(name: str, help: str, **more: Any) -> None:
        options.add(parser, name, help, **more)

    parser.add_argument("model", help="a checkpoint, adapter or Hub id; a saved evaluation (.json); samples (.jsonl)")
    add("tasks", "short names, Hub ids or local files", nargs="+")
    add("reward_funcs", "FILE.py:NAME, MODULE:NAME, code or math (default: the grader that the tasks suit)", nargs="+")
    add("verifier", "which of them decides what is solved (default: as in training, or the first)")
    add("solved_threshold", "its reward for a solution (default: as in training, or 1)", type=float)
    add("baseline", "another model, or its saved evaluation, to compare with task by task")
    add("output", "the JSON file (default: in MODEL/_evaluations, or ./evaluations); an unfinished one is continued")
    add("overwrite", "start again, in place of the evaluation in --output", action="store_true")
    add("backend", "how to sample (default: transformers)", choices=("transformers", "vllm", "openai"))
    add("base_url", "an OpenAI-compatible endpoint, whose key is OPENAI_API_KEY")
    options.add_task_options(parser, "the split to load (default: test)")
    add(
        "rounds",
        "for code and --reward_funcs, the attempts after which to score (default: 1 3 5)",
        type=options.positive,
        nargs="+",
    )
    add("num_samples", "samples of each task (default: 1)", type=options.positive)
    add("k", "the values of k for pass@k", type=options.positive, nargs="+")
    add("group_by", "also score by this column (default: difficulty, if there is one)")
    add("temperature", "default: 0 for one sample, and 0.8 for more", type=float)
    add("top_p", "default: 1", type=float)
    add("max_completion_length", "tokens in a reply (default: as in training, or 1024)", type=options.positive)
    add("feedback_template", "the message that asks for a retry, with {feedback} in it (default: as in training)")
    add("system_prompt", "a system message for every task (default: as in training)")
    add("settings_from", "the saved model whose training settings to use (default: MODEL)")
    add(
        "max_feedback_length",
        "tokens of feedback for one attempt (default: as in training, or 1024)",
        type=options.positive,
    )
    add("seed", "default: 0", type=int)
    add("chat_template_kwargs", """JSON, such as '{"enable_thinking": false}'""", type=_json_object)
    add("model_kwargs", "JSON for from_pretrained, or for vLLM's LLM", type=_json_object)
    add("batch_size", "samples at once (default: 32; 512 for vLLM; 16 for an endpoint)", type=options.positive)
    options.add_judge_options(parser, parser, "an LLM judge, for the win rate")
    options.add_sandbox_options(parser)


def _json_object(text: str) -> Options:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        raise argparse.ArgumentTypeError(f"expected a JSON object, but got {text!r}") from None


def run(args: argparse.Namespace) -> int:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from ..scores import summary

    if args.judge_base_url and not args.judge_model:
        raise ValueError("--judge_base_url needs --judge_model.")
    # A saved baseline is read first, so that a wrong name does not show only after hours of sampling.
    baseline = _evaluate(args, args.baseline, None) if args.baseline and args.baseline.endswith(".json") else None
    evaluation = _evaluate(args, args.model, args.output)
    _print_table(summary.cells(evaluation.scores))
    for note in evaluation.notes:
        print(options.printable(note))
    if args.baseline:
        beside = args.output and Path(args.output).with_suffix(".baseline.json")
        baseline = baseline or _evaluate(_for_baseline(args, evaluation), args.baseline, beside)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rows = evaluation.compare(baseline)
        print(f"\nAgainst {options.printable(args.baseline)}, task by task")
        _print_table(summary.cells(rows))
        for warning in caught:
            print(f"warning: {warning.message}", file=sys.stderr)
    return 0


def _for_baseline(args: argparse.Namespace, evaluation: "Evaluation") -> argparse.Namespace:
    """A baseline is prompted as the model is, or the difference would also be one of prompts and limits."""
    if args.settings_from or "as_trained" not in evaluation.settings or args.baseline.endswith((".jsonl", ".jsonl.gz")):
        return args
    return argparse.Namespace(**vars(args) | {"settings_from": evaluation.settings["model"]})


def _evaluate(args: argparse.Namespace, model: str, output: str | Path | None) -> "Evaluation":
    from ..evaluation import Evaluation, evaluate_model, evaluate_samples

    if model.endswith(".json"):
        return Evaluation.load(model)
    given = {name: getattr(args, name) for name in _GIVEN_AS_THEY_ARE if getattr(args, name) is not None}
    if model.endswith((".jsonl", ".jsonl.gz")):
        used = {
            name: given.pop(name) for name in ("k", "split", "timeout", "workers", "allow_unisolated") if name in given
        }
        if unused := [name for name in given if name != "overwrite"]:
            raise ValueError(f"--{unused[0]} does not apply to a samples file.")
        output = Path(output or f"{model}.evaluation.json")
        if output.exists() and Evaluation.load(output).settings["model"] != model and not args.overwrite:
            raise ValueError(f"{output} is an evaluation of something else. Choose another output, or set overwrite.")
        evaluation = evaluate_samples(model, args.tasks or "humaneval", **used)
        evaluation.save(output)
    elif not args.tasks:
        raise ValueError("--tasks is needed, such as: --tasks humaneval gsm8k")
    else:
        output = output or _default_output(model, args.tasks)
        judge = options.judge_of(args) if args.judge_model else None
        evaluation = evaluate_model(model, args.tasks, output=output, judge=judge, **given)
    print(f"Saved to {output}")
    return evaluation


def _default_output(model: str, tasks: list[str]) -> Path:
    from ..scores.evaluation import FOLDER

    def slug(*names: str) -> str:
        return "+".join(re.sub(r"[^\w.-]+", "_", name) for name in names)[:200]

    name, folder = f"{slug(*(Path(task).name for task in tasks))}.json", Path(os.path.abspath(model))
    if not folder.is_dir():
        return Path("evaluations", slug(model), name)
    if re.fullmatch(r"checkpoint-\d+", folder.name):  # the trainer deletes these, in the order of their last change
        return folder.parent / FOLDER / folder.name / name
    return Path(model, FOLDER, name)


def _print_table(cells: list[list[str]]) -> None:
    cells = [list(map(options.printable, row)) for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(c.ljust(w) if i < 2 else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True))))
