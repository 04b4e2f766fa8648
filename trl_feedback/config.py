"""Options that every trainer has."""

import math
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from transformers.trainer_pt_utils import AcceleratorConfig
from trl import GRPOConfig

from .generation.tools import TOOL_TIMEOUT
from .options import refuse, require_count, require_seconds, without_credentials
from .records import Options

T = TypeVar("T")
PROMPT_FORMATS = ("auto", "chat", "text")
TASK_SELECTIONS = ("uniform", "informative")
_SUMMARISED = """solved_threshold num_generations generation_batch_size max_completion_length temperature learning_rate
    beta loss_type scale_rewards max_sampled_tokens task_selection seed""".split()


def option(default: T, help: str, choices: Sequence[str] | None = None) -> T:
    """A config field, with the help text that `TrlParser` shows."""
    return field(default=default, metadata={"help": help, **({"choices": choices} if choices else {})})


@dataclass
class FeedbackConfig(GRPOConfig):
    """[`~trl.GRPOConfig`], with the options that all of this package's trainers share.

    Args:
        verifier (`str`, *optional*):
            The reward function that decides which attempts are solved: its name, as in the metrics, or its place
            from 0. It is needed where there are several, unless only one of them can be meant.
        solved_threshold (`float`, *optional*, defaults to `1.0`):
            Verifier reward at which an attempt is solved, unless its `Verdict` says otherwise.
        share_prefixes (`bool`, *optional*, defaults to `True`):
            Whether to run tokens that several rows share through the model once. The gradient is the same.
        skip_zero_advantage (`bool`, *optional*, defaults to `True`):
            Whether to skip rows that cannot contribute to the gradient. The gradient is the same, but the loss's
            metrics, such as `entropy`, cover only the other rows.
        max_tokens_per_pass (`int`, *optional*):
            Most tokens in one micro-batch. If `None`, it is the size of a full first-turn batch of
            `per_device_train_batch_size` rows.
        max_context_length (`int`, *optional*):
            Most tokens that an attempt is sampled from. If `None`, it is what the model, or `vllm_max_model_length`,
            leaves after `max_completion_length`.
        max_logged_trees (`int`, *optional*, defaults to `16`):
            Trees per step in the rollout log. Use `0` for no log and `-1` for every tree.
        vllm_max_num_seqs (`int`, *optional*):
            Most attempts that colocated vLLM decodes at once. It gets as many as the widest turn needs, up to this
            cap. If `None`, the cap is 512, or the first turn's size if that is larger.
        system_prompt (`str`, *optional*):
            A system message for every task. It is saved with the model, so evaluation and `Solver` use it too. For a
            chat model, a plain prompt then becomes a chat, so reward functions get messages.
        lockstep (`bool`, *optional*, defaults to `False`):
            Whether to sample and grade turn by turn, on all ranks together, even where vLLM could stream. A reward
            function needs it if it exchanges data between ranks, or compares the attempts of different groups.
        prompt_format (`str`, *optional*, defaults to `"text"`):
            How a plain-text prompt is put to the model: as bare `"text"`, as in TRL; as a `"chat"`, through the
            template; or `"auto"`, a chat if there is a template. Reward functions get plain text either way.
        skip_long_prompts (`bool`, *optional*, defaults to `False`):
            Whether a task that is longer than an explicit `max_context_length` is left out, and not an error.
        max_critique_length (`int`, *optional*, defaults to `1024`):
            Most tokens that the policy writes as its own critic, and never more than `max_completion_length`.
        overwrite_output_dir (`bool`, *optional*, defaults to `False`):
            Whether a new run may start where an earlier one has saved. That one's files move to `_superseded-N`.
        max_sampled_tokens (`int`, *optional*):
            The run ends with the step in which its attempts' tokens, over all turns and ranks, reach this. The
            learning rate's schedule follows the share that is spent.
        task_selection (`str`, *optional*, defaults to `"uniform"`):
            How a step's tasks are chosen. `"informative"` passes over most of those whose last attempts gave no
            gradient, such as tasks that are always or never solved.
        max_staleness (`int`, *optional*, defaults to `0`):
            With `1` and a vLLM server, the next batch is sampled while this one trains, by weights one update old.
        tool_timeout (`float`, *optional*, defaults to `60.0`):
            Seconds after which a tool's call gives the model an error. With `0` there is no limit, and tools run one
            at a time on the main thread, as in TRL.
        vllm_importance_sampling_mode (`str`, *optional*, defaults to `"token_truncate"`):
            TRL's default multiplies the ratios of all tokens, which shrinks or masks long completions.
    """

    if TYPE_CHECKING:  # as they are once transformers has parsed them
        accelerator_config: AcceleratorConfig = field(default_factory=AcceleratorConfig)  # type: ignore[assignment]
        gradient_checkpointing_kwargs: Options | None = None
        chat_template_kwargs: Options | None = None
        model_init_kwargs: Options | None = None
        lr_scheduler_kwargs: Options | None = None

    solved_threshold: float = option(1.0, "Verifier reward at which an attempt is solved.")
    share_prefixes: bool = option(True, "Run tokens that several rows share through the model once.")
    skip_zero_advantage: bool = option(True, "Skip rows that cannot contribute to the gradient.")
    max_tokens_per_pass: int | None = option(None, "Most tokens in one forward and backward pass.")
    max_context_length: int | None = option(None, "Most tokens that an attempt is sampled from.")
    max_logged_trees: int = option(16, "Trees per step in the rollout log: 0 for none, -1 for all.")
    vllm_max_num_seqs: int | None = option(None, "Most attempts that colocated vLLM decodes at once. Default: 512.")
    verifier: str | None = option(None, "The reward function that decides what is solved. Needed with several.")
    system_prompt: str | None = option(None, "A system message for every task.")
    lockstep: bool = option(False, "Sample and grade turn by turn, even where vLLM could stream.")
    prompt_format: str = option("text", "How a plain-text prompt is put to the model.", choices=PROMPT_FORMATS)
    skip_long_prompts: bool = option(False, "Leave out tasks that are longer than max_context_length.")
    max_critique_length: int = option(1024, "Most tokens that the policy writes as its own critic.")
    overwrite_output_dir: bool = option(False, "Start anew where a run has saved, and move its files aside.")
    max_sampled_tokens: int | None = option(None, "End the run once its attempts have sampled so many tokens.")
    task_selection: str = option("uniform", "How a step's tasks are chosen.", choices=TASK_SELECTIONS)
    max_staleness: int = option(0, "With 1, a vLLM server samples the next batch while this one trains.")
    tool_timeout: float = option(TOOL_TIMEOUT, "Seconds for one call of a tool. 0 runs tools on the main thread.")
    vllm_importance_sampling_mode: str = option("token_truncate", "As in TRL, whose default is sequence_mask.")

    def __post_init__(self) -> None:
        has_metric = self.metric_for_best_model is not None
        super().__post_init__()
        self._choose_defaults(has_metric)
        self._validate()
        if self.max_sampled_tokens and self.max_steps < 0 and self.num_train_epochs == GRPOConfig.num_train_epochs:
            # Only the budget is to end the run. An attempt has a token at least, so this many steps are never reached.
            batches = (self.max_sampled_tokens // self.attempts_per_generation + 1) * self.batches_per_generation
            self.max_steps = math.ceil(batches * self.num_iterations / self.gradient_accumulation_steps)

    def _choose_defaults(self, has_metric: bool) -> None:
        """Replace the defaults of transformers that would publish a run, or keep its worst checkpoint."""
        if self.hub_private_repo is None:
            self.hub_private_repo = True
        if self.load_best_model_at_end and not has_metric:  # GRPO's loss says nothing of how good a policy is
            self.metric_for_best_model, self.greater_is_better = "reward", True
            if self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):  # they watch the same metric
                self.lr_scheduler_kwargs = {"mode": "max", **(self.lr_scheduler_kwargs or {})}

    def _validate(self) -> None:
        """Check the new fields. Trainers call this again, since a config can be edited after it is built."""
        if not math.isfinite(self.solved_threshold):
            raise ValueError(f"solved_threshold must be a finite number, but got {self.solved_threshold}.")
        if self.max_staleness not in (0, 1):
            raise ValueError(f"max_staleness must be 0 or 1, but got {self.max_staleness!r}.")
        require_seconds("tool_timeout", self.tool_timeout)
        self._require_count("max_logged_trees", -1)
        self._require_count("max_critique_length", 1)
        self._require_choice("prompt_format", PROMPT_FORMATS)
        self._require_choice("task_selection", TASK_SELECTIONS)
        self._require_count("max_context_length", 1, optional=True)
        self._require_count("max_tokens_per_pass", 1, optional=True)
        self._require_count("vllm_max_num_seqs", 1, optional=True)
        self._require_count("max_sampled_tokens", 1, optional=True)
        if self.max_sampled_tokens:
            self._validate_budget()
        if self.max_tokens_per_pass is not None and self.max_tokens_per_pass <= (self.max_completion_length or 0):
            raise ValueError(
                f"max_tokens_per_pass={self.max_tokens_per_pass} cannot hold a prompt and one completion of "
                f"max_completion_length={self.max_completion_length}. Raise it, or leave it unset."
            )

    def _validate_budget(self) -> None:
        """Refuse what needs the number of steps, which a budget of tokens leaves unknown."""
        reason = "the number of steps is not known beforehand"
        for kind in ("logging", "save", "eval"):
            if 0 < (getattr(self, f"{kind}_steps") or 0) < 1:
                raise refuse(f"{kind}_steps as a share with max_sampled_tokens", reason, "Give a number of steps")
        if self.lr_scheduler_type in ("inverse_sqrt", "warmup_stable_decay"):
            raise refuse(
                "this lr_scheduler_type with max_sampled_tokens", reason, "Use 'linear', 'cosine' or 'constant'"
            )

    def to_dict(self) -> Options:
        """What trackers are sent. transformers hides `hub_token`, but not a token in `model_init_kwargs`."""
        return {name: without_credentials(value) for name, value in super().to_dict().items()}

    def _summary(self) -> Options:
        """The method's options, and those of TRL that most shape a run. No path or address is among them."""
        own = [name for name in self.__dataclass_fields__ if name not in FeedbackConfig.__dataclass_fields__]
        values = {name: getattr(self, name) for name in [*own, *_SUMMARISED]}
        return {name: value for name, value in values.items() if not name.endswith("_file")}

    def _identity(self) -> Options:
        """The options, as they were given, that tell one run from another. A longer run is the same."""
        return {name: value for name, value in self._summary().items() if name != "max_sampled_tokens"}

    def retry_settings(self) -> Options:
        """How the method shows feedback. They are saved with the model, for evaluation and `Solver`."""
        return {}

    def _inert(self) -> dict[str, str]:
        """The options that other settings leave without effect, each with the reason. The commands refuse them."""
        return {}

    def _needs_verifier(self) -> bool:
        """Whether the gradient depends on which attempts count as solved."""
        return True

    def group_size(self, is_training: bool = True) -> int:
        return (self.num_generations if is_training else self.num_generations_eval) or self.num_generations or 1

    @property
    def attempts_per_generation(self) -> int:
        """TRL's `generation_batch_size`, which it has worked out by now."""
        return self.generation_batch_size or 0

    @property
    def batches_per_generation(self) -> int:
        """TRL's `steps_per_generation`, likewise."""
        return self.steps_per_generation or 1

    @property
    def _uses_per_generation(self) -> int:
        """The batches that are trained on from one sampling to the next, with those that are repeated."""
        return self.batches_per_generation * self.num_iterations

    @property
    def folder(self) -> Path:
        return Path(self.output_dir or ".")

    def _needs_reference(self) -> bool:
        """Whether the method needs a reference policy even when `beta` is 0."""
        return False

    def _needs_teacher(self) -> bool:
        """Whether the method keeps a moving average of the policy."""
        return False

    def turn_widths(self, group_size: int) -> list[int]:
        """The most attempts that one task can have in each turn. They size vLLM, and give a batch's stated cost."""
        return [group_size]

    def _require_count(self, name: str, least: int, optional: bool = False) -> None:
        if not (optional and getattr(self, name) is None):
            require_count(name, getattr(self, name), least)

    def _require_choice(self, name: str, choices: tuple[str, ...]) -> None:
        if getattr(self, name) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {getattr(self, name)!r}.")

    @classmethod
    def _adopt(cls, args: GRPOConfig) -> Self:
        """Return `args` as this class, with this class's defaults for the fields that it lacks or has left unset."""
        if not isinstance(args, GRPOConfig):
            raise TypeError(f"args must be a {cls.__name__} or a GRPOConfig, but got {type(args).__name__}.")
        is_ours = isinstance(args, FeedbackConfig) and not issubclass(cls, type(args))
        if not isinstance(args, cls) and (is_ours or type(args).__module__.startswith("trl.experimental")):
            raise ValueError(
                f"args is a {type(args).__name__}, which is another method's config, so its own options would be "
                f"ignored. Pass a {cls.__name__} or a plain GRPOConfig, or use that method's trainer."
            )
        if not isinstance(args, cls):
            # TRL's `__post_init__` rejects its own output, so a built config cannot go through `__init__` again.
            adopted, theirs = object.__new__(cls), args.__dataclass_fields__
            vars(adopted).update(vars(args))
            for name, ours in cls.__dataclass_fields__.items():
                is_unset = name not in theirs or getattr(args, name, None) == theirs[name].default
                is_unset &= name != "num_generations"  # its batch has been cut for that many
                if is_unset and name not in vars(args).keys() - theirs.keys() and ours.default is not MISSING:
                    setattr(adopted, name, ours.default)
            adopted._choose_defaults(has_metric=args.metric_for_best_model not in (None, "loss"))
            args = adopted
        args._validate()
        return args
