"""MulFeRL's recipe."""

from dataclasses import dataclass

from trl import ModelConfig

from ..chat.choice import named_chat
from ..engine.config import option
from ..engine.trainer import FeedbackTrainer
from ..mulferl import CriticFeedback, SlotTemplate, VerifierFeedback
from ..mulferl.config import MulFeRLConfig
from ..mulferl.trainer import MulFeRLTrainer
from ..retry.critic import Provider
from ..rewards import CodeReward
from ..rollouts.tree import Text
from ..support.naming import load_named
from .inputs import add_weights, grader_for, own_rewards, trainer_arguments
from .running import Run, average
from .settings import TaskArguments

Config = MulFeRLConfig
_FORMAT_WEIGHT = 0.1


@dataclass
class Arguments(TaskArguments):
    feedback_source: str = option(
        "auto",
        "Who gives feedback. 'auto' is the verifier for code and for --reward_funcs, and otherwise the policy.",
        choices=["auto", "verifier", "policy", "local", "endpoint"],
    )
    feedback_provider: str | None = option(None, "Your own provider, as FILE.py:NAME or MODULE:NAME.")
    feedback_model: str | None = option(None, "The local or endpoint model's name.")
    feedback_base_url: str | None = option(None, "The endpoint. Its key is OPENAI_API_KEY.")
    feedback_thinking: bool = option(True, "Whether that model may think aloud, where its chat template has a switch.")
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
    provider = _provider(script, explains=bool(script.reward_funcs) or isinstance(rewards[0], CodeReward))
    if render:
        add_weights(args, len(rewards), [_FORMAT_WEIGHT])
        rewards.append(slot.format_reward)
    trainer = MulFeRLTrainer(reward_funcs=rewards, feedback_provider=provider, **arguments)
    return Run(trainer, ("solve_rate", "feedback/requested", "feedback/leaked", "rescue_rate", "fco/loss"), _summarise)


def _as_chat(prompt: Text) -> Text:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def _provider(script: Arguments, explains: bool) -> Provider:
    """`explains` is whether the verifier can be expected to say what went wrong."""
    source = script.feedback_source
    if script.feedback_provider:
        if source != "auto":
            raise ValueError(f"--feedback_provider and --feedback_source {source} both give feedback. Use one.")
        return load_named(script.feedback_provider, "--feedback_provider")
    if source in ("local", "endpoint"):
        if not script.feedback_model:
            raise ValueError(f"--feedback_source {source} needs --feedback_model.")
        is_remote, url = source == "endpoint", script.feedback_base_url
        return CriticFeedback(named_chat(script.feedback_model, url, is_remote, script.feedback_thinking))
    return VerifierFeedback() if source == "verifier" or (source == "auto" and explains) else CriticFeedback()


def _summarise(trainer: FeedbackTrainer) -> None:
    print(f"Failed groups rescued (mean over the logged steps): {average(trainer, 'rescue_rate')}")
