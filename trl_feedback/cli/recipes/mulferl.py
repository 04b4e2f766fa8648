"""MulFeRL's recipe."""

from trl import ModelConfig

from ...mulferl.config import MulFeRLConfig
from ...mulferl.trainer import MulFeRLTrainer
from ...rewards import CodeReward
from .critics import CriticArguments, critic_for
from .inputs import graders_for, own_rewards, trainer_arguments
from .running import Run
from .summary import SOLVED_AT_FIRST, print_a_repair

Arguments, Config = CriticArguments, MulFeRLConfig


def build(script: CriticArguments, args: MulFeRLConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    rewards = rewards or graders_for(script, arguments)
    provider = critic_for(
        script, explains=bool(script.reward_funcs) or not rewards or isinstance(rewards[0], CodeReward)
    )
    if args.reward_weights and len(args.reward_weights) == len(rewards) + 1:  # the last is for the slot's form
        *args.reward_weights, args.slot_reward_weight = args.reward_weights
    trainer = MulFeRLTrainer(reward_funcs=rewards, feedback_provider=provider, **arguments)
    shown = ("solved_within", "feedback/requested", "feedback/leaked", "rescue_rate", "fco/loss")
    return Run(trainer, shown, SOLVED_AT_FIRST | {"rescue_rate": "Failed groups rescued"}, print_a_repair)
