"""A whole two-turn MURPHY step, with the savings and without.

The first run samples freely. The others generate as usual but are steered to its tokens, so all do the same task.
"""

from collections import defaultdict
from itertools import count

import torch

from tests import kit
from trl_feedback import load_tasks
from trl_feedback.rewards import CodeReward
from trl_feedback.rollouts.tree import attempts_of
from trl_feedback.trl_compat.patching import swapped

from .rig import Step, exactly, fastest, main, part_marks, with_shape

ARMS = {
    "all savings": {},
    "shared prefixes only": {"skip_zero_advantage": False},
    "no savings": {"skip_zero_advantage": False, "share_prefixes": False},
}


def replay(trainer, trees):
    recorded = defaultdict(list)
    for attempt in attempts_of(trees):
        recorded[tuple(attempt.group.prompt_ids.tolist())].append(attempt.sample.ids.tolist())

    def generate(contexts, *args):
        wanted, steps = [recorded[tuple(ids)].pop(0) for ids in contexts], count()

        def steer(_, scores):
            step = next(steps)  # the inputs' width would not tell, since on an H100 TRL pads them
            tokens = [ids[min(step, len(ids) - 1)] for ids in wanted]
            chosen = torch.tensor(tokens, device=scores.device)[:, None]
            return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)

        plain = trainer.model.generate
        with swapped(trainer.model, generate=lambda **options: plain(**options, logits_processor=[steer])):
            return type(trainer)._generate_single_turn(trainer, contexts, *args)

    trainer._generate_single_turn = generate


def build(rig, shape, **options):
    if rig.is_random:  # a random model writes no code, so it gets full trees
        task, attempt, feedback = shape
        return with_shape(rig.trainer(part_marks, kit.tasks(1), **exactly(attempt), **options), task, feedback)
    tasks = load_tasks("tiny-python").shuffle(seed=0).select(range(2))
    return rig.trainer(CodeReward(), tasks, max_completion_length=64, gradient_accumulation_steps=2, **options)


def measure(rig, shape=(150, 100, 60)):
    steps = {}
    for name, options in ARMS.items():
        trainer = build(rig, shape, **options)

        def run(trainer=trainer):
            if steps:
                replay(trainer, steps["all savings"].trees)
            return Step(trainer)

        steps[name] = step = fastest(rig, run, lambda step: step.seconds)
        parts = ", ".join(f"{key[8:]} {value:.2f}" for key, value in step.metrics.items() if key.startswith("seconds/"))
        rows = attempts_of(step.trees)
        skippable = sum(row.advantage == 0 for row in rows)
        yield f"{name}: {step.seconds:.2f} s ({parts}); {len(rows)} rows, {skippable} with no advantage"
    plain = steps.pop("no savings")
    for name, step in steps.items():
        error = kit.relative_error(step.gradient, plain.gradient)
        yield f"Whole step, {name}: {plain.seconds / step.seconds:.2f}x (target 1.8x). Gradients differ by {error:.1e}."
        assert rig.bf16 or error < 1e-4


if __name__ == "__main__":
    main(measure)
