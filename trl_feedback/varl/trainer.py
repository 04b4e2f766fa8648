"""The VARL trainer."""

import copy
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from datasets import Dataset
from torch import Tensor, nn
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from ..engine import trees
from ..engine.bridge.hub import Card
from ..engine.bridge.sampling.generation import tokenizer_of
from ..engine.bridge.trainer import Rows
from ..engine.method import Comparison, Method, Toolkit, among_siblings
from ..engine.run.checkpoints import STATE_NAME
from ..engine.trainer import FeedbackTrainer
from ..retry.diagnosis import Diagnosis
from ..rollouts.tree import Attempt, Group, Task, attempts_of
from .config import VARLConfig
from .discriminator import Discriminator
from .examples import Examples
from .features import FeatureMap
from .gate import Gate


class VARLTrainer(FeedbackTrainer):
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

    config_class = VARLConfig
    card = Card("VARL", "varl", "VARL", "2607.01181")
    takes_episodes = True
    private_files = (STATE_NAME, "discriminator.safetensors")  # its replay buffers hold demonstrations
    args: VARLConfig

    def __init__(
        self,
        *args: Any,
        discriminator: str | PreTrainedModel | None = None,
        feature_map: FeatureMap | None = None,
        demonstrations: Dataset | Sequence[Task] | None = None,
        discriminator_processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        _warn_of_settings(self.args)
        self._examples = Examples(feature_map, demonstrations, self.ranks)
        if isinstance(self.train_dataset, Dataset):
            self._examples.check_dataset(self.train_dataset)
        self._discriminator = self._build_discriminator(discriminator, discriminator_processing_class)
        self._gate = Gate(self._discriminator, self._examples, self.args)
        self.stateful_parts = [self._gate]

    def method(self, kit: Toolkit) -> Method:
        args = self.args
        is_warming_up = kit.is_training and kit.state.global_step < args.discriminator_warmup_steps
        return Method(
            expander=trees.expander(args, kit),
            signal=partial(self._gate.signal, kit=kit),
            credit=trees.backup(args),
            advantages=_shown_and_not_trained if is_warming_up else among_siblings,
            measures=[trees.measure(args)] if args.max_turns > 1 else [],
            diagnosis=_diagnosis(args),
        )

    @property
    def discriminator(self) -> nn.Module:
        """The discriminator's model."""
        return self._discriminator.model

    def check_training_task(self, task: Task) -> None:
        self._examples.check(task)

    def training_step(self, model: nn.Module, inputs: Rows, num_items_in_batch: Tensor | int | None = None) -> Tensor:
        # In the warm-up the gradient is zero, but weight decay alone would move the policy.
        is_warming_up = self.state.global_step < self.args.discriminator_warmup_steps
        for group in self.optimizer.param_groups if self.optimizer else ():
            if is_warming_up and group.get("weight_decay"):
                group["weight_decay_after_warmup"], group["weight_decay"] = group["weight_decay"], 0.0
            elif not is_warming_up and "weight_decay_after_warmup" in group:
                group["weight_decay"] = group.pop("weight_decay_after_warmup")
        return super().training_step(model, inputs, num_items_in_batch)

    def _build_discriminator(
        self, model: str | PreTrainedModel | None, tokenizer: PreTrainedTokenizerBase | None
    ) -> Discriminator:
        policy = self.model.config.name_or_path
        model = policy if model is None else model
        if not model:
            raise ValueError("The policy was not loaded from an id or a path, so pass a model as discriminator=.")
        source = model if isinstance(model, str) else model.config.name_or_path
        if tokenizer is None and source and source != policy:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=self.args.trust_remote_code)
        return Discriminator(model, tokenizer or copy.deepcopy(tokenizer_of(self)), self.args, self.ranks)


def _shown_and_not_trained(forest: Sequence[Group], comparison: Comparison) -> dict[Attempt, float]:
    """In the warm-up, the log shows what would be trained."""
    advantages = among_siblings(forest, comparison)
    for attempt in attempts_of(forest):
        attempt.objective = None
    return advantages


def _diagnosis(args: VARLConfig) -> Diagnosis | None:
    if args.reward_mode == "discriminator_only":
        return None
    return Diagnosis(
        always_solved="it keeps almost no answer out, and only the discriminator is trained for",
        never_solved="the discriminator has nothing to learn from, and the policy gets no signal",
        no_feedback="retries are not told what went wrong" if args.max_turns > 1 and args.max_feedback_length else "",
    )


def _warn_of_settings(args: VARLConfig) -> None:
    if args.scale_rewards != "none":
        warnings.warn(
            f"scale_rewards={args.scale_rewards!r} turns tiny differences between the discriminator's scores into "
            "large advantages. VARL is meant to run with scale_rewards='none'.",
            stacklevel=3,
        )
    if 0 < args.max_steps <= args.discriminator_warmup_steps:
        warnings.warn("max_steps is within discriminator_warmup_steps, so the policy will not train.", stacklevel=3)
