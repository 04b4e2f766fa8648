"""Runs a recipe unchanged, and reports how its model was distributed."""

import runpy
import sys
from pathlib import Path

from transformers import Trainer

from .setting import skip_shared_memory_build

if __name__ == "__main__":
    skip_shared_memory_build()
    save_state = Trainer.save_state

    def report_and_save(trainer):
        plugin = trainer.accelerator.state.deepspeed_plugin
        print(f"ranks={trainer.accelerator.num_processes} stage={plugin and plugin.zero_stage}", flush=True)
        save_state(trainer)

    Trainer.save_state = report_and_save
    sys.argv.pop(0)
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
