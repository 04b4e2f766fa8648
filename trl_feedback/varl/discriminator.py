"""A binary classifier of which every rank holds the same whole copy, unsharded."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import (
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    MODEL_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.modeling_layers import GenericForSequenceClassification

from ..records import Options
from ..sharding.weights import size_of, unsharded, whole_model
from ..text.trimming import TextTools
from ..trl_compat.ranks import TorchRanks
from .config import VARLConfig
from .replay import Example

if TYPE_CHECKING:
    from peft import PeftMixedModel, PeftModel

_FILE = "discriminator.safetensors"
_LARGE = 500_000_000
_FRAME_TOKENS = 8  # the separator, and what the tokenizer adds


class Discriminator:
    """A classifier that tells demonstrations from the policy's outputs, with an optimizer of its own."""

    def __init__(
        self, model: str | PreTrainedModel, tokenizer: PreTrainedTokenizerBase, args: VARLConfig, ranks: TorchRanks
    ) -> None:
        with torch.random.fork_rng(devices=[]), unsharded():  # a new head must not disturb the policy's sampling
            torch.default_generator.manual_seed(args.seed)
            self.model, has_lora = _build(model, args.discriminator_lora_rank, args.trust_remote_code)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        config: PreTrainedConfig = self.model.config  # type: ignore[assignment]
        config.get_text_config().pad_token_id = tokenizer.pad_token_id
        self.model.to(args.device).eval()  # with no dropout, it draws no random numbers
        self._trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        for parameter in self._trained.values():
            parameter.data = parameter.data.float()
        ranks.copy_from_first(list(self.model.parameters()))
        rate = args.discriminator_learning_rate
        self.optimizer = torch.optim.AdamW(
            self._trained.values(), (1e-4 if has_lora else 2e-5) if rate is None else rate, weight_decay=0.0
        )
        self._tokenizer, self._text, self._ranks, self._device = tokenizer, TextTools(tokenizer), ranks, args.device
        self._micro_batch = args.discriminator_micro_batch_size
        self._max_length = min(args.discriminator_max_length, tokenizer.model_max_length)
        self._frozen_dtype = next((p.dtype for p in self.model.parameters() if p.dtype != torch.float32), None)

    def text(self, example: Example) -> str:
        """An example as the classifier reads it. The prompt gets only the room that the features leave."""
        room = self._max_length - _FRAME_TOKENS
        features = self._text.shorten(self._text.defuse(example.features), room)
        prompt = self._text.shorten(self._text.defuse(example.prompt), max(room - self._text.length(features), 0))
        return f"{prompt}\n\n{features}"

    def _logits(self, examples: Sequence[Example]) -> Tensor:
        rows = self._tokenizer([self.text(example) for example in examples])["input_ids"]
        rows = [{"input_ids": ids[-self._max_length :]} for ids in rows]
        inputs = self._tokenizer.pad(rows, padding_side="right", return_tensors="pt", verbose=False).to(self._device)
        with torch.autocast(self._device.type, self._frozen_dtype, enabled=self._frozen_dtype is not None):
            logits: Tensor = self.model(**inputs).logits.float()
        return logits[:, 0] if logits.size(1) == 1 else logits[:, 1] - logits[:, 0]

    def score(self, examples: Sequence[Example]) -> list[float]:
        """The probability that each is a demonstration. A collective."""

        @torch.no_grad()
        def run(mine: Sequence[Example]) -> list[float]:
            starts = range(0, len(mine), self._micro_batch)
            return [p for i in starts for p in self._logits(mine[i : i + self._micro_batch]).sigmoid().tolist()]

        distinct = list(dict.fromkeys(examples))  # so that equal outputs get exactly equal scores
        scores = dict(zip(distinct, self._ranks.map(run, distinct), strict=True))
        return [scores[example] for example in examples]

    def update(self, human: Sequence[Example], policy: Sequence[Example]) -> float:
        """One step on the balanced cross-entropy, which it returns. A collective."""
        rows = [(e, 1.0, 0.5 / len(human)) for e in human] + [(e, 0.0, 0.5 / len(policy)) for e in policy]
        self.optimizer.zero_grad()  # an interrupted update leaves some
        mine, total = self._ranks.share(rows), torch.zeros((), device=self._device)
        for start in range(0, len(mine), self._micro_batch):
            examples, labels, weights = zip(*mine[start : start + self._micro_batch], strict=True)
            logits = self._logits(examples)
            loss = binary_cross_entropy_with_logits(
                logits, logits.new_tensor(labels), logits.new_tensor(weights), reduction="sum"
            )
            loss.backward()
            total += loss.detach()
        parameters = list(self._trained.values())
        gradients = []
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        self._ranks.add_up([total, *gradients])
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total.item()

    def save(self, folder: Path) -> None:
        tensors = {f"weight/{name}": parameter for name, parameter in self._trained.items()}
        for name, parameter in self._trained.items():
            tensors |= {f"{key}/{name}": value for key, value in self.optimizer.state.get(parameter, {}).items()}
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, folder / _FILE)

    def load(self, folder: Path) -> None:
        if not (folder / _FILE).is_file():
            raise FileNotFoundError(f"Cannot resume from {folder}: it has no {_FILE}.")
        tensors = load_file(folder / _FILE)
        saved = {name[7:]: tensor.shape for name, tensor in tensors.items() if name.startswith("weight/")}
        if saved != {name: parameter.shape for name, parameter in self._trained.items()}:
            raise ValueError(f"{folder / _FILE} is of another discriminator. Use the same model and LoRA rank.")
        state = {}
        for index, (name, parameter) in enumerate(self._trained.items()):
            parameter.data.copy_(tensors[f"weight/{name}"])
            if f"step/{name}" in tensors:
                state[index] = {key: tensors[f"{key}/{name}"] for key in ("step", "exp_avg", "exp_avg_sq")}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


def count_weights(model: str | PreTrainedModel, trust_remote_code: bool) -> int:
    """A model's number of weights. For a name, only the config is read."""
    if isinstance(model, str):
        config = AutoConfig.from_pretrained(model, trust_remote_code=trust_remote_code)
        with unsharded(), torch.device("meta"), torch.random.fork_rng(devices=[]):
            return int(AutoModel.from_config(config, trust_remote_code=trust_remote_code).num_parameters())
    return sum(map(size_of, model.parameters()))


def least_bytes(weights: int, lora_rank: int | None) -> int:
    """The least memory it needs: a frozen base in 16 bits, or float32 weights, gradients and Adam's moments."""
    return weights * (2 if _rank_for(weights, lora_rank) else 16)


def _rank_for(weights: int, lora_rank: int | None) -> int:
    return (16 if weights > _LARGE else 0) if lora_rank is None else lora_rank


def _build(
    model: str | PreTrainedModel, lora_rank: int | None, trust_remote_code: bool
) -> tuple["PreTrainedModel | PeftModel | PeftMixedModel", bool]:
    model = _load(model, trust_remote_code) if isinstance(model, str) else whole_model(model)
    if "SequenceClassification" not in type(model).__name__ or (model.config.num_labels or 1) > 2:
        raise ValueError(
            f"The discriminator needs a head with one or two labels, but it is a {type(model).__name__} with "
            f"{model.config.num_labels}. Load it with AutoModelForSequenceClassification, or pass its id."
        )
    if hasattr(model, "peft_config"):
        return model, True
    rank = _rank_for(model.num_parameters(), lora_rank)
    if rank == 0:
        return model, False
    from peft import LoraConfig, get_peft_model

    return get_peft_model(
        model, LoraConfig(task_type="SEQ_CLS", r=rank, lora_alpha=rank, target_modules="all-linear")
    ), True


def _load(name: str, trust_remote_code: bool) -> PreTrainedModel:
    options: Options = {"trust_remote_code": trust_remote_code}
    config = AutoConfig.from_pretrained(name, **options)
    has_own = type(config) in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING or type(config) not in MODEL_MAPPING
    loader = AutoModelForSequenceClassification if has_own else _classifier_for(config)
    try:
        return loader.from_pretrained(name, num_labels=1, **options)
    except RuntimeError:  # it already has a head of another size
        return loader.from_pretrained(name, **options)


def _classifier_for(config: PreTrainedConfig) -> type[PreTrainedModel]:
    """transformers' generic head, for an architecture such as Gemma 4 that it has not given one."""
    lineage = inspect.getmro(MODEL_MAPPING[type(config)])  # type: ignore[arg-type]
    family = next(cls for cls in lineage if cls.__name__.endswith("PreTrainedModel"))
    name = family.__name__.replace("PreTrainedModel", "ForSequenceClassification")
    members = {"config_class": type(config), "__module__": family.__module__}
    return type(name, (GenericForSequenceClassification, family), members)
