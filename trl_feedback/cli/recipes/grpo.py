"""The recipe of the baseline, plain GRPO."""

from trl import ModelConfig

from ...trainer.baseline import BaselineConfig, BaselineTrainer
from .inputs import graders_for, own_rewards, trainer_arguments
from .running import Run
from .settings import TaskArguments
from .summary import SOLVED_AT_FIRST

Arguments, Config = TaskArguments, BaselineConfig


def build(script: TaskArguments, args: BaselineConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    trainer = BaselineTrainer(reward_funcs=rewards or graders_for(script, arguments), **arguments)
    return Run(trainer, ("solved_within", "frac_reward_zero_std"), SOLVED_AT_FIRST)
