"""Train with MulFeRL on maths or code tasks.

accelerate launch recipes/mulferl.py
accelerate launch recipes/mulferl.py --dataset_name gsm8k --max_steps 100
accelerate launch --config_file recipes/accelerate/zero3.yaml recipes/mulferl.py \
    --config recipes/configs/mulferl/qwen3-4b.yaml
"""

import sys
from dataclasses import dataclass, field
from typing import Any

from common import TaskArguments, average, parse, train_and_save, trainer_arguments

from trl_feedback import MulFeRLConfig, MulFeRLTrainer
from trl_feedback.chat import ChatEndpoint, LocalChat
from trl_feedback.mulferl import CriticFeedback, SlotTemplate, VerifierFeedback
from trl_feedback.rewards import CodeReward, MathReward


@dataclass
class Arguments(TaskArguments):
    feedback_source: str = field(
        default="auto",
        metadata={
            "help": "Who gives feedback. 'auto' is the verifier for code, and the policy for maths.",
            "choices": ["auto", "verifier", "policy", "local", "endpoint"],
        },
    )
    feedback_model: str | None = field(default=None, metadata={"help": "The local or endpoint model's name."})
    feedback_base_url: str | None = field(default=None, metadata={"help": "The endpoint. Its key is OPENAI_API_KEY."})
    slot_prompt: str = field(
        default="chat",
        metadata={
            "help": "Ask a 'chat' or a 'base' model for the slot, and reward the format; or leave prompts alone.",
            "choices": ["chat", "base", "none"],
        },
    )
    test_timeout: float = field(default=6.0, metadata={"help": "Seconds for one test case."})


def provider(script: Arguments, is_code: bool) -> Any:
    source = script.feedback_source
    if source in ("local", "endpoint"):
        if not script.feedback_model:
            sys.exit(f"error: --feedback_source {source} needs --feedback_model.")
        if source == "local":
            return CriticFeedback(LocalChat(script.feedback_model))
        return CriticFeedback(ChatEndpoint(script.feedback_model, script.feedback_base_url))
    return VerifierFeedback() if source == "verifier" or (source == "auto" and is_code) else CriticFeedback()


def main() -> None:
    script, args, model = parse("mulferl/demo.yaml", Arguments, MulFeRLConfig)
    slot = SlotTemplate(args.thinking_tag, args.feedback_tag)
    render = {"chat": slot.for_chat_model, "base": slot.for_base_model, "none": None}[script.slot_prompt]
    arguments = trainer_arguments(script, args, model, render)
    is_code = "tests" in arguments["train_dataset"].column_names
    rewards: list[Any] = [
        CodeReward(timeout=script.test_timeout, allow_unisolated=script.allow_unisolated) if is_code else MathReward()
    ]
    if render:
        rewards.append(slot.format_reward)
        args.reward_weights = args.reward_weights or [1.0, 0.1]
    trainer = MulFeRLTrainer(reward_funcs=rewards, feedback_provider=provider(script, is_code), **arguments)
    train_and_save(trainer, "solve_rate", "feedback/requested", "feedback/leaked", "rescue_rate", "fco/loss")
    trainer.accelerator.print(f"Failed groups rescued (mean over the logged steps): {average(trainer, 'rescue_rate')}")


if __name__ == "__main__":
    main()
