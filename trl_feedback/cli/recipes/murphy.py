"""MURPHY's recipe."""

from trl import ModelConfig

from ...murphy.config import MurphyConfig
from ...murphy.trainer import MurphyTrainer
from .critics import CriticArguments, critic_for
from .inputs import graders_for, own_rewards, trainer_arguments
from .running import Run
from .summary import print_a_repair, retry_shares

Arguments, Config = CriticArguments, MurphyConfig


def build(script: CriticArguments, args: MurphyConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    rewards = rewards or graders_for(script, arguments)
    trainer = MurphyTrainer(reward_funcs=rewards, feedback_provider=critic_for(script), **arguments)
    shares = retry_shares(args.max_turns) | {"repair_rate": "Failures that a retry repaired"}
    return Run(trainer, ("solved_within", "repair_rate", "tree_size"), shares, print_a_repair)
