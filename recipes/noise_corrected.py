"""Train with noise-corrected GRPO, under a reward model or under a verifier that is flipped on purpose.

accelerate launch recipes/noise_corrected.py
accelerate launch recipes/noise_corrected.py --dataset_name gsm8k --flip_false_positive_rate 0.2 \
    --false_positive_rate 0.2
accelerate launch recipes/noise_corrected.py --false_positive_rate 0 --false_negative_rate 0   # uncorrected
accelerate launch recipes/noise_corrected.py --config recipes/configs/noise_corrected/gsm8k.yaml
"""

from pathlib import Path

from trl_feedback.cli.recipes import main

if __name__ == "__main__":
    main("noise_corrected", demo=Path(__file__).parent / "configs/noise_corrected/demo.yaml")
