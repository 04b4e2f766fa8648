from contextlib import contextmanager
from unittest.mock import patch

from datasets import Dataset

from tests import kit
from trl_feedback import MulFeRLConfig, MulFeRLTrainer
from trl_feedback.mulferl.fco import fco


def planned(*plans, **columns):
    """A task's plan gives its group's outcome at each turn: F(ailed), C(ontrastive), S(olved) or U(nscorable)."""
    prompts = [[{"role": "user", "content": f"Task {chr(97 + index)}: {plan}"}] for index, plan in enumerate(plans)]
    return Dataset.from_dict({"prompt": prompts, "plan": list(plans), **columns})


def hints(prompts, **_):
    return ["Look again."] * len(prompts)


def by_plan(completion_ids, plan, prefill=None, **_):
    """For real samples. It knows a later turn by its feedback, which `numbered_hints` writes."""
    turns = [1 + start.count("!") for start in prefill] if prefill else [1] * len(plan)
    outcomes = [steps[min(turn, len(steps)) - 1] for steps, turn in zip(plan, turns, strict=True)]
    mixed = [float(kit.checksum(ids) % 2) for ids in completion_ids]
    return [{"F": 0.25 * bit, "C": bit, "S": 1.0, "U": None}[o] for o, bit in zip(outcomes, mixed, strict=True)]


def numbered_hints():
    asked = {}

    def provider(prompts, trainer_state, **_):
        keys = [(trainer_state.global_step, str(prompt)) for prompt in prompts]
        asked.update({key: asked.get(key, 0) + 1 for key in keys})
        return ["Look again" + "!" * asked[key] for key in keys]

    return provider


def mulferl(model, folder, dataset, provider=None, reward=by_plan, trainer=None, **options):
    options = {"num_generations": 6, "per_device_train_batch_size": 6 * len(dataset), "slot_prompt": "none"} | options
    config = MulFeRLConfig(**kit.options(folder, **options))
    return MulFeRLTrainer(
        model, reward, config, dataset, feedback_provider=provider or numbered_hints(), **trainer or {}
    )


@contextmanager
def counting_pairs(trainer):
    """Gives a list that gets the step of every pair that this rank trains on."""
    steps = []

    def counted(solved, failed, **options):
        steps.extend([trainer.state.global_step] * len(solved))
        return fco(solved, failed, **options)

    with patch("trl_feedback.mulferl.trainer.fco", counted):
        yield steps
