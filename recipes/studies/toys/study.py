"""What the studies share: one seed's set-up, and graders that remember."""

import copy
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from datasets import Dataset
from transformers import PreTrainedModel, PrinterCallback

from trl_feedback import MurphyConfig
from trl_feedback.rollouts.tree import Task
from trl_feedback.trainer.baseline import BaselineConfig, BaselineTrainer

from . import model as toy

GRPO = (BaselineTrainer, BaselineConfig)


class Remembering:
    """One of the package's graders, run once for each distinct reply and `columns`. They are deterministic."""

    def __init__(self, grader: Callable[..., Any], *columns: str) -> None:
        self._grader, self._columns = grader, columns
        self._known: dict[str, tuple[Any, dict[str, float]]] = {}

    def grade(self, reply: str, task: Mapping[str, Any]) -> tuple[Any, dict[str, float]]:
        """The verdict, and the metrics that the grader logged."""
        columns = {name: [task[name]] for name in self._columns}
        if (key := repr((reply, columns))) not in self._known:
            metrics: dict[str, float] = {}
            self._known[key] = self._grader(completions=[reply], log_metric=metrics.__setitem__, **columns)[0], metrics
        return self._known[key]

    def __call__(self, completions: Sequence[str], **columns: Any) -> list[Any]:
        tasks = ({name: columns[name][row] for name in self._columns} for row in range(len(completions)))
        return [self.grade(reply, task)[0] for reply, task in zip(completions, tasks, strict=True)]


class Study:
    """One seed of a study. The seed decides the held-out problems, the warm start, and all sampling."""

    rates: ClassVar[dict[str, float]]  # each arm's learning rate: the best of two or three, on seed 0
    pieces: ClassVar[Sequence[str]]
    warm_start_steps: ClassVar[int]
    max_tokens: ClassVar[int]
    budget: int  # sampled tokens for each arm

    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, random.Random(seed)
        families = self.problems()
        self.rng.shuffle(families)
        held_out = len(families) // 4
        self.test_tasks = [task for family in families[:held_out] for task in family]
        self.train_tasks = [task for family in families[held_out:] for task in family]
        self.tokenizer = toy.make_tokenizer(self.pieces)
        self.warm = toy.warm_start(self.tokenizer, self.example, self.warm_start_steps, seed)

    def problems(self) -> list[list[Task]]:
        """Families of tasks. A family is held out whole, from the warm start too."""
        raise NotImplementedError

    def example(self, progress: float) -> tuple[str, str]:
        """A generated (context, reply) for the warm start."""
        raise NotImplementedError

    def train(self, arm: str, rate: float) -> PreTrainedModel:
        """The arm's model, from `fit`."""
        raise NotImplementedError

    def measure(self, model: PreTrainedModel) -> dict[str, float]:
        """A model's shares on the held-out problems."""
        raise NotImplementedError

    def run(self, arm: str | None) -> dict[str, float]:
        """Train and measure an arm, or with `None` measure the warm start."""
        model = self.warm if arm is None else self.train(arm, self.rates[arm])
        torch.manual_seed(self.seed)
        return self.measure(model)

    def sample(self, model: PreTrainedModel, contexts: Sequence[str]) -> list[str]:
        return toy.sample(model, self.tokenizer, contexts, self.max_tokens)

    def fit(
        self,
        method: tuple[Any, Any],
        verifier: Callable[..., Any],
        tasks_per_step: int,
        tasks: Sequence[Task] | None = None,
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> PreTrainedModel:
        """Train a copy of the warm start with a (trainer, config) pair, until the budget is spent."""
        if method[1] is MurphyConfig:
            options.setdefault("credit", "mars")  # these studies are of the paper's tree
        usual = {
            "num_generations": 8,
            "per_device_train_batch_size": 8 * tasks_per_step,
            "max_completion_length": self.max_tokens,
            "max_steps": 10**4,
            "max_sampled_tokens": self.budget,
            "activation_checkpointing": False,
            "use_cpu": True,
            "bf16": False,
            "seed": self.seed,
            "logging_strategy": "no",
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
            "max_logged_trees": 0,
        }
        with tempfile.TemporaryDirectory() as folder:
            self.warm.save_pretrained(f"{folder}/warm")  # the reference policy and the discriminator load from here
            trainer = method[0](
                f"{folder}/warm",
                verifier,
                method[1](folder, **usual | options),
                Dataset.from_list(list(tasks or self.train_tasks)),
                processing_class=copy.deepcopy(self.tokenizer),
                **arguments or {},
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        return trainer.model
