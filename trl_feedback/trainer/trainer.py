"""The base of all methods: grow trees, let the method's parts value them, and train on them through TRL's loss."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, cast

from accelerate.utils import is_peft_model
from datasets import Dataset, IterableDataset
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from torch.utils.data import DataLoader
from transformers import (
    BitsAndBytesConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    ProcessorMixin,
    ProgressCallback,
    TrainerCallback,
)
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from transformers.trainer_utils import EvalLoopOutput, TrainOutput
from trl import GRPOConfig
from trl.trainer.grpo_trainer import EnvironmentFactory, RolloutFunc
from trl.trainer.utils import get_config_model_id

from ..chat.sampled import SamplerChat
from ..config import FeedbackConfig
from ..generation import seen
from ..generation.episodes import Rules
from ..generation.inference_config import InferenceConfig
from ..generation.loading import adapter_config, load_tokenizer
from ..generation.sampler import LONGEST_REPLY
from ..generation.tools import Toolbox
from ..options import refuse
from ..packing.sharing import Sharing
from ..records import Record
from ..retry.metrics import critic_metrics
from ..rewards.calling import RewardFunction
from ..rollouts.metrics import tool_metrics, waste
from ..rollouts.tree import Attempt, Group, Task, attempts_of
from ..sharding.engines import engine_for
from ..text.replies import Tool
from ..trl_compat import adapters, episodes, rendering
from ..trl_compat.construction import constructing
from ..trl_compat.hub import PublishingTrainer
from ..trl_compat.logs import TrlLogs
from ..trl_compat.loss import TrlLoss
from ..trl_compat.ranks import TorchRanks
from ..trl_compat.rewards import TrlRewards
from ..trl_compat.trainer import Position
from . import checks, memory, model_card, resuming, step_ahead
from .folder import locked, set_aside
from .method import Comparison, Method, State, Stateful, Toolkit
from .precision import keep_master_weights
from .publishing import Uploads
from .reporting import Reporter, expected_cost
from .resuming import Checkpointer
from .rollout import RolloutWorker, sampler_for
from .step_ahead import StepAhead
from .steps import SaveBetweenSteps, StepEdges
from .task_loader import TaskLoader
from .task_selection import TaskSelector
from .token_budget import TokenBudget, TokenProgress
from .update.budget import MicroBatchBudget
from .update.generation import Generation
from .update.scoring import Scorer
from .update.sharing_check import SharingCheck

if TYPE_CHECKING:
    from peft import PeftConfig, PeftModel

Reward: TypeAlias = RewardFunction | PreTrainedModel | str
Tasks: TypeAlias = Dataset | IterableDataset


class _Batch(NamedTuple):
    """One batch's trees, with the method that grows and values them."""

    toolkit: Toolkit
    method: Method
    trees: Sequence[Group]


class FeedbackTrainer(PublishingTrainer):
    """The base of all methods. A method sets `config_class` and `card`, and names its parts in `method`.

    The arguments are those of [`~trl.GRPOTrainer`].

    TRL's metrics are logged under their own names, over the attempts of all turns. In evaluation each is that of the
    whole set. These are added:

    - `sampled_tokens`: the tokens of all training attempts so far.
    - `wasted_tokens`, `wasted_tokens/turn_N`: the share that gave no gradient, other than by a KL or entropy term.
    - `solved_within/turn_N`: the share of scorable first attempts that are solved by turn N, themselves or by any
      retry. `solve_rate/turn_N` is the solved share of that turn's own attempts.
    - `frac_unscorable`: the share of attempts for which the verifier gave `None`.
    - `contexts/shortened`, `contexts/no_room`: retries whose context lost text, and failures with no room for one.
    - `feedback/requested`, `missing`, `leaked`: a critic's calls, those that gave nothing, and texts that held the gold
      answer. An endpoint adds `prompt_tokens`, `completion_tokens`, `cache_hits` and `failed_requests`.
    - `seconds/sampling`, `grading`, `updating`, `sampler_idle_share`: where a step's time went.
    - With vLLM, `sampling/streamed`, `sampling/staleness` and, if colocated, `sampling/prefix_cache_hit_rate/turn_N`.
    """

    config_class: ClassVar[type[FeedbackConfig]] = FeedbackConfig
    takes_episodes: ClassVar[bool] = False  # whether tools, environments and a `rollout_func` may do the sampling
    private_files: ClassVar[tuple[str, ...]] = ()  # of a checkpoint, which must not be uploaded
    stateful_parts: Sequence[Stateful] = ()  # saved in each checkpoint, and restored from it
    _next: tuple[StepAhead, _Batch] | None = None  # the batch that is sampled a step ahead
    _upcoming: Iterator[list[int]] | None = None  # the rows of those that follow it

    def __init__(
        self,
        model: "str | PreTrainedModel | PeftModel",
        reward_funcs: Reward | Sequence[Reward] | None = None,
        args: GRPOConfig | None = None,
        train_dataset: Tasks | None = None,
        eval_dataset: Tasks | dict[str, Tasks] | None = None,
        processing_class: PreTrainedTokenizerBase | ProcessorMixin | None = None,
        reward_processing_classes: PreTrainedTokenizerBase | list[PreTrainedTokenizerBase] | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: tuple[Optimizer | None, LambdaLR | None] = (None, None),
        quantization_config: BitsAndBytesConfig | None = None,
        peft_config: "PeftConfig | None" = None,
        tools: list[Tool] | None = None,
        rollout_func: RolloutFunc | None = None,
        environment_factory: EnvironmentFactory | dict[str, EnvironmentFactory] | None = None,
    ) -> None:
        if not hasattr(self, "card"):
            raise TypeError(f"{type(self).__name__} needs a card, by which its checkpoints name it: Card(name, tag).")
        if args is None:
            model_id = model if isinstance(model, str) else get_config_model_id(model.config)
            args = self.config_class(f"{model_id.split('/')[-1]}-{self.card.name}")
        args = self.config_class._adopt(args)
        checks.check_options(args)
        if args.max_staleness:
            step_ahead.check_options(args)
        loops = {"tools": tools or None, "rollout_func": rollout_func, "environment_factory": environment_factory}
        given = [name for name, value in loops.items() if value is not None]
        if given and not self.takes_episodes:
            raise refuse(f"{given[0]} in {type(self).__name__}", "its attempts are single replies", "Leave it unset")
        if rollout_func is not None and len(args.turn_widths(1)) > 1:
            reason = "it builds its own contexts, so it cannot be given a retry's"
            raise refuse("rollout_func with retries", reason, "Use tools or environment_factory, or set max_turns=1")
        if rollout_func is not None and len(given) > 1:
            raise refuse(f"rollout_func with {given[0] if tools else given[-1]}", "both play episodes", "Use one")
        rewards: list[Any] = _listed(reward_funcs)
        if not rewards and environment_factory is None:
            raise ValueError("reward_funcs is empty. Pass at least one reward function.")
        if isinstance(model, nn.Module) and peft_config is None:
            checks.check_trainable(model, None)
        source = model
        is_adapter_folder = isinstance(model, str) and adapter_config(model, args.model_init_kwargs) is not None
        if is_adapter_folder and peft_config is not None:
            raise ValueError(f"{model} is an adapter, which is trained further as it is. Leave peft_config unset.")
        memory.check(cast("str | PreTrainedModel", model), args, peft_config, quantization_config, self._extra_memory)
        if is_adapter_folder:
            processing_class = processing_class or _tokenizer_of_adapter(str(source), args)
            model, quantization_config = adapters.load_to_continue(str(source), args, quantization_config), None
        for config in [peft_config] if peft_config else getattr(model, "peft_config", {}).values():
            adapters.check_adapter(config, args)
        if peft_config and (revision := (args.model_init_kwargs or {}).get("revision")) not in (None, "main"):
            peft_config.revision = revision  # or the saved adapter would be loaded on its base's latest weights
        with constructing(args), adapters.keeping_adapter_intact(model):
            super().__init__(
                model,
                rewards,
                args,
                train_dataset,
                eval_dataset,
                processing_class,
                reward_processing_classes,
                callbacks,
                optimizers,
                quantization_config,
                peft_config,
                tools or None,
                rollout_func,
                environment_factory,
            )
        self.beta, self.engine = args.beta, engine_for(self.accelerator, args)
        checks.check_built_trainer(self)
        adapters.keep_differentiable(self.model)
        if is_peft_model(self.model) and (args.beta or args._needs_reference()):
            adapters.settle_reference(cast("PeftModel", self.model))
        if not self.engine.keeps_masters:
            keep_master_weights(self.model, None if self.engine.shards_weights else self.ref_model, args)
        self._assemble(episodes.toolbox_of(self, tools, environment_factory), plays_episodes=bool(given))
        self.sources = {"model": source if isinstance(source, str) else str(self.model.config.name_or_path)}
        self._tasks_digest = seen.digest("".join(sorted(self._task_loader.trained_prompts)))
        self._task_loader.trained_prompts |= seen.seen_by(source)
        if is_peft_model(self.model):  # a loaded adapter does not say where it is from
            self._attach_records(seen.seen_by(source))

    def _extra_memory(self, args: FeedbackConfig, policy: memory.Size) -> dict[str, memory.Item]:
        """What the method keeps on each device beside the policy. It is asked before anything is loaded."""
        return {}

    def _assemble(self, toolbox: Toolbox, plays_episodes: bool) -> None:
        args, tokenizer = self.args, self.text_tokenizer
        self.ranks = TorchRanks(self.accelerator.process_index, self.accelerator.num_processes)
        self.rewards, self._trl_loss, self._trl_logs = TrlRewards(self, toolbox), TrlLoss(self), TrlLogs(self)
        if args._needs_verifier() and not self.rewards.has_verifier:
            checks.refuse_unclear_verifier(self.reward_func_names)
        self._reporter = Reporter(args, self._trl_logs, self.rewards, self.ranks)
        self.sharing = Sharing(multiple=self._trl_loss.settings.pad_multiple)
        self._sharing_check = SharingCheck(self.sharing, self.model, tokenizer, args, self._trl_loss, self.ranks)
        limit, self._toolbox = checks.context_limit(args, self.model.config), toolbox
        self._prompts = rendering.prompts_for(self, limit, toolbox.offered.values())
        sampler, rules = sampler_for(self), None
        if plays_episodes and not self.rollout_func:
            limits = (args.max_completion_length or LONGEST_REPLY, args.max_tool_calling_iterations)
            rules = Rules(toolbox, episodes.format_of_trainer(self, sampler.reader), self._prompts, *limits)
        self._rollouts = RolloutWorker(self, sampler, rules, self.rewards, self._reporter)
        self._task_loader = TaskLoader(args, self._prompts, self.reward_funcs, self.reward_func_names, self.ranks)
        self._task_loader.as_chat |= bool(rules)
        self._task_loader.by_row = bool(toolbox.factories)
        self._budget, self._uploads = MicroBatchBudget(args), Uploads(self.private_files)
        self.token_budget = TokenBudget(args, partial(self._trl_logs.set_total, "sampled_tokens"))
        self.add_callback(self.token_budget)
        if args.max_sampled_tokens and self.pop_callback(ProgressCallback):
            self.add_callback(TokenProgress(self.token_budget, args.max_sampled_tokens))
        self._step_edges = StepEdges(lambda: self._reporter.end_step(self.is_finished))
        self.callback_handler.callbacks.insert(0, self._step_edges)
        if isinstance(on_sigterm := self.pop_callback(JITCheckpointCallback), JITCheckpointCallback):
            self.add_callback(SaveBetweenSteps(on_sigterm, self.ranks))
        self._plays_episodes, self._has_trained, self._has_saved = plays_episodes, False, False
        self._start_at(Position())
        self._first_task: Task = next(iter(self.train_dataset))
        self._choose({})
        if self._task_loader.is_chat(self._first_task):
            rendering.stop_at_end_of_turn(self)
        checks.check_answer_column(getattr(args, "answer_column", ""), self.train_dataset)
        self._check_datasets()
        self._selector = self._new_selector()
        if args.max_staleness:
            step_ahead.check_trainer(self._rollouts.reason_for_lockstep(self.ranks.count), self.train_dataset)

    def _new_selector(self) -> TaskSelector | None:
        args = self.args
        if args.task_selection == "uniform":
            return None
        if not isinstance(self.train_dataset, Dataset):
            reason = "a stream cannot be asked for a task again"
            raise refuse(
                "task_selection='informative' with a streamed dataset", reason, "Load it whole, or use 'uniform'"
            )
        return TaskSelector(len(self.train_dataset), args.seed, bool(args.shuffle_dataset))

    def _check_datasets(self) -> None:
        loader = self._task_loader
        if not self._plays_episodes:
            self.train_dataset = loader.checked(self.train_dataset)
        if isinstance(self.train_dataset, Dataset) and "prompt" in self._first_task:
            loader.note_trained(self.train_dataset if loader.by_row else self.train_dataset.select_columns("prompt"))
        if self.rollout_func or "prompt" not in self._first_task:  # nothing tells their tasks apart
            return
        held_out = loader.unseen if self._plays_episodes else lambda tasks: loader.unseen(loader.checked(tasks))
        if isinstance(self.eval_dataset, dict):
            self.eval_dataset = {name: held_out(tasks) for name, tasks in self.eval_dataset.items()}
        elif self.eval_dataset is not None:
            self.eval_dataset = held_out(self.eval_dataset)
        if isinstance(self.train_dataset, Dataset):
            checks.check_size(len(self.train_dataset), self.args)

    def _choose(self, recorded: State | None) -> None:
        """Settle the options that are "auto". A resumed run keeps what its checkpoint has `recorded`.

        That is empty for a new run, and `None` for a checkpoint from a release that had no such options.
        """
        if self.args.prompt_format == "auto" and not self._rollouts.episodes:
            self._task_loader.as_chat = (
                False if recorded is None else recorded.get("as_chat", self._task_loader.as_chat)
            )
        self._chosen: State = {"as_chat": self._task_loader.as_chat}

    def __init_subclass__(cls) -> None:
        """A subclass's `__init__(*args, option=..., **kwargs)` shows TRL's arguments, and then its own."""
        super().__init_subclass__()
        parameters = inspect.signature(cls.__init__).parameters.values()
        if "__init__" in vars(cls) and any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
            own = [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
            shared = inspect.signature(super(cls, cls).__init__)
            vars(cls.__init__)["__signature__"] = shared.replace(parameters=[*shared.parameters.values(), *own])

    def method(self, toolkit: Toolkit) -> Method:
        """The method's parts. It is called for every batch, so it may depend on the step."""
        raise NotImplementedError

    def check_training_task(self, task: Task) -> None:
        """Raise if the method cannot train on a task. It is called on one task of each batch, before sampling."""

    # One batch

    def _roll_out(self, rows: list[Task]) -> Generation:
        """From TRL's rows to what is trained on. `TrlTrainer._prepare_inputs` calls it when a sampling is due."""
        self._sharing_check.decide()
        batch = self._grown_ahead() or self._grown(rows)
        _, method, trees = batch
        method.assign(trees, Comparison(self.rewards.weights, self.scale_rewards, self.multi_objective_aggregation))
        self._report(batch)
        if self.model.training and self.args.max_staleness:
            self._start_next(len(trees))
        budget = self._budget.tokens(trees, self._trl_loss.settings, self.sharing.packed)
        scorer = Scorer(self._trl_loss, self.args, self.sharing, self.ranks, budget)
        generation = Generation(trees, method.objectives, scorer, self._reporter.record)
        self._note_waste(batch, generation.informative())
        return generation

    def _grown(self, rows: list[Task]) -> _Batch:
        is_training = self.model.training
        tasks = self._task_loader.tasks(rows, self.args.group_size(is_training))
        if is_training and self._selector:
            tasks = self._selected(self._generation_number, len(tasks))
        count = self._task_loader.real_count(tasks, is_training)
        self._reporter.start_batch(count)
        # A rollout_func needs as many rows on every rank, so it gets an evaluation's padding too.
        batch = self._planned_batch(
            tasks if self.rollout_func else tasks[:count], self._toolkit(self._position.batches)
        )
        return self._settled(batch, self._rollouts.grow(batch.trees, batch.method.expander)[:count])

    def _settled(self, batch: _Batch, trees: Sequence[Group]) -> _Batch:
        for critic in batch.toolkit.critics:
            critic.settle()
            self._reporter.record(critic_metrics(trees, critic))
        return batch._replace(trees=trees)

    def _report(self, batch: _Batch) -> None:
        toolkit, method, trees = batch
        for measure in [*method.measures, *([tool_metrics] if self._toolbox.names else [])]:
            self._reporter.record(measure(trees))
        self._reporter.report(trees, method.diagnosis)
        if toolkit.is_training:
            self.token_budget.spent += sum(attempt.sample.sampled_tokens for attempt in attempts_of(trees))

    def _note_waste(self, batch: _Batch, informative: set[Attempt]) -> None:
        toolkit, method, trees = batch
        self._reporter.record(waste(trees, informative, len(self.args.turn_widths(1))))
        if self._selector and toolkit.is_training and method.trains:
            gave_gradient = [not informative.isdisjoint(attempts_of([tree])) for tree in trees]
            self._selector.observe(self._generation_number, gave_gradient)

    def _selected(self, generation: int, count: int) -> list[Task]:
        assert self._selector
        return [self.train_dataset[row] for row in self._selector.choose(generation, count)]

    def _planned_batch(self, tasks: Sequence[Task], toolkit: Toolkit) -> _Batch:
        method, loader, size = self.method(toolkit), self._task_loader, self.args.group_size(toolkit.is_training)
        if toolkit.is_training:
            self.check_training_task(tasks[0])
            loader.note_trained(tasks)
        trees = (loader.build_unrendered_groups if self._plays_episodes else loader.build_groups)(tasks, size)
        for index, tree in enumerate(trees):
            tree.name = f"{toolkit.seed} {index}"
        return _Batch(toolkit, method, trees)

    def _grown_ahead(self) -> _Batch | None:
        """The batch that has grown during the last update, if it is its turn."""
        if self._next is None:
            return None
        ahead, batch = self._next
        if not self.model.training:  # evaluation is about to give the server other weights
            self.ranks.gather(lambda: bool(ahead.wait()))
            return None
        trees, self._next = self._rollouts.finish(ahead, batch.trees), None
        return self._settled(batch, trees)

    def _start_next(self, count: int) -> None:
        """Let the next generation grow while this one trains, unless the run ends first."""
        state = replace(self.state, global_step=self._step_of_next_generation)
        if state.global_step >= state.max_steps or self.token_budget.is_spent:
            return
        if self._selector:
            tasks = self._selected(self._generation_number + 1, count)
        else:
            if self._upcoming is None:
                rows = step_ahead.rows_by_generation(self._row_sampler(), self.args, self._position.batches)
                self._upcoming = islice(rows, 1, None)
            tasks = [self.train_dataset[row] for row in next(self._upcoming)]
        ahead = StepAhead(self._reporter)
        toolkit = self._toolkit(self._position.batches + self.args._uses_per_generation)
        batch = self._planned_batch(tasks, replace(toolkit, state=state, record=ahead.record, timed=ahead.timed))
        self._next = ahead, batch
        self._rollouts.start(ahead, batch.trees, batch.method.expander, state)

    @property
    def _generation_number(self) -> int:
        return self._position.batches // self.args._uses_per_generation

    def _toolkit(self, batches_done: int) -> Toolkit:
        critique_length = min(self.args.max_critique_length, self.args.max_completion_length or sys.maxsize)
        critic_prompts = rendering.critic_prompts_for(self, self._prompts, self._toolbox.offered.values())
        return Toolkit(
            prompts=self._prompts,
            tokenizer=self.text_tokenizer,
            ask_policy=SamplerChat(self._rollouts.sampler, critic_prompts, critique_length),
            ranks=self.ranks,
            state=self.state,
            is_training=self.model.training,
            seed=f"{self.args.seed}-{batches_done}",
            record=self._reporter.record,
            defer=self._step_edges.defer,
            timed=self._reporter.timed,
        )

    # Training

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        """As [`~transformers.Trainer.train`]. `resume_from_checkpoint=True` picks the last whole checkpoint.

        With `"auto"` it does so if there is one, and starts anew if not. If it is `None`, the config's counts.
        """
        if self._has_trained and not self.engine.can_restart:
            name = type(self.engine).__name__
            raise RuntimeError(f"{name}'s engine cannot be started twice. Build a new trainer, and resume with it.")
        with ExitStack() as lock:
            checkpoint = self.ranks.from_first(lambda: self._claim_folder(lock, resume_from_checkpoint))
            self._begin(checkpoint)
            try:
                return super().train(str(checkpoint) if checkpoint else None, *args, **kwargs)
            finally:
                self.is_in_train = False
                self._forget_step()

    @property
    def _run(self) -> State:
        """What tells this run from another in the same folder. A longer run, or one in another place, is the same."""
        names = {"model": [self.sources["model"]], "reward_funcs": self.reward_func_names}
        run = {key: [Path(name).name for name in values] for key, values in names.items()} | self.args._identity()
        run |= {"method": self.card.name, "tasks": self._tasks_digest, "system_prompt": self.args.system_prompt}
        return {name: str(value) for name, value in run.items()}

    def _claim_folder(self, lock: ExitStack, given: str | Path | bool | None) -> Path | None:
        lock.enter_context(locked(self.args.folder))
        checkpoint = resuming.find_checkpoint(self.args, given, self._run)
        resuming.check_folder(self.args, checkpoint, self._has_saved)
        return checkpoint

    def _begin(self, checkpoint: Path | None) -> None:
        """Restore what the checkpoint holds, and only then change anything in the folder."""
        start, self._selector = resuming.Resumed(0, Position(), self._chosen), self._new_selector()
        if checkpoint:
            start = self._checkpointer.load(checkpoint, isinstance(self.train_dataset, IterableDataset))
            self._task_loader.trained_prompts |= seen.seen_by(checkpoint)
            self._choose(start.chosen)
        self._has_trained, self.token_budget.spent = True, start.sampled_tokens
        self._attach_records(self._task_loader.trained_prompts)
        self._start_at(start.position)

        def open_folder() -> None:
            resuming.prepare_folder(self.args, checkpoint, start.step, str(self.model.config.name_or_path))
            self._reporter.start_training(start.step, self.card.name, self.sources)

        self.ranks.from_first(open_folder)
        if self.is_world_process_zero() and self.args.logging_strategy != "no":
            print(expected_cost(self.args), flush=True)

    @property
    def is_finished(self) -> bool:
        return super().is_finished or self.token_budget.is_spent

    def create_scheduler(self, num_training_steps: int, optimizer: Optimizer | None = None) -> LRScheduler:
        """As [`~transformers.Trainer.create_scheduler`]. With a budget of tokens, it follows the share spent."""
        create = partial(super().create_scheduler, optimizer=optimizer)
        if self.args.max_sampled_tokens and self.lr_scheduler is None:
            return self.token_budget.schedule(create, num_training_steps)
        return create(num_training_steps)

    def training_step(
        self,
        model: nn.Module,
        inputs: list[Task],  # type: ignore[override]
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        with self._reporter.timed("updating"):
            return super().training_step(model, inputs, num_items_in_batch)

    def _forget_step(self) -> None:
        if self._next:
            self._next[0].cancel()
        self._next = self._upcoming = None
        super()._forget_step()
        self._reporter.forget()
        self._step_edges.abandon()

    @property
    def _checkpointer(self) -> Checkpointer:
        moving = self.accelerator.unwrap_model(self.ref_model) if self.args.sync_ref_model else None
        return Checkpointer(self.args, self.ranks, self._run, self.stateful_parts, moving, self._selector)

    def _save_own_state(self, checkpoint: Path) -> None:
        self._checkpointer.save(
            checkpoint, self.state.global_step, self._position, self._chosen, self.token_budget.spent
        )

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: str | Tasks | None = None) -> DataLoader[Task]:
        """A streamed set is read whole, since only its length tells its last tasks from the padding after them."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict):
            dataset = self.eval_dataset[eval_dataset]
        if isinstance(dataset, IterableDataset):
            dataset = eval_dataset = Dataset.from_list(list(dataset))
        if (
            self.is_in_train
            and isinstance(self.train_dataset, IterableDataset)
            and dataset
            and not self._plays_episodes
        ):
            eval_dataset = self._task_loader.unseen(cast(Dataset, dataset))  # a stream's tasks show only as they come
        return super().get_eval_dataloader(eval_dataset)

    def evaluation_loop(
        self,
        dataloader: DataLoader[Task],
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        self._reporter.forget()
        self._task_loader.evaluation_tasks_left = self.num_examples(dataloader)
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        metrics: Record = {**(output.metrics or {}), **self._reporter.evaluation(metric_key_prefix)}
        return output._replace(metrics=metrics)

    def prediction_step(
        self,
        model: nn.Module,
        inputs: list[Task],  # type: ignore[override]
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> tuple[Tensor, None, None]:
        with self._reporter.timed("updating"):
            result = super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
        self._reporter.record_seconds()
        return result

    # Logs and publishing

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """A metric that has no value at this step is `None` in `log_history`, and is kept from the trackers."""
        with self._trl_logs.hiding_gaps():
            super().log(logs, start_time)
        if self.is_in_train and self.is_world_process_zero():
            self._reporter.keep(self.state.log_history[-1])

    def create_model_card(  # type: ignore[override]
        self, model_name: str | None = None, dataset_name: str | None = None, tags: str | list[str] | None = None
    ) -> None:
        """TRL's card, with the method's settings and any evaluation results."""
        super().create_model_card(model_name, dataset_name, tags)
        if self.is_world_process_zero():
            model_card.extend(self.args, self.card.name, self.reward_func_names, self.state, not self.is_in_train)
            model_card.add_usage(self.args.folder, getattr(self, "hub_model_id", None))

    @property
    def inference_config(self) -> InferenceConfig:
        """The settings that travel with the model."""
        rewards, loader = self.rewards, self._task_loader
        own = {
            "verifier": Path(rewards.names[0]).name if rewards.has_verifier else None,
            "solved_threshold": rewards.threshold,
            "solved_by_score": rewards.pass_mark is not None,
            "system_prompt": loader.system_prompt,
            "prompt_format": "chat" if loader.is_chat(self._first_task) else "text",
            "tools": self._toolbox.names,
        }
        shared = ("chat_template_kwargs", "max_completion_length", "max_context_length", "max_tool_calling_iterations")
        settings = {name: getattr(self.args, name) for name in shared}
        return InferenceConfig.among(settings | self.args.retry_settings() | self._chosen | own)

    def _attach_records(self, trained_prompts: set[str]) -> None:
        """Let evaluation and `Solver` find them on the model in memory, also after `merge_and_unload()`."""
        base = cast("PeftModel", self.model).get_base_model() if is_peft_model(self.model) else self.model
        for model in {self.model, base}:
            self.inference_config.attach(model)
            seen.attach(model, trained_prompts)

    def _save_beside_weights(self, folder: Path) -> None:
        if not hasattr(self.model, "peft_config"):  # transformers would load an earlier adapter on top of these weights
            set_aside(folder, folder.glob("adapter_*"))
        self.inference_config.save(folder)
        seen.save(folder, self._task_loader.trained_prompts)
        self._has_saved |= folder.resolve() == self.args.folder.resolve()

    def _files_to_upload(self, folder: Path, is_checkpoint: bool) -> set[str]:
        return self._uploads.choose(folder, is_checkpoint)


def _tokenizer_of_adapter(folder: str, args: FeedbackConfig) -> PreTrainedTokenizerBase:
    """An adapter's own tokenizer, which may have tokens that its base model's lacks."""
    tokenizer = load_tokenizer(folder, {"trust_remote_code": args.trust_remote_code, **(args.model_init_kwargs or {})})
    tokenizer.padding_side = tokenizer.truncation_side = "left"
    return tokenizer


def _listed(rewards: Reward | Sequence[Reward] | None) -> list[Reward]:
    if rewards is None:
        return []
    return list(rewards) if isinstance(rewards, list | tuple) else [rewards]  # type: ignore[list-item]
