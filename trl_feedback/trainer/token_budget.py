"""Counts a run's sampled tokens, and with `max_sampled_tokens` makes them the measure of its length."""

from collections.abc import Callable
from functools import partial

from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..config import FeedbackConfig

_RESOLUTION = 10**6  # the steps that a schedule is built for, over which the share spent is laid


class TokenBudget(TrainerCallback):
    """The tokens of all attempts so far. All ranks hold the same trees, so all count the same.

    Args:
        log: Is given the count after each step.
    """

    def __init__(self, args: FeedbackConfig, log: Callable[[int], None]) -> None:
        self.spent = 0
        self._args, self._log = args, log

    @property
    def is_spent(self) -> bool:
        return self._args.max_sampled_tokens is not None and self.spent >= self._args.max_sampled_tokens

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._log(self.spent)
        if self.is_spent:  # it ends as transformers ends a run at `max_steps`, and logs the final count
            control.should_training_stop = True
            control.should_log |= args.logging_strategy == "steps"
            control.should_save |= args.save_strategy == "steps"
            control.should_evaluate |= args.eval_strategy == "steps"

    def schedule(self, create: Callable[[int], LRScheduler], max_steps: int) -> LRScheduler:
        """The learning rate's schedule, laid over the share of the tokens that earlier steps have spent.

        A warm-up that is given in steps stays in steps. If `max_steps` is nearer than the budget, its share counts.
        """
        warmup = int(self._args.warmup_steps)

        def factor(of_step: Callable[[int], float], step: int) -> float:
            share = min(max(self.spent / (self._args.max_sampled_tokens or 1), step / max_steps), 1.0)
            return of_step(step if step < warmup else warmup + round(share * _RESOLUTION))

        scheduler = create(warmup + _RESOLUTION)
        if isinstance(scheduler, LambdaLR):
            scheduler.lr_lambdas = [partial(factor, of_step) for of_step in scheduler.lr_lambdas]
        return scheduler


class TokenProgress(ProgressCallback):
    """transformers' progress bar, in tokens of the budget."""

    def __init__(self, budget: TokenBudget, total: int) -> None:
        super().__init__()
        self._budget, self._total = budget, total

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        if state.is_world_process_zero:
            done = min(self._budget.spent, self._total)
            self.training_bar = tqdm(total=self._total, initial=done, unit="token", dynamic_ncols=True)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        if self.training_bar is not None:
            self.training_bar.update(min(self._budget.spent, self._total) - self.training_bar.n)
