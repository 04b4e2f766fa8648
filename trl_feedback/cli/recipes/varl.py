"""VARL's recipe. The dataset's columns choose the domain."""

from dataclasses import dataclass

from trl import ModelConfig

from ...chat.choice import named_chat
from ...config import option
from ...records import Options
from ...rewards import PairwiseJudgeReward
from ...rewards.naming import load_named
from ...varl import SummaryFeatures, edit_distance, edit_shape, raw_text
from ...varl.config import VARLConfig
from ...varl.trainer import VARLTrainer
from .inputs import add_weights, grader_for, graders_for, kinds_of, own_rewards, trainer_arguments
from .running import Run
from .settings import TaskArguments
from .summary import SOLVED_AT_FIRST, print_a_contrast, print_a_repair

Config = VARLConfig
_SHOWN = ("pass_rate", "discriminator/accuracy", "discriminator/loss", "features/distance", "countdown/")
_SCORES = {
    "discriminator/human_score": "How human the discriminator finds the demonstrations",
    "discriminator/policy_score": "How human it finds the model's solved answers",
}
_MEASURES = ("rewards/edit_distance/mean", "rewards/PairwiseJudgeReward/mean")


@dataclass
class Arguments(TaskArguments):
    """The options that choose the discriminator, what it sees, and any judge."""

    discriminator: str | None = option(None, "Its model. Default: the policy's.")
    feature_map: str | None = option(None, "Your own feature map, as FILE.py:NAME or MODULE:NAME.")
    raw_text: bool = option(False, "The ablation with no feature map.")
    judge_model: str | None = option(None, "For stories, the judge and summariser: a model, or FILE.py:NAME.")
    judge_base_url: str | None = option(None, "Its endpoint. Without one, it runs locally.")
    judge_api_key_env: str | None = option(None, "The environment variable that holds that endpoint's key.")
    judge_thinking: bool = option(True, "Whether it may think aloud, where its chat template has a switch.")


def build(script: Arguments, args: VARLConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    parts: Options = {"reward_funcs": rewards} if rewards else _domain(script, arguments)
    if script.feature_map and script.raw_text:
        raise ValueError("--feature_map and --raw_text both choose what the discriminator sees. Use one.")
    if script.feature_map:
        parts["feature_map"] = load_named(script.feature_map, "--feature_map")
    if script.raw_text:
        parts["feature_map"] = raw_text
    trainer = VARLTrainer(discriminator=script.discriminator, **parts, **arguments)
    print_example = print_a_repair if args.max_turns > 1 else print_a_contrast
    return Run(trainer, (*_SHOWN, *_MEASURES), SOLVED_AT_FIRST | _SCORES, print_example)


def _domain(script: Arguments, arguments: Options) -> Options:
    """The verifier followed by any measures, and the feature map."""
    if "buggy" in arguments["train_dataset"].column_names:
        add_weights(arguments["args"], 1, [0.0])
        return {"reward_funcs": [grader_for(script, arguments), edit_distance], "feature_map": edit_shape}
    kinds = set(kinds_of(arguments))
    if kinds == {"writing"} and not (script.judge_model or script.environment_factory):
        raise ValueError("these tasks have no tests, so they need a judge. Pass --judge_model, or --reward_funcs.")
    if kinds & {"code", "countdown"} or not script.judge_model:
        return {"reward_funcs": graders_for(script, arguments)}
    url = script.judge_base_url
    key = script.judge_api_key_env if url else None
    chat = named_chat(script.judge_model, url, thinking=script.judge_thinking, local_max_tokens=256, api_key_env=key)
    judge = PairwiseJudgeReward(chat, "Which response is the better story?")
    return {"reward_funcs": [judge], "feature_map": SummaryFeatures(chat)}
