"""The VARL trainer."""

import copy
import math
import random
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from datasets import Dataset
from torch import Tensor
from transformers import AutoTokenizer

from ..engine.run.checkpoints import STATE_NAME
from ..engine.run.diagnosis import Diagnosis
from ..engine.single_turn import SingleTurnTrainer
from ..rollouts.metrics import mean, solve_rates, solved_within
from ..rollouts.tree import Group, Task, attempts_of
from . import signal
from .config import VARLConfig
from .discriminator import Discriminator
from .examples import Examples
from .replay import Example, Replay


class VARLTrainer(SingleTurnTrainer):
    """GRPO on a verifier gated by a discriminator, from [VARL](https://huggingface.co/papers/2607.01181).

    A solved attempt's reward is the probability, by a discriminator that is trained alongside, that it is a
    demonstration. An unsolved one gets 0. The arguments are those of [`~trl.GRPOTrainer`], and:

    Args:
        discriminator (`str` or [`~transformers.PreTrainedModel`], *optional*):
            A model id, or a sequence classifier with one or two labels. If `None`, it starts from the policy's id.
        feature_map (`Callable`, *optional*):
            What the discriminator sees of a reply: `f(text, **columns_that_it_names) -> str`, where `text` has no
            reasoning. If `None`, it sees that text.
        demonstrations ([`~datasets.Dataset`], *optional*):
            Rows of `prompt` and `demonstration`, if the tasks have no `demonstration` column.
        discriminator_processing_class ([`~transformers.PreTrainedTokenizerBase`], *optional*):
            Its tokenizer. If `None`, it is loaded from its id, or is the policy's if it has no id.
    """

    _config_class = VARLConfig
    _name = "VARL"
    _tag_names: ClassVar[list[str]] = ["trl", "trl_feedback", "grpo", "varl"]
    _paper: ClassVar[dict[str, str]] = {"title": "VARL", "id": "2607.01181"}
    _private_state = (STATE_NAME, "discriminator.safetensors")  # its replay buffers hold demonstrations

    def __init__(
        self,
        *args: Any,
        discriminator: Any = None,
        feature_map: Callable[..., Any] | None = None,
        demonstrations: Any = None,
        discriminator_processing_class: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        config = self.args
        if config.scale_rewards != "none":
            warnings.warn(
                f"scale_rewards={config.scale_rewards!r} turns tiny differences between the discriminator's scores "
                "into large advantages. VARL is meant to run with scale_rewards='none'.",
                stacklevel=2,
            )
        if 0 < config.max_steps <= config.discriminator_warmup_steps:
            warnings.warn("max_steps is within discriminator_warmup_steps, so the policy will not train.", stacklevel=2)
        self._examples = Examples(feature_map, demonstrations, self._ranks)
        if isinstance(self.train_dataset, Dataset):
            self._examples.check(self.train_dataset[0])
            if demonstrations is None and not any(row["demonstration"] for row in self.train_dataset):
                raise ValueError("The 'demonstration' column is empty in every row. Give at least some tasks one.")
        model = self.model.config.name_or_path if discriminator is None else discriminator
        if isinstance(model, str) and not model:
            raise ValueError("The policy was not loaded from an id or a path, so pass a model as discriminator=.")
        tokenizer = discriminator_processing_class
        source = model if isinstance(model, str) else model.config.name_or_path
        if tokenizer is None and source and source != self.model.config.name_or_path:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=config.trust_remote_code)
        self._discriminator = Discriminator(model, tokenizer or copy.deepcopy(self._tokenizer), config, self._ranks)
        self._replay = Replay(config.replay_recent_size, config.replay_reservoir_size, config.seed)

    __init__.__signature__ = SingleTurnTrainer._signature_with(__init__)  # type: ignore[attr-defined]

    @property
    def discriminator(self) -> Any:
        """The discriminator's model."""
        return self._discriminator.model

    @property
    def _is_warming_up(self) -> bool:
        return bool(self.model.training and self.state.global_step < self.args.discriminator_warmup_steps)

    def _sample_trees(self, inputs: list[Task], size: int) -> list[Group]:
        if self.model.training:
            self._examples.check(inputs[0])
        return super()._sample_trees(inputs, size)

    def _assign_credit(self, trees: list[Group]) -> None:
        mode = self.args.reward_mode
        scorable = [attempt for attempt in attempts_of(trees) if attempt.reward is not None]
        judged = [attempt for attempt in scorable if attempt.grade.solved or mode != "gated"]
        rng = random.Random(f"{self.args.seed}-{self._step}" if self.model.training else 0)
        with self._timed("grading"):
            own = self._examples.of_demonstrations([self._examples.with_demonstration(tree.task) for tree in trees])
            others = self._examples.of_demonstrations(self._examples.draw_separate(own.count(None), rng))
            human = [example for example in own if example] + [example.alone() for example in others if example]
            # Without a demonstration for the same prompt, the prompt itself would tell the two sides apart.
            paired = {attempt: example for tree, example in zip(trees, own, strict=True) for attempt in tree.attempts}
            mapped = self._examples.of_replies([(attempt.sample.completion, attempt.group.task) for attempt in judged])
            outputs = {a: e if paired[a] else e.alone() for a, e in zip(judged, mapped, strict=True) if e}
            scores = dict(zip(outputs, self._discriminator.score(list(outputs.values())), strict=True))
            human_scores = self._discriminator.score(human)
        for attempt in scorable:
            attempt.credit = signal.credit(mode, attempt.grade.solved, scores.get(attempt))
        self._compare([tree.attempts for tree in trees])
        for attempt in attempts_of(trees) if self._is_warming_up else ():
            attempt.objective = None

        is_ungated = mode == "discriminator_only"
        negatives = {a: (example, paired[a]) for a, example in outputs.items() if a.grade.solved or is_ungated}
        policy_scores = [scores[attempt] for attempt in negatives]
        accuracy = signal.balanced_accuracy(human_scores, policy_scores)
        features = [example.features for example, _ in negatives.values()]
        self._record(solved_within(trees, 1))
        self._record(
            {
                "pass_rate": solve_rates(trees, 1)["solve_rate/turn_1"],
                "discriminator/accuracy": accuracy,
                "discriminator/human_score": mean(human_scores),
                "discriminator/policy_score": mean(policy_scores),
                "features/entropy": signal.feature_entropy(features),
                "features/distance": signal.feature_distance(features, [example.features for example in human]),
            }
        )
        if self.model.training:
            self._step_edges.defer(partial(self._train_discriminator, list(negatives.values()), human, accuracy))

    def _diagnosis(self) -> Diagnosis | None:
        if self.args.reward_mode == "discriminator_only":
            return None
        return Diagnosis(
            always_solved="it keeps almost no answer out, and only the discriminator is trained for",
            never_solved="the discriminator has nothing to learn from, and the policy gets no signal",
        )

    def _train_discriminator(
        self, outputs: list[tuple[Example, Example | None]], human: list[Example], accuracy: float
    ) -> None:
        self._replay.add(outputs, human)
        is_due = accuracy < self.args.discriminator_accuracy_threshold  # never, when the accuracy is NaN
        batch = self._replay.draw(self.args.discriminator_batch_size // 2) if is_due else None
        with self._timed("updating"):
            loss = self._discriminator.update(*batch) if batch else math.nan
        self._record(
            {
                "discriminator/loss": loss,
                "discriminator/update_share": float(is_due),
                "replay/recent": float(len(self._replay.recent)),
                "replay/reservoir": float(len(self._replay.reservoir.items)),
            }
        )

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        # In the warm-up the gradient is zero, but weight decay alone would move the policy.
        is_warm = self.state.global_step < self.args.discriminator_warmup_steps
        for group in self.optimizer.param_groups:
            if is_warm and group.get("weight_decay"):
                group["weight_decay_after_warmup"], group["weight_decay"] = group["weight_decay"], 0.0
            elif not is_warm and "weight_decay_after_warmup" in group:
                group["weight_decay"] = group.pop("weight_decay_after_warmup")
        return super().training_step(model, inputs, num_items_in_batch)

    def _method_state(self, folder: Path) -> dict[str, Any]:
        self._discriminator.save(folder)
        return {"replay": self._replay.state()}

    def _load_method_state(self, state: dict[str, Any], folder: Path) -> None:
        self._discriminator.load(folder)
        self._replay.load(state["replay"])
