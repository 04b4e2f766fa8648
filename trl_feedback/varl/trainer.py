"""The VARL trainer."""

import copy
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from datasets import Dataset
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from ..config import FeedbackConfig
from ..records import Options
from ..retry.diagnosis import Diagnosis
from ..rollouts.tree import Task
from ..trainer import memory
from ..trainer.checkpoints import STATE_NAME
from ..trainer.method import Method, Toolkit
from ..trainer.trainer import FeedbackTrainer
from ..trl_compat.hub import Card
from .config import VARLConfig
from .discriminator import Discriminator, count_weights, least_bytes
from .examples import Examples
from .features import FeatureMap
from .gate import Gate

_LARGEST_DEFAULT_DISCRIMINATOR = 4.5e9
_DECAY = "weight_decay_after_warmup"


class VARLTrainer(FeedbackTrainer):
    """GRPO on a verifier gated by a discriminator, from [VARL](https://huggingface.co/papers/2607.01181).

    A solved attempt's reward is the probability, by a discriminator that is trained alongside, that it is a
    demonstration. An unsolved one gets 0. It also takes the arguments of [`~trl.GRPOTrainer`].

    A feature map that returns `None` makes an attempt unscorable, and one with a `completions` argument is called on a
    batch. Checkpoints hold `trainer.discriminator`, its optimizer and its buffers.

    Its metrics add to [`FeedbackTrainer`]'s:

    - `pass_rate`: the solved share of scorable attempts.
    - `discriminator/accuracy`, `loss`, `update_share`: on the latest batch; of an update; how often it is updated.
    - `discriminator/human_score`, `policy_score`: its mean score on each side.
    - `replay/recent`, `replay/reservoir`: the buffers' sizes.
    - `features/entropy`, `features/distance`: over the lines of the solved outputs' features, the entropy in bits and
      the Jensen-Shannon distance from the demonstrations'. They suit maps that give one trait a line.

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
    _added_steps = 0

    def __init__(
        self,
        *args: Any,
        discriminator: str | PreTrainedModel | None = None,
        feature_map: FeatureMap | None = None,
        demonstrations: Dataset | Sequence[Task] | None = None,
        discriminator_processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        self._given_discriminator = discriminator
        super().__init__(*args, **kwargs)
        _warn_of_settings(self.args)
        self._examples = Examples(feature_map, demonstrations, self.ranks)
        if isinstance(self.train_dataset, Dataset):
            self._examples.check_dataset(self.train_dataset)
        self._discriminator = self._build_discriminator(discriminator, discriminator_processing_class)
        self._gate = Gate(self._discriminator, self._examples, self.args)
        self.stateful_parts = [self._gate]

    def _extra_memory(self, args: FeedbackConfig, policy: memory.Size) -> dict[str, memory.Item]:
        """The discriminator's memory, all of which every rank holds."""
        given, remedy = self._given_discriminator, "a smaller discriminator=, such as a 0.5B model of the same family"
        if given is None and policy.weights > _LARGEST_DEFAULT_DISCRIMINATOR:
            raise ValueError(
                f"The default discriminator is a whole copy of the policy on every rank, here of "
                f"{policy.weights / 1e9:.1f}B parameters. Name {remedy}."
            )
        assert isinstance(args, VARLConfig)
        weights = policy.weights if given is None else count_weights(given, args.trust_remote_code)
        return {"discriminator": memory.Item(least_bytes(weights, args.discriminator_lora_rank), remedy)}

    def method(self, toolkit: Toolkit) -> Method:
        args = self.args
        is_warming_up = toolkit.is_training and toolkit.state.global_step < args.discriminator_warmup_steps
        return Method(
            expander=args.expander(toolkit),
            signal=partial(self._gate.signal, toolkit=toolkit),
            credit=args.credit_rule(),
            trains=not is_warming_up,
            measures=[args.tree_metrics] if args.max_turns > 1 else [],
            diagnosis=_diagnosis(args),
        )

    @property
    def discriminator(self) -> nn.Module:
        """The discriminator's model."""
        return self._discriminator.model

    def check_training_task(self, task: Task) -> None:
        self._examples.check(task)

    def set_initial_training_values(
        self, args: TrainingArguments, dataloader: DataLoader[Task]
    ) -> tuple[int, int, int, int, int, int | None, int]:
        """As transformers', with the warm-up added unless `max_steps` has room for it."""
        planned = super().set_initial_training_values(args, dataloader)
        warmup = self.args.discriminator_warmup_steps
        self._added_steps = 0 if args.max_steps > warmup else warmup
        if not self._added_steps:
            return planned
        longer = copy.copy(args)
        longer.max_steps = planned[-1] + warmup
        return super().set_initial_training_values(longer, dataloader)

    def create_scheduler(self, num_training_steps: int, optimizer: Optimizer | None = None) -> LRScheduler:
        """Create the policy's schedule, which starts when an added warm-up ends."""
        _decaying(self.optimizer)  # before a resume, in which FSDP2 reads only the keys that a group has
        added, is_given = self._added_steps, self.lr_scheduler is not None
        scheduler = super().create_scheduler(num_training_steps - added, optimizer)
        if added and not is_given and isinstance(scheduler, LambdaLR):
            scheduler.lr_lambdas = [partial(_delayed, factor, added) for factor in scheduler.lr_lambdas]
        return scheduler

    def training_step(
        self,
        model: nn.Module,
        inputs: list[Task],  # type: ignore[override]
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        # In the warm-up the gradient is zero, but weight decay alone would move the policy.
        is_warming_up = self.state.global_step < self.args.discriminator_warmup_steps
        if self.state.global_step <= self.args.discriminator_warmup_steps:
            for group in _decaying(self.optimizer):
                group["weight_decay"] = 0.0 if is_warming_up else group[_DECAY]
        loss = super().training_step(model, inputs, num_items_in_batch)
        if is_warming_up and self.token_budget.is_spent:
            raise ValueError(
                "max_sampled_tokens ran out in the discriminator's warm-up, so the policy would never train. Raise it, "
                "or lower discriminator_warmup_steps."
            )
        return loss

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
        return Discriminator(model, tokenizer or copy.deepcopy(self.text_tokenizer), self.args, self.ranks)


def _delayed(factor: Callable[[int], float], delay: int, step: int) -> float:
    return factor(max(step - delay, 0))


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


def _decaying(optimizer: Optimizer | None) -> list[Options]:
    """The optimizer's groups that have a weight decay, each with a copy of it that the warm-up leaves alone."""
    groups = [group for group in (optimizer.param_groups if optimizer else ()) if "weight_decay" in group]
    for group in groups:
        group.setdefault(_DECAY, group["weight_decay"])
    return groups
