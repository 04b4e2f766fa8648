"""The study that chose MURPHY's default tree: a pretrained model on two generated tasks, by `trl-feedback compare`.

The same command goes on where it stopped.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

import yaml
from transformers import AutoTokenizer

from trl_feedback.records import Options
from trl_feedback.rollouts.tree import Task

from . import curves, one_liners, words
from .warm_start import warm_start

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = {"code": one_liners, "mixed": words}
BUDGETS = {"code": 1600, "mixed": 2400}  # sampled tokens, at which no arm is at the ceiling
SIZES = {"warm": 96, "train": 48, "test": 200, "tuning_train": 48, "tuning_test": 100}
SHARED = {
    "prompt_format": "text",
    "feedback_template": "{feedback}",
    "max_completion_length": 6,
    "per_device_train_batch_size": 32,
    "max_tokens_per_pass": 2048,
    "activation_checkpointing": False,
    "save_strategy": "no",
    "report_to": "none",
}
ARMS: dict[str, Options] = {
    "grpo": {"method": "grpo"},
    "chains": {"method": "murphy", "credit": "trajectory"},
    "paper": {"method": "murphy", "credit": "mars"},
    "narrow": {"method": "murphy"},
    "narrow-mars": {"method": "murphy", "credit": "mars", "num_generations": 4, "expansion_budget": 1},
    "selecting": {"method": "murphy", "task_selection": "informative"},
}
GRID, TUNING_SEED = (3e-5, 8e-5), 101
RATES = {  # the better of the grid by round 3, from `--tune`. The other narrow trees take the default's
    "code": {"grpo": 8e-5, "chains": 3e-5, "paper": 8e-5, "narrow": 8e-5},
    "mixed": {"grpo": 8e-5, "chains": 8e-5, "paper": 8e-5, "narrow": 3e-5},
}
SHARES = {  # the arms that run with each share of the budget
    "code": {1.0: ["grpo", "chains", "paper", "narrow", "narrow-mars"], 0.5: ["narrow"]},
    "mixed": {1.0: ["grpo", "chains", "paper", "narrow", "narrow-mars"], 0.5: ["narrow"], 2 / 3: ["selecting"]},
}
_INFORMED = 0.25


def prepare(name: str, model: str, folder: Path) -> None:
    """Write a task's sets, which share no prompt, and make its warm start."""
    module, rng = TASKS[name], random.Random(0)
    tasks: dict[str, Task] = {}
    while len(tasks) < sum(SIZES.values()):
        task = module.task(rng)
        tasks.setdefault(task["prompt"], task)
    rows = iter(tasks.values())
    sets = {part: [next(rows) for _ in range(size)] for part, size in SIZES.items()}
    (folder / "_untrained").mkdir(parents=True, exist_ok=True)
    for part, own in sets.items():
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(task) + "\n" for task in own))
    if not (folder / "start").exists():
        examples = [_example(module, task, rng, is_retry=row % 2 == 0) for row, task in enumerate(sets["warm"])]
        warm_start(model, AutoTokenizer.from_pretrained(model), examples, folder / "start")


def _example(module: ModuleType, task: Task, rng: random.Random, is_retry: bool) -> tuple[str, str]:
    """A context and a reply that is mostly a guess, so that the warm start teaches its form and leaves its choice."""
    first = rng.choice(task["guesses"])
    reply = task["reply"] if rng.random() < _INFORMED else rng.choice(task["guesses"])
    columns = {name: [value] for name, value in task.items()}
    (verdict,) = module.reward(prompts=[task["prompt"]], completions=[first], **columns)
    if not is_retry or verdict == 1:
        return task["prompt"], reply
    return f"{task['prompt']}{first}\n\n{verdict.feedback}\n\n", reply


def compare(name: str, folder: Path, arms: Mapping[str, Options], seeds: Sequence[int], tokens: int, sets: str) -> None:
    """Run the arms into a folder named by their budget. `sets` starts the names of the tasks' files."""
    output = folder / f"{sets}{tokens}"
    if not output.exists():
        output.mkdir()
        (output / "_untrained").symlink_to("../_untrained")  # its scores are the same for every budget
    inputs = {"model_name_or_path": str(folder / "start"), "dataset_name": str(folder / f"{sets}train.jsonl")}
    for arm, settings in {"config": SHARED | inputs, **arms}.items():
        (output / f"{arm}.yaml").write_text(yaml.safe_dump(settings))
    command: list[object] = ["compare", *(output / f"{arm}.yaml" for arm in arms), "--config", output / "config.yaml"]
    command += ["--reward_funcs", f"{TASKS[name].__name__}:reward", "--tasks", folder / f"{sets}test.jsonl"]
    command += ["--seeds", *seeds, "--max_sampled_tokens", tokens, "--temperature", 1, "--batch_size", 100]
    subprocess.run([sys.executable, "-m", "trl_feedback", *map(str, command), "--output_dir", str(output)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.studies.defaults", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS), help="the tasks to run")
    parser.add_argument("--arms", nargs="+", choices=ARMS, help="run only these, and only with the whole budget")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tune", action="store_true", help="run the grid of rates, on a seed and tasks of its own")
    parser.add_argument("--output", type=Path, default=Path("outputs/defaults"))
    args = parser.parse_args()
    for name in args.only:
        folder, rates = args.output / name, RATES[name]
        prepare(name, args.model, folder)
        if args.tune:
            trials = {
                f"{arm}-{rate:g}": ARMS[arm] | {"learning_rate": rate} for arm in args.arms or rates for rate in GRID
            }
            compare(name, folder, trials, [TUNING_SEED], BUDGETS[name], "tuning_")
            continue
        for share, names in ({1.0: args.arms} if args.arms else SHARES[name]).items():
            arms = {arm: ARMS[arm] | {"learning_rate": rates.get(arm, rates["narrow"])} for arm in names}
            compare(name, folder, arms, args.seeds, round(share * BUDGETS[name]), "")
    if not args.tune:
        curves.write({name: args.output / name for name in args.only}, args.output)


if __name__ == "__main__":
    main()
