"""Peak memory and time of a whole step with one full 8x8 tree, and with ten. Each runs in a process of its own."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import torch

from tests import kit

from .rig import Step, exactly, fastest, main, part_marks, with_shape


def peak(rig, trees):
    task, attempt, feedback = (150, 100, 60) if rig.on_gpu else (32, 16, 16)
    trainer = rig.trainer(part_marks, kit.tasks(trees), gradient_accumulation_steps=trees, **exactly(attempt))
    # The optimizer's state exists from the second step on. Making it now gives one step the later steps' peak.
    for parameter in trainer.model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    trainer.create_optimizer().step()
    trainer.model.zero_grad()
    seconds = fastest(rig, lambda: Step(with_shape(trainer, task, feedback), keep_gradient=False).seconds, float)
    assert kit.last_log(trainer)["tree_size"] == 72
    most = (
        torch.cuda.max_memory_allocated() if rig.on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    return most / 2**30, seconds


def measure(rig):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        (usual, short), (large, long) = (processes.submit(peak, rig, trees).result() for trees in (1, 10))
    yield f"72 rows: {usual:.2f} GB. 720 rows: {large:.2f} GB, {large / usual:.2f}x (target: at most 1.2x)"
    yield f"The step takes {short:.1f} s and {long:.1f} s: {long / short:.1f}x (target: at most 10x)"


if __name__ == "__main__":
    main(measure)
