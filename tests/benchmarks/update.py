"""The update on a full 8x8 tree: against the same rows through stock TRL's loss, and against InterP's part of it."""

import math
from functools import partial
from itertools import count, groupby

import torch
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from trl_feedback.rollouts.tree import attempts_of
from trl_feedback.trainer.update.batches import collate

from .rig import Step, clock, fastest, main, part_marks, random_ids, with_shape
from .timing import compared, in_turns


class Ours:
    """Keeps the last step, and how many tokens it put through the model."""

    def __init__(self, rig, task, attempt, feedback, **options):
        # The optimizer's step is not timed. One without state leaves a GPU's memory to stock TRL's batches.
        trainer = rig.trainer(part_marks, kit.tasks(1), max_completion_length=attempt, optim="sgd", **options)
        self._trainer, self._attempt = with_shape(trainer, task, feedback), attempt
        trainer.model.get_input_embeddings().register_forward_hook(self._count)

    def _count(self, _, inputs, __):
        self.tokens += inputs[0].numel()

    def seconds(self):
        seeds, self.tokens = count(), 0
        self._trainer._generate_single_turn = lambda rows, *_: (
            [random_ids(self._attempt, next(seeds), 1).tolist() for _ in rows],
            None,
            None,
        )
        self.step = Step(self._trainer)
        return self.step.update_seconds


def stock_seconds(trainer, rows, size):
    """Rows of one length are batched together, so nothing is padded. A size that does not fit takes for ever."""
    device, tokens = trainer.accelerator.device, sum(len(row.sample.ids) for row in rows)
    trainer.model.train().zero_grad()
    started = clock()
    for alike in (list(part) for _, part in groupby(rows, lambda row: row.group.turn)):
        for start in range(0, len(alike), size):
            batch = collate(alike[start : start + size], 0, None, False) | {"num_items_in_batch": torch.tensor(tokens)}
            try:
                trainer._compute_loss(trainer.model, {key: value.to(device) for key, value in batch.items()}).backward()
            except torch.OutOfMemoryError:
                return math.inf
    return clock() - started


def measure(rig, task=150, attempt=100, feedback=60, rounds=3):
    whole = Ours(rig, task, attempt, feedback)
    pruned = Ours(rig, task, attempt, feedback, pruning="inter", pruning_budget=2)
    in_turns(1, whole.seconds, pruned.seconds)  # a warm-up, as the trials below are for stock TRL
    rows = attempts_of(whole.step.trees)
    stock = rig.trainer(part_marks, kit.tasks(1), (GRPOTrainer, GRPOConfig), max_completion_length=attempt)
    stock.current_gradient_accumulation_steps = 1
    sizes = (4, 8, 16, 32) if rig.on_gpu else (1, 2, 4, 8)
    stock_seconds(stock, rows[-1:], 1)
    trials = {size: fastest(rig, partial(stock_seconds, stock, rows[-sizes[-1] :], size), float) for size in sizes}
    best = min(trials, key=trials.get)
    shown = (f"{size}: {f'{time:.2f}' if time < math.inf else 'out of memory'}" for size, time in trials.items())
    yield f"Stock TRL, seconds by batch size: {', '.join(shown)}"
    own, with_interp, theirs = in_turns(
        rounds, whole.seconds, pruned.seconds, partial(stock_seconds, stock, rows, best)
    )
    if math.inf in theirs:
        raise MemoryError(f"Stock TRL runs out of memory at batch size {best}, so there is no ratio to report.")
    error = kit.relative_error(whole.step.gradient, kit.gradient_of(stock.model).float().cpu())
    tokens = sum(len(row.group.prompt_ids) + len(row.sample.ids) for row in rows)
    yield (
        f"Update on {len(rows)} rows, against stock TRL at batch size {best}: {compared(own, theirs, 3.2)}. "
        f"Tokens: {whole.tokens} against {tokens}, {tokens / whole.tokens:.2f}x. The gradients differ by {error:.1e}."
    )
    assert rig.bf16 or error < 1e-4
    yield (
        f"Update with InterP keeping 2 of 8: {compared(with_interp, own, 2.5)}. "
        f"Tokens: {pruned.tokens} against {whole.tokens}, {whole.tokens / pruned.tokens:.2f}x."
    )


if __name__ == "__main__":
    main(measure)
