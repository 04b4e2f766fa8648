"""Train with MulFeRL on maths or code tasks.

accelerate launch recipes/mulferl.py
accelerate launch recipes/mulferl.py --dataset_name gsm8k --max_steps 100
accelerate launch --config_file recipes/accelerate/zero3.yaml recipes/mulferl.py \
    --config recipes/configs/mulferl/qwen3-4b.yaml
"""

from pathlib import Path

from trl_feedback.cli.recipes import main

if __name__ == "__main__":
    main("mulferl", demo=Path(__file__).parent / "configs/mulferl/demo.yaml")
