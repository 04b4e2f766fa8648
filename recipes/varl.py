"""Train with VARL on bug fixes, stories or Countdown-Code. The dataset's columns choose the domain.

accelerate launch recipes/varl.py
accelerate launch recipes/varl.py --dataset_name my_bug_fixes.jsonl --max_steps 100
accelerate launch --config_file recipes/accelerate/zero3.yaml recipes/varl.py \
    --config recipes/configs/varl/countdown.yaml
"""

import sys
from dataclasses import dataclass, field
from typing import Any

from common import TaskArguments, parse, train_and_save, trainer_arguments

from trl_feedback import VARLConfig, VARLTrainer
from trl_feedback.chat import ChatEndpoint, LocalChat
from trl_feedback.rewards import CodeReward, CountdownReward, PairwiseJudgeReward
from trl_feedback.varl import SummaryFeatures, edit_distance, edit_shape, raw_text


@dataclass
class Arguments(TaskArguments):
    discriminator: str | None = field(default=None, metadata={"help": "Its model. Default: the policy's."})
    raw_text: bool = field(default=False, metadata={"help": "The ablation with no feature map."})
    judge_model: str | None = field(default=None, metadata={"help": "For stories: the judge and summariser."})
    judge_base_url: str | None = field(default=None, metadata={"help": "Its endpoint. Without one, it runs locally."})
    test_timeout: float = field(default=6.0, metadata={"help": "Seconds for one test case."})


def domain(script: Arguments, columns: list[str]) -> tuple[list[Any], Any]:
    """The verifier followed by any measures, and the feature map."""
    sandbox: dict[str, Any] = {"timeout": script.test_timeout, "allow_unisolated": script.allow_unisolated}
    if "buggy" in columns:
        return [CodeReward(**sandbox), edit_distance], edit_shape
    if "tests" in columns:
        return [CodeReward(**sandbox)], None
    if "target" in columns:
        return [CountdownReward(**sandbox)], None
    if not script.judge_model:
        sys.exit("error: these tasks have no tests, so they need a judge. Pass --judge_model.")
    url = script.judge_base_url
    chat = ChatEndpoint(script.judge_model, url) if url else LocalChat(script.judge_model, max_tokens=256)
    return [PairwiseJudgeReward(chat, "Which response is the better story?")], SummaryFeatures(chat)


def main() -> None:
    script, args, model = parse("varl/demo.yaml", Arguments, VARLConfig)
    arguments = trainer_arguments(script, args, model)
    rewards, feature_map = domain(script, arguments["train_dataset"].column_names)
    args.reward_weights = args.reward_weights or [1.0] + [0.0] * (len(rewards) - 1)
    feature_map = raw_text if script.raw_text else feature_map
    trainer = VARLTrainer(
        reward_funcs=rewards, discriminator=script.discriminator, feature_map=feature_map, **arguments
    )
    measures = ("rewards/edit_distance/mean", "rewards/PairwiseJudgeReward/mean", "features/distance", "countdown/")
    train_and_save(trainer, "pass_rate", "discriminator/accuracy", "discriminator/loss", *measures)


if __name__ == "__main__":
    main()
