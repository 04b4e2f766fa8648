"""The studies on a pretrained model: each method against GRPO on generated tasks, by `trl-feedback compare`.

The same command goes on where it stopped.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType

import yaml
from transformers import AutoTokenizer

from trl_feedback.records import Options
from trl_feedback.rollouts.tree import Task

from . import curves, kinds, one_liners, shelves, shortcuts, words
from .warm_start import warm_start

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"train": 48, "test": 200, "tuning_train": 48, "tuning_test": 100}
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
    "grpo-low": {"method": "grpo", "learning_rate": 3e-5},
    "narrow-high": {"method": "murphy", "learning_rate": 8e-5},
    "selecting": {"method": "murphy", "task_selection": "informative"},
}
_PLAIN: Options = {"method": "mulferl", "feedback_placement": "prompt"}
ARMS |= {
    "mulferl": _PLAIN | {"fco_weight": 0.0},
    "fco-mean": _PLAIN | {"fco_weight": 1.0},
    "fco-sum": _PLAIN | {"fco_weight": 0.01, "fco_temperature": 0.005, "fco_score": "sum"},  # the public code's
    "varl": {"method": "varl", "discriminator_warmup_steps": 4, "discriminator_learning_rate": 1e-4},
    "corrected": {"method": "noise_corrected"},
}
GRID, TUNING_SEED = (3e-5, 8e-5), 101
_INFORMED = 0.25


@dataclass(frozen=True)
class Study:
    """A kind of task, and the arms that are compared on it.

    Args:
        tasks: A module with `task` and `reward`. It may have an `example` for the warm start, and `for_training`.
        budget: Sampled tokens, at which no arm is at the ceiling.
        rates: Each tuned arm's learning rate: the better of the grid, from `--tune`. A variant takes the last one.
        variants: More arms, by the share of the budget that they get.
    """

    tasks: ModuleType
    budget: int
    rates: dict[str, float]
    variants: dict[float, list[str]] = field(default_factory=dict)
    rounds: tuple[int, ...] = (1,)
    examples: int = 96
    settings: Options = field(default_factory=dict)


STUDIES = {
    "code": Study(
        one_liners,
        1600,
        {"grpo": 8e-5, "chains": 3e-5, "paper": 8e-5, "narrow": 8e-5},
        {1.0: ["narrow-mars", "grpo-low"], 0.5: ["narrow"]},
        rounds=(1, 3),
    ),
    "mixed": Study(
        words,
        2400,
        {"grpo": 8e-5, "chains": 8e-5, "paper": 8e-5, "narrow": 3e-5},
        {1.0: ["narrow-mars", "narrow-high"], 0.5: ["narrow"], 2 / 3: ["selecting"]},
        rounds=(1, 3),
    ),
    "mulferl": Study(
        shelves, 4000, {"grpo": 8e-5, "fco-mean": 8e-5, "mulferl": 8e-5}, {1.0: ["fco-sum"]}, examples=400
    ),
    "varl": Study(shortcuts, 2400, {"grpo": 3e-5, "varl": 8e-5}),
    "noise": Study(kinds, 2000, {"grpo": 3e-5, "corrected": 3e-5}, settings={"beta": 0.5}),
}


def prepare(study: Study, model: str, folder: Path) -> None:
    """Write a study's sets, which share no prompt, and make its warm start."""
    module, rng, sizes = study.tasks, random.Random(0), {"warm": study.examples} | SIZES
    tasks: dict[str, Task] = {}
    while len(tasks) < sum(sizes.values()):
        task = module.task(rng)
        tasks.setdefault(task["prompt"], task)
    rows = iter(tasks.values())
    sets = {part: [next(rows) for _ in range(size)] for part, size in sizes.items()}
    (folder / "_untrained").mkdir(parents=True, exist_ok=True)
    for part, own in sets.items():
        change = getattr(module, "for_training", dict) if part.endswith("train") else dict
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(change(task)) + "\n" for task in own))
    if not (folder / "start").exists():
        example = getattr(module, "example", partial(_guess, module))
        examples = [example(task, rng, is_retry=row % 2 == 0) for row, task in enumerate(sets["warm"])]
        warm_start(model, AutoTokenizer.from_pretrained(model), examples, folder / "start")


def _guess(module: ModuleType, task: Task, rng: random.Random, is_retry: bool) -> tuple[str, str]:
    """A context and a reply that is mostly a guess, so that the warm start teaches its form and leaves its choice."""
    first = rng.choice(task["guesses"])
    reply = task["reply"] if rng.random() < _INFORMED else rng.choice(task["guesses"])
    columns = {name: [value] for name, value in task.items()}
    (verdict,) = module.reward(prompts=[task["prompt"]], completions=[first], **columns)
    if not is_retry or verdict == 1:
        return task["prompt"], reply
    return f"{task['prompt']}{first}\n\n{verdict.feedback}\n\n", reply


def compare(
    study: Study, folder: Path, arms: Mapping[str, Options], seeds: Sequence[int], tokens: int, sets: str = ""
) -> None:
    """Run the arms into a folder named by their budget. `sets` starts the names of the tasks' files."""
    output = folder / f"{sets}{tokens}"
    if not output.exists():
        output.mkdir()
        (output / "_untrained").symlink_to("../_untrained")  # its scores are the same for every budget
    inputs = {"model_name_or_path": str(folder / "start"), "dataset_name": str(folder / f"{sets}train.jsonl")}
    for arm, settings in {"config": SHARED | study.settings | inputs, **arms}.items():
        (output / f"{arm}.yaml").write_text(yaml.safe_dump(settings))
    command: list[object] = ["compare", *(output / f"{arm}.yaml" for arm in arms), "--config", output / "config.yaml"]
    command += ["--reward_funcs", f"{study.tasks.__name__}:reward", "--tasks", folder / f"{sets}test.jsonl"]
    command += ["--seeds", *seeds, "--rounds", *study.rounds, "--max_sampled_tokens", tokens]
    command += ["--temperature", 1, "--batch_size", 100, "--output_dir", output]
    subprocess.run([sys.executable, "-m", "trl_feedback", *map(str, command)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.studies.run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES), help="the studies to run")
    parser.add_argument("--arms", nargs="+", choices=ARMS, help="run only these, and only with the whole budget")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tune", action="store_true", help="run the grid of rates, on a seed and tasks of its own")
    parser.add_argument("--output", type=Path, default=Path("outputs/studies"))
    args = parser.parse_args()
    for name in args.only:
        study, folder = STUDIES[name], args.output / name
        prepare(study, args.model, folder)
        if args.tune:
            tuned = args.arms or study.rates
            trials = {f"{arm}-{rate:g}": ARMS[arm] | {"learning_rate": rate} for arm in tuned for rate in GRID}
            compare(study, folder, trials, [TUNING_SEED], study.budget, "tuning_")
            continue
        shares = study.variants | {1.0: [*study.rates, *study.variants.get(1.0, ())]}
        *_, last = study.rates.values()
        for share, names in ({1.0: args.arms} if args.arms else shares).items():
            arms = {arm: {"learning_rate": study.rates.get(arm, last)} | ARMS[arm] for arm in names}
            compare(study, folder, arms, args.seeds, round(share * study.budget))
    if not args.tune:
        curves.write({name: args.output / name for name in args.only}, args.output)


if __name__ == "__main__":
    main()
