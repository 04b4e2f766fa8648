"""Train with MURPHY on code tasks.

accelerate launch recipes/murphy.py
accelerate launch recipes/murphy.py --dataset_name mbpp --max_steps 100
accelerate launch --config_file recipes/accelerate/zero3.yaml recipes/murphy.py \
    --config recipes/configs/murphy/olmo2-7b.yaml
"""

from pathlib import Path

from trl_feedback.cli.recipes import main

if __name__ == "__main__":
    main("murphy", demo=Path(__file__).parent / "configs/murphy/demo.yaml")
