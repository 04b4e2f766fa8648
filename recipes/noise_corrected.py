"""Train with noise-corrected GRPO, under a reward model or under a verifier that is flipped on purpose.

accelerate launch recipes/noise_corrected.py
accelerate launch recipes/noise_corrected.py --dataset_name gsm8k --max_steps 100
accelerate launch recipes/noise_corrected.py --false_positive_rate 0 --false_negative_rate 0   # uncorrected
accelerate launch recipes/noise_corrected.py --config recipes/configs/noise_corrected/gsm8k.yaml
"""

import sys
from dataclasses import dataclass, field
from typing import Any

from common import TaskArguments, average, parse, train_and_save, trainer_arguments
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from trl_feedback import NoiseCorrectedGRPOConfig, NoiseCorrectedGRPOTrainer
from trl_feedback.noise import FlippedVerifier
from trl_feedback.rewards import CodeReward, MathReward


@dataclass
class Arguments(TaskArguments):
    reward_model: str | None = field(default=None, metadata={"help": "The noisy verifier. Default: a flipped grader."})
    reward_model_dtype: str = field(
        default="auto",
        metadata={"help": "'auto' is the type it is stored in.", "choices": ["auto", "bfloat16", "float16", "float32"]},
    )
    flip_false_positive_rate: float = field(default=0.0, metadata={"help": "Without a reward model: flips to pass."})
    flip_false_negative_rate: float = field(default=0.0, metadata={"help": "Without a reward model: flips to fail."})
    calibration_tasks: int = field(default=0, metadata={"help": "Calibrate on this many tasks, kept from training."})
    audit: bool = field(default=False, metadata={"help": "Have the clean grader audit a share of the attempts."})
    test_timeout: float = field(default=6.0, metadata={"help": "Seconds for one test case."})


def reward_model(script: Arguments, args: NoiseCorrectedGRPOConfig) -> PreTrainedModel:
    """Given only its id, TRL would load it as it does the policy, in float32."""
    return AutoModelForSequenceClassification.from_pretrained(
        script.reward_model, num_labels=1, dtype=script.reward_model_dtype, trust_remote_code=args.trust_remote_code
    )


def main() -> None:
    script, args, model = parse("noise_corrected/demo.yaml", Arguments, NoiseCorrectedGRPOConfig)
    arguments = trainer_arguments(script, args, model)
    tasks = arguments["train_dataset"]
    clean: Any = MathReward()
    if "tests" in tasks.column_names:
        clean = CodeReward(timeout=script.test_timeout, all_or_nothing=True, allow_unisolated=script.allow_unisolated)
    flips = (script.flip_false_positive_rate, script.flip_false_negative_rate)
    if script.reward_model and any(flips):
        sys.exit("error: a reward model is not flipped. Set both --flip_ rates to 0.")
    if held := script.calibration_tasks:
        if "answer" not in tasks.column_names:
            sys.exit("error: --calibration_tasks needs gold answers to corrupt. For code, use --audit.")
        if held >= len(tasks):
            sys.exit(f"error: --calibration_tasks {held} leaves none of the {len(tasks)} tasks to train on.")
        arguments |= {"calibration_dataset": tasks.take(held), "train_dataset": tasks.skip(held)}
    args.reward_weights = args.reward_weights or [1.0, 0.0]  # the clean grader is only a measure
    verifier = reward_model(script, args) if script.reward_model else FlippedVerifier(clean, *flips, seed=args.seed)
    auditor = clean if script.audit else None
    trainer = NoiseCorrectedGRPOTrainer(reward_funcs=[verifier, clean], auditor=auditor, **arguments)
    true_reward = f"rewards/{clean.__name__}/mean"
    train_and_save(trainer, "noise/", true_reward)
    for label, metric in {"Raw": "noise/raw_reward", "Debiased": "noise/debiased_reward", "True": true_reward}.items():
        trainer.accelerator.print(f"{label} reward (mean over the logged steps): {average(trainer, metric)}")


if __name__ == "__main__":
    main()
