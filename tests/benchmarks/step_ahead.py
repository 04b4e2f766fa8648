"""Sampling a step ahead, with a real vLLM server on one core and the trainer on another: its time, and its learning."""

import os
import tempfile
from pathlib import Path
from statistics import fmean, median

import torch
from scipy import stats
from transformers import PrinterCallback, TrainerCallback

from tests import kit
from tests.stack import gloo_transport
from tests.stack.launch import ENVIRONMENT, free_port
from tests.stack.server import serving_vllm

from .rig import clock, part_marks

WIDE = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 6}


def trained(model, url, reward, tasks, **options):
    """A run's log, with the seconds of each whole step."""
    ends = []

    class Watch(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(clock())

    options |= {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": url, "vllm_group_port": free_port()}
    with tempfile.TemporaryDirectory() as folder:
        trainer = kit.murphy(model, folder, reward, tasks, credit="own", optim="adamw_torch", **options)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(Watch())
        trainer.train()
    trainer.vllm_generation.vllm_client.close_communicator()
    return [
        log | {"step": end - last}
        for log, last, end in zip(trainer.state.log_history[1:], ends, ends[1:], strict=False)
    ]


def timing(model, url):
    options = {"max_steps": 8, "per_device_train_batch_size": 16, "max_completion_length": 48, "learning_rate": 1e-6}
    options["generation_kwargs"] = {"ignore_eos": True}
    plain, ahead = (trained(model, url, part_marks, kit.tasks(64), max_staleness=n, **options)[1:-1] for n in (0, 1))
    step, updating = (median(log[name] for log in plain) for name in ("step", "seconds/updating"))
    overlapped, longer = median(log["step"] for log in ahead), max(step - updating, updating)
    yield f"On-policy, a step takes {step:.2f} s: {step - updating:.2f} sampling and {updating:.2f} updating."
    yield f"A step ahead it takes {overlapped:.2f} s, {overlapped / longer:.2f}x the longer (target: at most 1.15x)."


def share_of_fourths(completion_ids, **_):
    return [fmean(token % 4 == 0 for token in ids) for ids in completion_ids]


def learning(model, url, seeds=range(1, 6)):
    options = {"max_steps": 30, "per_device_train_batch_size": 16, "max_completion_length": 4, "learning_rate": 1e-2}
    options |= {"generation_kwargs": None, "max_grad_norm": 1.0}
    means = {0: [], 1: []}
    for seed in seeds:
        for staleness, own in means.items():
            logs = trained(model, url, share_of_fourths, kit.tasks(4), max_staleness=staleness, seed=seed, **options)
            own.append(fmean(log["reward"] for log in logs))  # of the whole curve, since both reach 1
    gaps = [stale - fresh for fresh, stale in zip(*means.values(), strict=True)]
    error = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    fresh, stale = map(fmean, means.values())
    yield f"Mean reward over 30 steps, from about 0.25: {fresh:.3f} on-policy, and {stale:.3f} a step ahead."
    yield f"The difference is {fmean(gaps):+.3f} ± {error:.3f} over {len(gaps)} seeds."


if __name__ == "__main__":
    os.environ.update(
        {name: ENVIRONMENT[name] for name in ("GLOO_SOCKET_IFNAME", "VLLM_HOST_IP")}, NO_PROXY="127.0.0.1"
    )
    ours, theirs, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {ours})
    torch.set_num_threads(1)
    gloo_transport.use_in_trainer()
    for measure, sizes in ((timing, WIDE), (learning, {})):
        with tempfile.TemporaryDirectory() as scratch:
            saved = kit.save_tiny(scratch, **sizes)
            with serving_vllm(saved, Path(scratch, "server.log"), ["taskset", "-c", theirs]) as address:
                for line in measure(saved, address):
                    print(line, flush=True)
