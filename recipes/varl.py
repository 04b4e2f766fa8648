"""Train with VARL on bug fixes, stories or Countdown-Code. The dataset's columns choose the domain.

accelerate launch recipes/varl.py
accelerate launch recipes/varl.py --dataset_name my_bug_fixes.jsonl --max_steps 100
accelerate launch --config_file recipes/accelerate/zero3.yaml recipes/varl.py \
    --config recipes/configs/varl/countdown.yaml
"""

from pathlib import Path

from trl_feedback.cli.recipes import main

if __name__ == "__main__":
    main("varl", demo=Path(__file__).parent / "configs/varl/demo.yaml")
