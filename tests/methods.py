"""One small run of each method, for the tests of what they all share."""

from tests import kit
from tests.mulferl.common import by_plan, planned
from trl_feedback import (
    MulFeRLConfig,
    MulFeRLTrainer,
    MurphyConfig,
    MurphyTrainer,
    NoiseCorrectedGRPOConfig,
    NoiseCorrectedGRPOTrainer,
    SelfDistillationConfig,
    SelfDistillationTrainer,
    VARLConfig,
    VARLTrainer,
)

NAMES = ("murphy", "mulferl", "varl", "noise", "distillation")
PRIVATE = "kept-private"  # in every task's hidden tests and demonstration


def build(name, model, folder, trainer=None, **options):
    options, arguments = kit.options(folder, **{"max_steps": 2} | options), trainer or {}
    private = {"hidden_tests": [[f"assert '{PRIVATE}'"]] * 4, "demonstration": [f"Dear reader, {PRIVATE}."] * 4}
    tasks = kit.tasks(**private)
    if name == "murphy":
        return MurphyTrainer(model, kit.verifier, MurphyConfig(**options), tasks, **arguments)
    if name == "mulferl":
        hint = {"feedback_provider": lambda prompts, **_: ["Look again!"] * len(prompts)}
        config = MulFeRLConfig(**{"slot_prompt": "none"} | options)
        return MulFeRLTrainer(model, by_plan, config, planned("FC", "FS", "C", "F"), **arguments | hint)
    if name == "varl":
        return VARLTrainer(model, kit.verifier, VARLConfig(**options, discriminator_warmup_steps=1), tasks, **arguments)
    if name == "distillation":
        return SelfDistillationTrainer(model, kit.verifier, SelfDistillationConfig(**options), tasks, **arguments)
    config = NoiseCorrectedGRPOConfig(**options, reward_threshold=0.5, false_positive_rate=0.2, false_negative_rate=0.1)
    return NoiseCorrectedGRPOTrainer(model, kit.verifier, config, tasks, **arguments)
