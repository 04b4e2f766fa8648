"""Find out, without training, whether feedback helps a model on your tasks."""

import argparse
import json
import random
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from ..records import Options, Record
from . import options

if TYPE_CHECKING:
    from ..evaluation.probe import Prober
    from ..results.probe import Findings
    from ..rewards.calling import RewardFunction
    from ..rollouts.tree import Task

_FORMAT, _VERSION = "trl_feedback.probe", 1
_TASKS, _TASKS_PER_STEP, _EXAMPLES = 128, 8, 3
_OWN = "command model tasks reward_funcs output write_config num_samples split config limit".split()  # not `Solver`'s
_LABELS = {
    "first_solve_rate": "First attempts that are solved",
    "all_failed_share": "Tasks on which all attempts fail",
    "mixed_share": "Tasks on which some are solved",
    "all_solved_share": "Tasks on which all are solved",
    "repaired_with_feedback": "Failures repaired with feedback",
    "repaired_by_resampling": "Failures repaired by a fresh sample",
    "feedback_gain": "The difference: what feedback is worth",
    "cut_off_share": "Replies that were cut off",
    "unscorable_share": "Replies that could not be scored",
    "no_feedback_share": "Failures without feedback",
    "cramped_retry_share": "Retries cut off, or without room",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, adapter or Hub id, or a name at --base_url")
    options.add(parser, "tasks", "a short name, a Hub id or a local file", required=True)
    rewards = "FILE.py:NAME, MODULE:NAME, code or math (default: the grader that the tasks suit)"
    options.add(parser, "reward_funcs", rewards, nargs="+")
    options.add(parser, "output", "the JSON file to write (default: probe.json)", default="probe.json")
    options.add(parser, "write_config", "a YAML file to write, from which to start training")
    options.add(parser, "num_samples", "first attempts at each task (default: 8)", type=options.positive, default=8)
    options.add(parser, "temperature", "default: 1, as in training", type=float)
    options.add(parser, "max_completion_length", "tokens in a reply (default: 1024)", type=options.positive)
    options.add_task_options(parser, f"the split to load (default: train). Without --limit, {_TASKS} tasks are drawn")
    options.add_model_options(parser)
    options.add_sandbox_options(parser)


def run(args: argparse.Namespace) -> int:
    from ..evaluation.probe import Prober
    from ..results.evaluation import set_aside

    output = Path(args.output)
    _check_outputs(args, output)
    tasks = _tasks(args)
    given: Options = {"temperature": 1.0} | options.given(args, vars(args).keys() - {*_OWN, *options.SANDBOX})
    if given["temperature"] == 0:
        raise ValueError("At temperature 0 every sample of a task is the same, so there is no control. Raise it.")
    prober = Prober(args.model, _rewards(args, tasks), max_turns=2, **given)
    findings = prober.probe(tasks, args.num_samples)
    result = _as_record(findings, args)
    if output.exists():
        set_aside(output)
    output.write_text(json.dumps(result, indent=2) + "\n")
    _print(result)
    print(f"\nSaved to {output}")
    if args.write_config:
        _write_config(args, result, prober)
    return 0


def _check_outputs(args: argparse.Namespace, output: Path) -> None:
    if output.exists() and not (output.is_file() and _FORMAT.encode() in output.read_bytes()[:100]):
        raise ValueError(f"--output {output} exists, and is not a probe's result. Name another file.")
    if args.write_config and Path(args.write_config).exists():
        raise ValueError(f"--write_config {args.write_config} exists. Name another file.")
    for path in filter(None, (output, args.write_config)):
        Path(path).parent.mkdir(parents=True, exist_ok=True)


def _tasks(args: argparse.Namespace) -> "list[Task]":
    from ..tasks.load import load_split

    is_own = options.has_own_reward(args.reward_funcs or (), args.environment_factory)
    dataset = load_split(args.tasks, args.split or "train", args.config, args.limit, is_own, bool(args.split))
    count = len(dataset) if args.limit else min(len(dataset), _TASKS)
    return list(dataset.select(sorted(random.Random(args.seed or 0).sample(range(len(dataset)), count))))


def _rewards(args: argparse.Namespace, tasks: "list[Task]") -> "list[RewardFunction | str]":
    from ..generation.tools import owns_reward
    from ..rewards import CodeReward, MathReward, MixedReward
    from ..rewards.kinds import kind_of

    kinds = set(map(kind_of, tasks))
    if args.environment_factory and not args.reward_funcs and owns_reward(args.environment_factory):
        options.refuse(args, options.SANDBOX, "where no program is run")
        return []
    names = args.reward_funcs or (["code"] if kinds == {"code"} else ["math"] if kinds == {"maths"} else [])
    if names and "code" not in names:
        options.refuse(args, options.SANDBOX, "where no program is run")
    if not names:
        return [MixedReward(CodeReward(**options.given(args, options.SANDBOX)), MathReward())]
    return [CodeReward(**options.given(args, options.SANDBOX)) if name == "code" else name for name in names]


def _as_record(findings: "Findings", args: argparse.Namespace) -> Record:
    from ..rollouts.tree import question_of

    shares, tasks_per_step = findings.shares(), min(_TASKS_PER_STEP, len(findings.tasks))
    failures = (next((trial for trial in trials if trial.first.failed), None) for trials in findings.tasks)
    examples = [
        {
            "task": question_of(trial.first.prompt),
            "reply": trial.first.sample.transcript,
            "feedback": trial.first.feedback,
            "retry": trial.retry and trial.retry.sample.transcript,
            "repaired": bool(trial.retry and trial.retry.grade.solved),
        }
        for trial in list(filter(None, failures))[:_EXAMPLES]
    ]
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "model": args.model,
        "tasks": len(findings.tasks),
        "num_samples": args.num_samples,
        **{name: share.value for name, share in shares.items()},
        "intervals": {name: [share.low, share.high] for name, share in shares.items()},
        "tasks_per_step": tasks_per_step,
        "tokens_per_step": {method: tasks_per_step * tokens for method, tokens in findings.tokens_per_task().items()},
        "examples": examples,
        "recommendation": findings.recommendation()._asdict(),
    }


def _print(result: Record) -> None:
    def short(text: str) -> str:
        return textwrap.shorten(options.printable(text), 300) or "(none)"

    for example in result["examples"]:
        print(f"Task:     {short(example['task'])}\nReply:    {short(example['reply'])}")
        print(f"Feedback: {short(example['feedback'])}\nRepaired: {'yes' if example['repaired'] else 'no'}\n")
    rows = [[f"{result['tasks']} tasks, {result['num_samples']} attempts at each", "Share", "95% interval"]]
    for name, label in _LABELS.items():
        rows.append([label, f"{result[name]:.1%}", "{:.1%} to {:.1%}".format(*result["intervals"][name])])
    options.print_table(rows, labels=1)
    print()
    costs = [[method, f"{tokens:,}"] for method, tokens in result["tokens_per_step"].items()]
    options.print_table([["Method", f"Tokens in a step of {result['tasks_per_step']} tasks"], *costs], labels=1)
    print("\n{advice}. {reason}".format(**result["recommendation"]))


def _write_config(args: argparse.Namespace, result: Record, prober: "Prober") -> None:
    """The run that the probe describes, with the options that all methods have, and then the recommended one's."""
    import yaml

    method = result["recommendation"]["method"]
    settings: Options = {"model_name_or_path": args.model, "dataset_name": args.tasks, "output_dir": "trained-model"}
    settings |= {"num_generations": max(args.num_samples, 2), "per_device_train_batch_size": max(args.num_samples, 2)}
    settings |= {"gradient_accumulation_steps": result["tasks_per_step"], "max_completion_length": prober.reply_length}
    names = "reward_funcs verifier solved_threshold system_prompt prompt_format chat_template_kwargs temperature top_p"
    names += " max_context_length allow_unisolated tools environment_factory tool_timeout max_tool_calling_iterations"
    names += " max_feedback_length answer_column" * (method in ("murphy", "mulferl"))
    names += " feedback_template" * (method == "murphy")
    as_trained = {name: getattr(prober.inference, name) for name in ("system_prompt", "chat_template_kwargs")}
    implied = {"use_vllm": args.backend == "vllm", "model_revision": (args.model_kwargs or {}).get("revision")}
    settings |= {name: value for name, value in (as_trained | implied).items() if value}
    settings |= options.given(args, names.split())
    renamed = {"split": "dataset_train_split", "config": "dataset_config", "timeout": "test_timeout"}
    settings |= {renamed[name]: value for name, value in options.given(args, renamed).items()}
    if method == "mulferl":  # a probe does not test whether the model can keep to the slot's form
        settings["feedback_placement"] = "prompt"
    command = f"trl-feedback train {method or 'grpo'} --config {args.write_config}"
    first = "" if method else f"# First: {result['recommendation']['advice'].lower()}.\n"
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
    if args.feedback_template and "feedback_template" not in settings:
        text += f"# For murphy, and for compare:\n# feedback_template: {json.dumps(args.feedback_template)}\n"
    Path(args.write_config).write_text(f"{first}# {options.printable(command)}\n{text}", encoding="utf-8")
    print(f"Wrote {args.write_config}. {'Train' if method else 'After that, train'} with: {command}")
