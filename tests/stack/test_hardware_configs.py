"""Each accelerate config takes a step of a paper-scale recipe, with a tiny model swapped in."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest
from transformers import AutoModelForCausalLM

from tests import kit

from .launch import ROOT, finish, free_port, started

# Ranks, and the stage of ZeRO.
EXPECTED = {"single_gpu": (1, None), "zero2": (2, 2), "zero3": (2, 3), "multi_node": (2, 3), "fsdp2": (2, "fsdp")}
SMALL = "--dataset_name tiny-python --max_steps 1 --max_completion_length 8 --per_device_train_batch_size 4 "
SMALL += "--gradient_accumulation_steps 2 --num_retries 2 --entropy_coef 0.1 --learning_rate 0.01"


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "recipes" / "accelerate").iterdir()))
def test_a_step(tiny, tmp_path, name):
    launch = ["accelerate", "launch", "--config_file", f"recipes/accelerate/{name}.yaml", "--mixed_precision", "no"]
    launch += [
        "--main_process_ip",
        "127.0.0.1",
        "--main_process_port",
        free_port(),
        "--num_processes",
        EXPECTED[name][0],
    ]
    recipe = ["-m", "tests.stack.run_recipe", "recipes/murphy.py", "--config", "recipes/configs/murphy/olmo2-7b.yaml"]
    recipe += ["--model_name_or_path", tiny, "--output_dir", tmp_path, *SMALL.split()]
    recipe += [] if name == "single_gpu" else ["--ddp_backend", "gloo", "--ddp_timeout", 90]
    recipe += ["--use_vllm", "false"]  # test_paper_configs.py has it on
    machines = {tmp_path / f"{rank}.log": rank for rank in range(2 if name == "multi_node" else 1)}
    with ExitStack() as stack:
        runs = {
            log: stack.enter_context(started([*launch, "--machine_rank", n, *recipe], log))
            for log, n in machines.items()
        }
        for log, process in runs.items():
            output = finish(process, log)
            assert "Process group left open: False" in output
            assert output.count("FutureWarning: `torch.distributed.") <= 4  # once for each rank and collective
    report = json.loads((tmp_path / "set_up.json").read_text())
    assert (report["ranks"], report["stage"]) == EXPECTED[name]
    before, after = (kit.flat(AutoModelForCausalLM.from_pretrained(path).parameters()) for path in (tiny, tmp_path))
    assert (after - before).abs().max() == pytest.approx(0.01, rel=0.01)  # Adam's first step is the learning rate


def test_the_slurm_script_launches_each_node_with_its_rank(tmp_path):
    stand_ins = {
        "scontrol": "printf 'first\\nsecond\\n'",
        "srun": 'shift; SLURM_NODEID=0 "$@"; SLURM_NODEID=1 "$@"',
        "accelerate": "printf '%s|' \"$@\"; echo",
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_NODELIST": "n", "SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "8"}
    command = ["bash", ROOT / "recipes/slurm/train.sbatch", "recipes/murphy.py", "--run_name", "two $words"]
    output = subprocess.check_output(
        command, env=job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True, timeout=60
    )
    assert output.splitlines() == [
        f"launch|--machine_rank|{rank}|--config_file|recipes/accelerate/multi_node.yaml|--num_machines|2|"
        "--num_processes|16|--main_process_ip|first|--main_process_port|29500|recipes/murphy.py|--run_name|two $words|"
        "--resume_from_checkpoint|auto|"
        for rank in (0, 1)
    ]
