"""The study that chooses MURPHY's default tree, on a pretrained model."""

import json
import random
import sys
from pathlib import Path
from types import ModuleType

import yaml

from trl_feedback.rollouts.tree import Task

from . import one_liners, words
from .warm_start import warm_start

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = {"code": one_liners, "mixed": words}
SIZES = {"warm": 96, "train": 48, "test": 200, "tuning_train": 48, "tuning_test": 100}
_INFORMED = 0.25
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


def prepare(name: str, model: str, folder: Path) -> None:
    """Write a task's sets, which share no prompt, its warm start and its configs."""
    module, rng = TASKS[name], random.Random(0)
    tasks: dict[str, Task] = {}
    while len(tasks) < sum(SIZES.values()):
        task = module.task(rng)
        tasks.setdefault(task["prompt"], task)
    rows = iter(tasks.values())
    sets = {part: [next(rows) for _ in range(size)] for part, size in SIZES.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for part, own in sets.items():
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(task) + "\n" for task in own))
    if not (folder / "start").exists():
        examples = [_example(module, task, rng, is_retry=row % 2 == 0) for row, task in enumerate(sets["warm"])]
        warm_start(model, examples, folder / "start")
    for part in ("train", "tuning_train"):
        own = {"model_name_or_path": str(folder / "start"), "dataset_name": str(folder / f"{part}.jsonl")}
        (folder / f"{part}.yaml").write_text(
            yaml.safe_dump(SHARED | own | {"reward_funcs": f"{module.__name__}:reward"})
        )


def _example(module: ModuleType, task: Task, rng: random.Random, is_retry: bool) -> tuple[str, str]:
    """A context and a reply that is mostly a guess, so that the warm start teaches its form and leaves its choice."""
    first = rng.choice(task["guesses"])
    reply = task["reply"] if rng.random() < _INFORMED else rng.choice(task["guesses"])
    columns = {name: [value] for name, value in task.items()}
    (verdict,) = module.reward(prompts=[task["prompt"]], completions=[first], **columns)
    if not is_retry or verdict == 1:
        return task["prompt"], reply
    return f"{task['prompt']}{first}\n\n{verdict.feedback}\n\n", reply


if __name__ == "__main__":
    prepare(sys.argv[1], MODEL, Path(sys.argv[2]))
