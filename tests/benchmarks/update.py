"""The update on a full 8x8 tree: against the same rows through stock TRL's loss, and against InterP's part of it."""

import math
from functools import partial
from itertools import count, groupby

import torch
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from trl_feedback.engine.batches import collate
from trl_feedback.rollouts.tree import attempts_of

from .rig import Step, clock, fastest, main, part_marks, random_ids, with_shape


def ours(rig, task, attempt, feedback, **options):
    """The step, and how many tokens it put through the model."""
    trainer = rig.trainer(part_marks, kit.tasks(1), max_completion_length=attempt, **options)
    embedded = []
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, ids, __: embedded.append(ids[0].numel()))

    def run():
        seeds = count()
        embedded.clear()
        trainer._generate_single_turn = lambda rows, *_: (
            [random_ids(attempt, next(seeds), 1).tolist() for _ in rows],
            None,
            None,
        )
        return Step(with_shape(trainer, task, feedback))

    return fastest(rig, run, lambda step: step.update_seconds), sum(embedded)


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


def measure(rig, task=150, attempt=100, feedback=60):
    pruning = {"pruning": "inter", "pruning_budget": 2}
    ours(rig, task, attempt, feedback, **pruning)  # a warm-up, as the trials below are for stock TRL
    whole, packed_tokens = ours(rig, task, attempt, feedback)
    rows = attempts_of(whole.trees)
    stock = rig.trainer(part_marks, kit.tasks(1), (GRPOTrainer, GRPOConfig), max_completion_length=attempt)
    stock.current_gradient_accumulation_steps = 1
    sizes = (4, 8, 16, 32) if rig.on_gpu else (1, 2, 4, 8)
    stock_seconds(stock, rows[-1:], 1)
    trials = {size: fastest(rig, partial(stock_seconds, stock, rows[-sizes[-1] :], size), float) for size in sizes}
    best = min(trials, key=trials.get)
    shown = (f"{size}: {f'{time:.2f}' if time < math.inf else 'out of memory'}" for size, time in trials.items())
    yield f"Stock TRL, seconds by batch size: {', '.join(shown)}"
    seconds = fastest(rig, partial(stock_seconds, stock, rows, best), float)
    if seconds == math.inf:
        raise MemoryError(f"Stock TRL runs out of memory at batch size {best}, so there is no ratio to report.")
    error = kit.relative_error(whole.gradient, kit.gradient_of(stock.model).float().cpu())
    tokens = sum(len(row.group.prompt_ids) + len(row.sample.ids) for row in rows)
    yield (
        f"Update on {len(rows)} rows: {whole.update_seconds:.2f} s against {seconds:.2f} s at batch size {best}: "
        f"{seconds / whole.update_seconds:.2f}x (target 2.5x). Tokens: {packed_tokens} against {tokens}, "
        f"{tokens / packed_tokens:.2f}x. The gradients differ by {error:.1e}."
    )
    assert rig.bf16 or error < 1e-4
    del stock
    pruned, pruned_tokens = ours(rig, task, attempt, feedback, **pruning)
    yield (
        f"Update with InterP keeping 2 of 8: {pruned.update_seconds:.2f} s against {whole.update_seconds:.2f} s: "
        f"{whole.update_seconds / pruned.update_seconds:.2f}x (target 2.5x). Tokens: {pruned_tokens} against "
        f"{packed_tokens}, {packed_tokens / pruned_tokens:.2f}x."
    )


if __name__ == "__main__":
    main(measure)
