"""Train with self-distillation on code tasks.

accelerate launch recipes/self_distillation.py
accelerate launch recipes/self_distillation.py --routed
"""

from pathlib import Path

from trl_feedback.cli.recipes import main

if __name__ == "__main__":
    main("self_distillation", demo=Path(__file__).parent / "configs/self_distillation/demo.yaml")
