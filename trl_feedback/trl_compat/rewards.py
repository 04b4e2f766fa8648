"""The trainer's rewards as the loop's grader."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn
from transformers import TrainerState
from trl.extras.profiling import profiling_context

from ..generation.episodes import environment_rewards
from ..generation.tools import Toolbox
from ..rewards.calling import RewardFunction, distinct_names, evident_verifier, name_of, verifier_index
from ..rewards.grader import FunctionGrader
from ..rollouts.advantages import Array
from ..rollouts.awaiting import concurrency_of
from ..rollouts.tree import Grade, Row, verifier_first
from ..sharding.engines import shards_on_load
from ..sharding.weights import claim_weights, has_other_sharded_weights
from .reward_models import model_scores
from .trainer import TrlTrainer


class TrlRewards:
    """The trainer's reward functions and models, with their names and weights, and the verifier among them."""

    def __init__(self, trainer: TrlTrainer, toolbox: Toolbox) -> None:
        self._trainer, self._ranks, self._has_environments = trainer, trainer.ranks, bool(toolbox.factories)
        _score_environments(trainer, toolbox)
        names = trainer.reward_func_names = distinct_names(trainer.reward_func_names)
        evident = evident_verifier(trainer.reward_funcs, trainer.reward_weights.tolist())
        self.has_verifier = trainer.args.verifier is not None or evident is not None
        self.verifier = verifier_index(evident if trainer.args.verifier is None else trainer.args.verifier, names)
        self.pass_mark: float | None = None  # if set, it decides in place of `solved_threshold` and of a `Verdict`
        if shards_on_load(trainer.args):
            claim_weights(trainer.model, trainer.ref_model)

    @property
    def names(self) -> list[str]:
        """The rewards' names, with the verifier's first, as in `weights`."""
        return verifier_first(self._trainer.reward_func_names, self.verifier)

    @property
    def weights(self) -> Array:
        return np.array(verifier_first(self._trainer.reward_weights.tolist(), self.verifier))

    @property
    def threshold(self) -> float:
        return self._trainer.args.solved_threshold if self.pass_mark is None else self.pass_mark

    def add(self, function: RewardFunction, weight: float) -> None:
        """Add a shaping reward after the others."""
        trainer = self._trainer
        trainer.reward_funcs.append(function)
        trainer.reward_func_names[:] = distinct_names([*trainer.reward_func_names, name_of(function)])
        trainer.reward_processing_classes = [*trainer.reward_processing_classes, None]
        trainer.reward_weights = torch.tensor([*trainer.reward_weights.tolist(), weight])

    def remove_last(self) -> None:
        for name in ("reward_funcs", "reward_func_names", "reward_processing_classes"):
            getattr(self._trainer, name).pop()
        self._trainer.reward_weights = self._trainer.reward_weights[:-1]

    @property
    def verifier_is_model(self) -> bool:
        return isinstance(self._trainer.reward_funcs[self.verifier], nn.Module)

    @cached_property
    def obstacle(self) -> str | None:
        """Why ranks cannot call the rewards at their own pace, if they cannot. A collective."""
        functions = self._trainer.reward_funcs
        if any(isinstance(function, nn.Module) for function in functions):
            return "all ranks run a reward model together"
        if self._ranks.count == 1 or not shards_on_load(self._trainer.args) or all(map(concurrency_of, functions)):
            return None
        is_sharded = any(self._ranks.concatenate([has_other_sharded_weights()]))
        return "ZeRO-3 shards another model, which a reward function may run" if is_sharded else None

    def streaming_grader(self, state: TrainerState, log_metric: Callable[[str, float], None]) -> FunctionGrader:
        """The grader of this rank's own attempts, where there is no `obstacle`."""
        functions, names = self._trainer.reward_funcs, self._trainer.reward_func_names
        return self._grader(functions, names, self.verifier, log_metric=log_metric, trainer_state=state)

    def keep_metric(self, name: str, value: float) -> None:
        self._trainer.reward_metrics[name].append(value)

    def _grader(
        self, functions: Sequence[RewardFunction], names: Sequence[str], verifier: int, **arguments: object
    ) -> FunctionGrader:
        arguments.setdefault("trainer_state", self._trainer.state)
        return FunctionGrader(functions, names, verifier, self.threshold, arguments, self.pass_mark is not None)

    def grade_turn(self, rows: Sequence[Row]) -> list[Grade]:
        """Grade rows that all ranks hold, and give all the grades to all. A collective."""
        return self._grade(rows, range(len(self._trainer.reward_funcs)), self.verifier, self.keep_metric)

    def verifier_scores(self, rows: Sequence[Row]) -> list[float | None]:
        """The verifier's reward alone, for rows that are not attempts and so stay out of the metrics. A collective."""
        grades = self._grade(rows, [self.verifier], verifier=0, log_metric=lambda name, value: None)
        return [grade.reward for grade in grades]

    def _grade(
        self, rows: Sequence[Row], places: Sequence[int], verifier: int, log_metric: Callable[[str, float], None]
    ) -> list[Grade]:
        trainer, mine = self._trainer, self._ranks.share(rows)
        graded = mine or rows[:1]  # a function may run a sharded model, so every rank calls it
        lacks_environment = self._has_environments and not mine
        is_needed = self._has_environments and (trainer.args.lockstep or self.obstacle)
        functions: list[RewardFunction] = []
        for place in places:
            function = trainer.reward_funcs[place]
            if isinstance(function, nn.Module | str):
                scores = self._model_scores(place, graded, self._ranks.largest_share(rows))
                functions.append(partial(_given, scores))
            elif lacks_environment and (not is_needed or _reads_environments(function)):
                functions.append(partial(_given, [0.0]))
            else:
                functions.append(function)
        names = [trainer.reward_func_names[place] for place in places]
        grader = self._grader(functions, names, verifier, log_metric=log_metric)
        return self._ranks.join(lambda: grader.grade_batch(graded, partial(profiling_context, trainer))[: len(mine)])

    def _model_scores(self, place: int, rows: Sequence[Row], width: int) -> list[float]:
        """One reward model's scores. It may be sharded, so every rank scores `width` rows, in equal batches."""
        trainer = self._trainer
        pairs = [(row.columns["prompt"], row.completion) for row in [*rows, *[rows[0]] * (width - len(rows))]]
        model, tokenizer = trainer.reward_funcs[place], trainer.reward_processing_classes[place]
        options, size = trainer.chat_template_kwargs, trainer.args.attempts_per_generation // self._ranks.count
        with profiling_context(trainer, trainer.reward_func_names[place]):
            return model_scores(model, tokenizer, pairs, options, trainer.accelerator.device, size)[: len(rows)]


def _score_environments(trainer: TrlTrainer, toolbox: Toolbox) -> None:
    """Replace the rewards that TRL has added for environments. Where there are no others, one stands for them all."""
    own = len(trainer.reward_funcs) - len(environment_rewards(toolbox, is_joined=False))
    added = environment_rewards(toolbox, is_joined=not own and trainer.args.verifier is None)
    trainer.reward_funcs[own:], trainer.reward_func_names[own:] = added, map(name_of, added)
    trainer.reward_processing_classes[own:] = [None] * len(added)
    trainer.reward_weights = trainer.reward_weights[: own + len(added)]


def _reads_environments(function: object) -> bool:
    return callable(function) and "environments" in inspect.signature(function).parameters


def _given(scores: list[float], **columns: object) -> list[float]:
    return scores
