"""MURPHY's recipe."""

from trl import ModelConfig

from ...murphy.config import MurphyConfig
from ...murphy.trainer import MurphyTrainer
from .critics import CriticArguments, critic_for
from .inputs import graders_for, own_rewards, trainer_arguments
from .running import Run
from .summary import SOLVED_AT_FIRST, print_a_repair

Arguments, Config = CriticArguments, MurphyConfig


def build(script: CriticArguments, args: MurphyConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    rewards = rewards or graders_for(script, arguments)
    trainer = MurphyTrainer(reward_funcs=rewards, feedback_provider=critic_for(script), **arguments)
    return Run(trainer, ("solved_within", "repair_rate", "tree_size"), SOLVED_AT_FIRST, print_a_repair)
