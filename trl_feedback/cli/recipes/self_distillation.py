"""Self-distillation's recipe."""

from trl import ModelConfig

from ...distillation.config import SelfDistillationConfig
from ...distillation.trainer import SelfDistillationTrainer
from .inputs import grader_for, own_rewards, trainer_arguments
from .running import Run
from .settings import TaskArguments
from .summary import SOLVED_AT_FIRST

Arguments, Config = TaskArguments, SelfDistillationConfig


def build(script: TaskArguments, args: SelfDistillationConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    trainer = SelfDistillationTrainer(reward_funcs=rewards or grader_for(script, arguments), **arguments)
    shares = SOLVED_AT_FIRST | {"distillation/share": "Attempts that the teacher taught"}
    return Run(trainer, ("solve_rate", "distillation/"), shares)
