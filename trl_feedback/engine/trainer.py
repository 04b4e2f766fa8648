"""The base of all methods: sample trees, let the method assign credit, and train on them through TRL's loss."""

import inspect
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from datasets import Dataset, IterableDataset
from torch import Tensor, nn
from trl.trainer.utils import get_config_model_id

from ..packing.tree_attention import packed_scores
from ..rollouts.advantages import group_advantages
from ..rollouts.log import RolloutWriter
from ..rollouts.metrics import Mean, reward_matrix
from ..rollouts.tree import Attempt, Group, Task, as_text, check_task
from ..text.replies import end_of_turn
from ..text.tools import TextTools
from .bridge.colocation import starting_vllm
from .bridge.patching import head_tiles_for, swapped
from .bridge.ranks import Ranks
from .bridge.streams import WholeStream
from .config import FeedbackConfig
from .grading import Grader
from .run import checks
from .run.publishing import PublishingTrainer
from .run.steps import StepEdges
from .sampling import Sampler
from .update.generation import Updater, Work
from .update.normalisers import LOSS_TYPES
from .update.scoring import Scorer


class FeedbackTrainer(PublishingTrainer):
    """A method subclasses this, names its config class, and implements `_grow` and `_assign_credit`.

    All ranks hold the same trees, so a method decides everything from them and needs no collective of its own.
    """

    _config_class: ClassVar[type[FeedbackConfig]]
    _samples_own_turns: ClassVar[bool] = True

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        args: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        reward_processing_classes: Any = None,
        callbacks: Any = None,
        optimizers: Any = (None, None),
        quantization_config: Any = None,
        peft_config: Any = None,
        tools: Any = None,
        rollout_func: Any = None,
        environment_factory: Any = None,
    ) -> None:
        if args is None:
            model_id = model if isinstance(model, str) else get_config_model_id(model.config)
            args = self._config_class(f"{model_id.split('/')[-1]}-{self._name}")
        args = self._config_class._adopt(args)
        checks.check_options(args)
        args._require_choice("loss_type", LOSS_TYPES)
        own_loops = {"tools": tools or None, "rollout_func": rollout_func, "environment_factory": environment_factory}
        for name, value in own_loops.items():
            if value is not None and self._samples_own_turns:
                raise checks.refuse(f"{name} in {type(self).__name__}", "it samples its own turns", "Leave it unset")
        self._trl_samples = any(value is not None for value in own_loops.values())
        if (reward_funcs is None or reward_funcs == []) and environment_factory is None:
            raise ValueError("reward_funcs is empty. Pass at least one reward function: the first is the verifier.")
        if isinstance(model, nn.Module) and peft_config is None:
            checks.check_trainable(model, None)
        # TRL builds a reference policy only for a KL term.
        with swapped(args, beta=args.beta or float(args._needs_reference())), starting_vllm(args):
            super().__init__(
                model,
                list(reward_funcs) if isinstance(reward_funcs, list | tuple) else reward_funcs,
                args,
                train_dataset,
                eval_dataset,
                processing_class,
                reward_processing_classes,
                callbacks,
                optimizers,
                quantization_config,
                peft_config,
                **own_loops,
            )
        self.beta = args.beta
        checks.check_built_trainer(self)
        self._ranks = Ranks(self.accelerator.process_index, self.accelerator.num_processes)
        self._text = TextTools(self._tokenizer)
        self._sampler = Sampler(self, self._ranks)
        self._grader = Grader(self, self._ranks)
        self._scorer = Scorer(self, self._ranks)
        self._updater = Updater(self, self._ranks, self._scorer)
        self._rollout_writer = RolloutWriter(args.output_dir, args.max_logged_trees)
        self._context_limit = checks.context_limit(args, self.model.config)
        self._planned: deque[Work] = deque()
        self._batches_into_step = 0
        self._step_edges = StepEdges(self._after_step)
        self.callback_handler.callbacks.insert(0, self._step_edges)
        self._eval_rows_left = sys.maxsize
        if not self._trl_samples:  # environments and a `rollout_func` supply prompts and columns of their own
            self._check_datasets()

    @classmethod
    def _signature_with(cls, init: Callable[..., None]) -> inspect.Signature:
        """For a subclass's `__init__(*args, option=..., **kwargs)`: TRL's arguments, then its own."""
        own = [p for p in inspect.signature(init).parameters.values() if p.kind is p.KEYWORD_ONLY]
        shared = inspect.signature(cls.__init__)
        return shared.replace(parameters=[*shared.parameters.values(), *own])

    # What a method implements

    def _grow(self, trees: list[Group]) -> None:
        """Sample further turns with `_sample`. The first turn is already sampled and graded."""

    def _assign_credit(self, trees: list[Group]) -> None:
        """Set `credit`, `advantage` and `objective` on the attempts, and record the method's metrics."""
        raise NotImplementedError

    def _pair_loss(self, preferred: Tensor, rival: Tensor) -> tuple[Tensor, dict[str, float]]:
        """For a method that sets `rival`: the mean loss, and metrics, of pairs with these scores.

        A score is the mean over an attempt's tokens of `log pi - log pi_ref`. Both have the shape (pairs,).
        """
        raise NotImplementedError

    # What a method calls

    def _ask_policy(self, conversations: Sequence[list[dict[str, str]]]) -> list[str | None]:
        """One ungraded reply from the policy to each conversation, in one round across all ranks."""
        # A base model that trains on plain text does not stop at the end of its chat template's turn.
        plain = end_of_turn(self._tokenizer) not in (None, *self.eos_token_ids)
        prompts = [self._text.as_prompt(conversation, self._context_limit, plain) for conversation in conversations]
        with swapped(self, chat_template_kwargs=self.chat_template_kwargs | {"enable_thinking": False}):
            groups = [Group({}, p, ids) for p, ids in zip(prompts, self._sampler.tokenize(prompts), strict=True)]
        samples = self._ranks.concatenate(self._sampler.sample(groups, 1))
        return [as_text(sample.completion).strip() or None for sample in samples]

    def _sample(self, groups: Sequence[Group], size: int) -> None:
        """Fill each group with `size` graded attempts, in one round across all ranks."""
        if not groups:
            return
        with self._timed("sampling"):
            samples = self._ranks.concatenate(self._sampler.sample(groups, size))
        rows = list(zip((group for group in groups for _ in range(size)), samples, strict=True))
        with self._timed("grading"):
            grades = self._grader.grade(rows)
        for (group, sample), grade in zip(rows, grades, strict=True):
            group.attempts.append(Attempt(group, sample, grade))
            if group.parent:
                group.parent.retry = group

    def _compare(self, groups: Sequence[Sequence[Attempt]]) -> None:
        """Set GRPO's advantages within each list of attempts, from their credit and the shaping rewards."""
        groups = [attempts for attempts in groups if attempts]
        signals = [reward_matrix(attempts) for attempts in groups]
        for matrix, attempts in zip(signals, groups, strict=True):
            matrix[:, 0] = np.array([attempt.credit for attempt in attempts], dtype=np.float64)
        advantages = group_advantages(signals, self._weights, self.scale_rewards, self.multi_objective_aggregation)
        for attempts, values in zip(groups, advantages, strict=True):
            for attempt, value in zip(attempts, values.tolist(), strict=True):
                attempt.advantage = value

    # Sampling

    def _generate_and_score_completions(self, inputs: list[Task]) -> dict[str, Any]:
        size = self.num_generations if self.model.training else self.num_generations_eval
        self._scorer.decide_packing()
        trees = self._sample_trees(inputs, size)
        self._assign_credit(trees)
        self._report(trees)
        with self._timed("updating"):
            return {"generation": self._updater.prepare(trees)}

    def _sample_trees(self, inputs: list[Task], size: int) -> list[Group]:
        trees = self._plant(self._gather_tasks(inputs, size))
        with self._sampler.awake():
            self._sample(trees, size)
            self._grow(trees)
        return trees

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        is_sized = isinstance(dataloader.dataset, Dataset)
        rows = len(dataloader.dataset) * self.num_generations_eval if is_sized else sys.maxsize
        with swapped(self, _eval_rows_left=rows):
            return super().evaluation_loop(dataloader, *args, **kwargs)

    def _real_rows(self, inputs: list[Task], size: int) -> int:
        """How many of all ranks' rows are not padding. Call it once per batch."""
        rows = len(inputs) * self._ranks.count
        if not self.model.training:
            rows = min(rows, self._eval_rows_left)  # accelerate pads the last batch with rows from the first
            self._eval_rows_left -= rows
            self._tasks_in_batch = rows // size
        if rows % size != 0:
            raise ValueError(
                f"A batch of {rows} rows over all processes does not divide into groups of {size}. Change "
                "per_device_eval_batch_size or num_generations_eval."
            )
        return rows

    def _gather_tasks(self, inputs: list[Task], size: int) -> list[Task]:
        """TRL repeats each task `size` times and deals the copies to ranks. Recover each task once, on all ranks."""
        rows, first = self._real_rows(inputs, size), self._ranks.index * len(inputs)
        return self._ranks.concatenate([task for i, task in enumerate(inputs, first) if i % size == 0 and i < rows])

    def _plant(self, tasks: list[Task]) -> list[Group]:
        prompt_ids = self._ranks.map(self._check_and_tokenize, tasks)
        return [Group(task, task["prompt"], ids) for task, ids in zip(tasks, prompt_ids, strict=True)]

    def _check_and_tokenize(self, tasks: Sequence[Task]) -> list[Any]:
        checks.check_columns(tasks[0], self.reward_funcs, self.reward_func_names)
        for task in tasks:
            check_task(task, self.reward_funcs)
        prompt_ids = self._sampler.tokenize([task["prompt"] for task in tasks])
        checks.check_length(max(map(len, prompt_ids)), self.args)
        return prompt_ids

    def _check_datasets(self) -> None:
        """Check every task now, not days into the run. Streamed tasks are checked as they arrive."""
        evaluation = self.eval_dataset if isinstance(self.eval_dataset, dict) else {"": self.eval_dataset}
        for dataset in (self.train_dataset, *evaluation.values()):
            if isinstance(dataset, Dataset):
                self._ranks.map(partial(self._check_rows, dataset), range(len(dataset)))
        if isinstance(self.train_dataset, Dataset):
            checks.check_size(len(self.train_dataset), self.args)

    def _check_rows(self, dataset: Dataset, rows: Sequence[int]) -> list[None]:
        checks.check_columns(dataset[rows[0]], self.reward_funcs, self.reward_func_names)
        for row in rows:
            task = dataset[row]
            try:
                check_task(task, self.reward_funcs)
                if self.args.max_context_length is not None:
                    checks.check_length(len(self._sampler.tokenize([task["prompt"]])[0]), self.args)
            except ValueError as error:
                raise ValueError(f"Dataset row {row}: {error}") from error
        return []

    # Training

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        seconds = self._seconds["train"]
        started, counted = time.perf_counter(), sum(seconds.values())
        loss: Tensor = super().training_step(model, inputs, num_items_in_batch)
        seconds["updating"] += time.perf_counter() - started - (sum(seconds.values()) - counted)
        self._batches_into_step += 1
        if self.accelerator.sync_gradients:
            self._batches_into_step = 0
        return loss

    def _forget_step(self) -> None:
        super()._forget_step()
        self._planned.clear()
        self._batches_into_step = 0
        self._step_edges.abandon()

    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        is_dealt = isinstance(dataset, IterableDataset) and self._ranks.count > 1
        return super()._get_dataloader(WholeStream(dataset) if is_dealt else dataset, *args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """A streamed set is read whole, since only its length tells its last tasks from the padding after them."""
        dataset = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        dataset = self.eval_dataset if dataset is None else dataset
        if isinstance(dataset, IterableDataset):
            eval_dataset = Dataset.from_list(list(dataset))
        return super().get_eval_dataloader(eval_dataset)

    def _prepare_inputs(self, generation_batch: Any) -> dict[str, Any]:
        """Replaces TRL's method, which needs equal batches and would drop the rows left over."""
        if not self.model.training:
            generation = self._generate_and_score_completions(generation_batch)["generation"]
            return {"work": self._updater.plan(generation, 0, 1)[0]}
        size = self.args.steps_per_generation
        if self._buffered_inputs is None or self._step % (size * self.num_iterations) == 0:
            self._buffered_inputs = None  # free the last generation before sampling the next
            self._planned.clear()
            self._buffered_inputs = self._generate_and_score_completions(generation_batch)["generation"]
        if not self._planned:
            left_in_step = self.current_gradient_accumulation_steps - self._batches_into_step
            self._planned.extend(self._updater.plan(self._buffered_inputs, self._step % size, left_in_step))
        return {"work": self._planned.popleft()}

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        if return_outputs:
            raise ValueError(f"{type(self).__name__} does not support returning outputs.")
        if self.model.training:
            return self._updater.run(model, inputs["work"])
        with self._timed("updating"):
            loss = self._updater.run(model, inputs["work"])
        self._record_seconds()
        self._record({"loss": Mean(loss.item(), inputs["work"].totals.size(self.loss_type))})
        return loss

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, *args: Any, **kwargs: Any
    ) -> Any:
        with head_tiles_for(input_ids.device):
            if not self._scorer.packed:
                plain = super()._get_per_token_logps_and_entropies
                return plain(model, input_ids, attention_mask, logits_to_keep, *args, **kwargs)
            layers, support = self.model.config.num_hidden_layers, kwargs.get("sampling_mask")
            kind = partial(self._scorer.kind, multiple=self.pad_to_multiple_of or 1)
            with self.accelerator.autocast():
                return *packed_scores(model, layers, kind, input_ids, attention_mask, logits_to_keep, support), None
