"""The recipe for noise correction: under your own verifier, a reward model, or a grader that is flipped on purpose."""

from dataclasses import dataclass

from transformers import AutoModelForSequenceClassification, PreTrainedModel
from trl import ModelConfig

from ...config import option
from ...noise.config import NoiseCorrectedGRPOConfig
from ...noise.flipping import FlippedVerifier
from ...noise.trainer import NoiseCorrectedGRPOTrainer
from ...records import Options
from ...rewards.calling import RewardFunction, evident_verifier, name_of
from ...trainer.trainer import Reward
from .inputs import graders_for, own_rewards, reward_named, trainer_arguments
from .running import Run
from .settings import TaskArguments

Config = NoiseCorrectedGRPOConfig


@dataclass
class Arguments(TaskArguments):
    """The options that choose the noisy verifier, and how it is measured."""

    reward_model: str | None = option(None, "The noisy verifier. Default: a flipped grader, or your own reward.")
    reward_model_dtype: str = option(
        "auto", "'auto' is the type it is stored in.", choices=["auto", "bfloat16", "float16", "float32"]
    )
    flip_false_positive_rate: float = option(0.0, "Without a reward model: flips to pass.")
    flip_false_negative_rate: float = option(0.0, "Without a reward model: flips to fail.")
    calibration_tasks: int = option(0, "Calibrate on this many tasks, kept from training.")
    audit: bool = option(False, "Have the clean grader audit a share of the attempts.")
    auditor: str | None = option(None, "Your own auditor, as FILE.py:NAME or MODULE:NAME.")


def build(script: Arguments, args: NoiseCorrectedGRPOConfig, model: ModelConfig) -> Run:
    own = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    arguments |= _calibration_split(script, arguments)
    graders = own or graders_for(script, arguments, all_or_nothing=True)
    if not graders:  # the environment is the noisy verifier
        return Run(NoiseCorrectedGRPOTrainer(**arguments), ("noise/",), {"noise/raw_reward": "Raw reward"})
    names = list(map(name_of, graders))
    place = names.index(args.verifier) if args.verifier in names else evident_verifier(graders, [1.0] * len(graders))
    clean = graders[place or 0]
    noisy = _noisy_verifier(script, args, clean)
    metrics = {"Raw": "noise/raw_reward", "Debiased": "noise/debiased_reward"}
    rewards: list[Reward] = [*graders]
    if noisy is not None:
        if place is None:
            raise ValueError(f"Nothing says which of {names} is the clean grader. Name it with --verifier.")
        rewards.insert(0, noisy)
        # The clean grader is only a measure.
        args.reward_weights = args.reward_weights or [1.0, *(float(one is not clean) for one in graders)]
        metrics["True"], args.verifier = f"rewards/{name_of(clean)}/mean", "0"
    elif script.audit and not script.auditor:
        raise ValueError("--audit needs a clean grader beside the verifier. Name one with --auditor.")
    auditor = clean if script.audit else None
    if script.auditor:
        auditor = reward_named(script, script.auditor, "--auditor")
    if auditor is None and (args.audit_share, args.audit_decay) != (Config.audit_share, Config.audit_decay):
        raise ValueError("audit_share and audit_decay would have no effect without --audit or --auditor.")

    trainer = NoiseCorrectedGRPOTrainer(reward_funcs=rewards, auditor=auditor, **arguments)
    return Run(trainer, ("noise/", *metrics.values()), {metric: f"{label} reward" for label, metric in metrics.items()})


def _noisy_verifier(script: Arguments, args: NoiseCorrectedGRPOConfig, clean: RewardFunction) -> Reward | None:
    """A reward model or a flipped grader, or `None` if the user's own reward is the noisy one."""
    flips = (script.flip_false_positive_rate, script.flip_false_negative_rate)
    if script.reward_model and any(flips):
        raise ValueError("a reward model is not flipped. Set both --flip_ rates to 0.")
    if script.reward_model:
        return _reward_model(script, args)
    if script.reward_funcs and not any(flips):
        return None
    return FlippedVerifier(clean, *flips, seed=args.seed)


def _reward_model(script: Arguments, args: NoiseCorrectedGRPOConfig) -> PreTrainedModel:
    """Load the reward model in its own type. Given only its id, TRL would load it in float32."""
    return AutoModelForSequenceClassification.from_pretrained(
        script.reward_model, num_labels=1, dtype=script.reward_model_dtype, trust_remote_code=args.trust_remote_code
    )


def _calibration_split(script: Arguments, arguments: Options) -> Options:
    tasks, held = arguments["train_dataset"], script.calibration_tasks
    if not held:
        return {}
    if "answer" not in tasks.column_names:
        raise ValueError("--calibration_tasks needs gold answers to corrupt. For code, use --audit.")
    if held >= len(tasks):
        raise ValueError(f"--calibration_tasks {held} leaves none of the {len(tasks)} tasks to train on.")
    return {"calibration_dataset": tasks.take(held), "train_dataset": tasks.skip(held)}
