"""MulFeRL's recipe."""

from dataclasses import dataclass

from trl import ModelConfig

from ..engine.config import option
from ..mulferl import SlotTemplate
from ..mulferl.config import MulFeRLConfig
from ..mulferl.trainer import MulFeRLTrainer
from ..rewards import CodeReward
from ..rollouts.tree import Text
from .critics import CriticArguments, critic_for
from .inputs import add_weights, grader_for, own_rewards, trainer_arguments
from .running import Run
from .summary import print_a_repair, retry_shares

Config = MulFeRLConfig
_FORMAT_WEIGHT = 0.1


@dataclass
class Arguments(CriticArguments):
    slot_prompt: str = option(
        "chat",
        "Ask a 'chat' or a 'base' model for the slot, and reward the format; or leave prompts alone.",
        choices=["chat", "base", "none"],
    )


def build(script: Arguments, args: MulFeRLConfig, model: ModelConfig) -> Run:
    rewards, slot = own_rewards(script), SlotTemplate(args.thinking_tag, args.feedback_tag)
    if script.slot_prompt == "chat":
        args.system_prompt = "\n\n".join(filter(None, [args.system_prompt, slot.instructions]))
    render = {"chat": _as_chat, "base": slot.for_base_model, "none": None}[script.slot_prompt]
    arguments = trainer_arguments(script, args, model, render)
    rewards = rewards or [grader_for(script, arguments)]
    provider = critic_for(script, explains=bool(script.reward_funcs) or isinstance(rewards[0], CodeReward))
    if render:
        add_weights(args, len(rewards), [_FORMAT_WEIGHT])
        rewards.append(slot.format_reward)
    trainer = MulFeRLTrainer(reward_funcs=rewards, feedback_provider=provider, **arguments)
    shown = ("solved_within", "feedback/requested", "feedback/leaked", "rescue_rate", "fco/loss")
    return Run(trainer, shown, retry_shares(args.max_turns) | {"rescue_rate": "Failed groups rescued"}, print_a_repair)


def _as_chat(prompt: Text) -> Text:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
