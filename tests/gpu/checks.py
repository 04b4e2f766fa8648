"""One check of `make test-gpu`, in a process of its own: `checks.py NAME FOLDER`. It writes FOLDER/NAME.txt.

Without a GPU each check runs on the CPU's stand-ins, which is how the tests keep this file working.
"""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil
import torch
from packaging.version import Version
from transformers import AutoModelForCausalLM

from tests import kit, methods
from tests.benchmarks import memory, one_turn, tree_step, update
from tests.benchmarks.rig import Rig
from tests.stack.cases import sleep_by_forgetting
from tests.stack.launch import ROOT, free_port
from tests.stack.server import serving_vllm
from tests.streams import streaming
from tests.trainer.update.test_devices import gradient_errors
from tests.trl_compat.test_adapters import qlora as qlora_trainer
from trl_feedback.chat import LocalChat
from trl_feedback.packing import flex
from trl_feedback.trainer import memory as estimates

ON_GPU = torch.cuda.is_available()
RECIPES = {"murphy": [], "mulferl": [], "varl": ["--discriminator_warmup_steps", 0], "noise_corrected": []}


def gradients(folder):
    for name in methods.NAMES:
        error = gradient_errors(folder / name, name, lora=False, precisions=["bfloat16"])["bfloat16"]
        assert error < 0.05, f"{name}'s gradient differs from the CPU's in float32 by {error:.1e}"
        yield f"{name} {error:.1e}"


def flex_attention(folder):
    for dtype in (torch.float32, torch.bfloat16):
        device, plain = torch.device("cuda" if ON_GPU else "cpu"), flex.Variant(16, 8, 128)
        variants = [plain, plain._replace(has_window=True, softcap=2.0), plain._replace(has_sinks=True)]
        reason = next(filter(None, (flex.obstacle(variant, dtype, device) for variant in variants)), None)
        assert reason is None, reason
        yield f"outputs and gradients match in {dtype}"
    for family in ("gemma2", "gpt_oss"):  # windows with a cap, and with sinks
        error = gradient_errors(folder / family, "murphy", False, ["float32"], family)["float32"]
        assert error < 1e-3, f"{family}'s gradient differs from the CPU's by {error:.1e}"
        yield f"{family}'s gradient differs by {error:.1e}"


def vllm(folder):
    """Each step moves the weights so far that stale or lost ones would show in vLLM's log-probabilities."""
    options = {"use_vllm": True, "vllm_max_model_length": 512, "vllm_gpu_memory_utilization": 0.2, "num_retries": 2}
    options |= {"max_steps": 3, "learning_rate": 0.1, "generation_kwargs": None, "use_cpu": not ON_GPU}
    has_top_k = Version(version("vllm")).release >= (0, 28)  # before, TRL cannot normalise over the candidates
    options |= {"vllm_enable_sleep_mode": True, "top_k": 20 if has_top_k else 0} if ON_GPU else {}
    trainer = kit.murphy(kit.save_tiny(folder / "model", "qwen3"), folder, **options)
    if not ON_GPU:
        sleep_by_forgetting(trainer.vllm_generation)
    trainer.train()
    difference = max(step["sampling/sampling_logp_difference/mean"] for step in trainer.state.log_history[:-1])
    assert difference < 0.1, f"vLLM's log-probabilities differ from the trainer's by {difference:.2f} on average"
    yield f"log-probabilities differ by {difference:.3f} on average"
    if not has_top_k:
        yield "top_k was not run: it needs vLLM 0.28"


def set_up(folder):
    model, device = kit.save_tiny(folder / "model", "qwen3"), torch.device("cuda:0" if ON_GPU else "cpu")
    options = {"use_cpu": not ON_GPU, "bf16": True, "optim": "adamw_torch", "learning_rate": 1e-6}
    trainer = qlora_trainer(model, folder / "qlora", "bfloat16", **options)
    trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    before = kit.flat(trained)
    trainer.train()
    moved = (kit.flat(trained).cpu() != before.cpu()).float().mean().item()
    assert moved > 0.95, f"a step of 1e-6 moved only {moved:.0%} of a QLoRA adapter"
    yield f"a step of 1e-6 moves {moved:.0%} of a QLoRA adapter"

    critic, streams = LocalChat(model, max_tokens=2), set()

    def provider(prompts, **_):
        streams.add(torch.cuda.current_stream() if ON_GPU else None)
        return critic([[{"role": "user", "content": "Why?"}]] * len(prompts))

    trainer = streaming(kit.murphy(model, folder / "critic", trainer={"feedback_provider": provider}, **options))
    stream = torch.cuda.Stream() if ON_GPU else None
    with torch.cuda.stream(stream):
        trainer.train()
    assert streams == {stream}, "the critic's thread did not take the caller's stream"
    assert critic._model.device == device, f"the critic is on {critic._model.device}"
    yield f"the critic ran on {device}, on the caller's stream"

    parts = estimates.footprint(estimates.size_of(model, trainer.args), trainer.args, estimates.Division(), 0)
    estimate = sum(part.bytes for part in parts.values())
    peak = torch.cuda.max_memory_allocated() if ON_GPU else psutil.Process().memory_info().rss
    assert estimate <= peak, f"the estimate of {estimate} bytes is no lower bound: the run took {peak}"
    yield f"estimated {estimate / 1e6:.1f} MB of {peak / 1e6:.0f} MB used"


def recipes(folder):
    model = kit.save_tiny(folder / "model", "qwen3")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", "recipes/accelerate/zero3.yaml"]
    command += ["--num_processes", 1 if ON_GPU else 2, "--main_process_port", free_port()]
    command += ["-m", "tests.stack.run_recipe"]
    for name, flags in RECIPES.items():
        command += [f"recipes/{name}.py", "--model_name_or_path", model, "--output_dir", folder / name, *flags]
        command += ["--max_steps", 1, "--max_completion_length", 8, "--per_device_train_batch_size", 8]
        command += [
            "--entropy_coef",
            0.1,
            "--learning_rate",
            0.01,
            *([] if ON_GPU else ["--ddp_backend", "gloo", "--bf16", "true"]),
            "then",
        ]
    subprocess.run(list(map(str, command)), cwd=ROOT, check=True)
    for name in RECIPES:
        assert json.loads((folder / name / "set_up.json").read_text())["stage"] == 3, f"{name} did not use ZeRO-3"
        before, after = (
            AutoModelForCausalLM.from_pretrained(path, dtype="bfloat16") for path in (model, folder / name)
        )
        moved = (kit.flat(after.parameters()) - kit.flat(before.parameters())).abs().max().item()
        assert moved > 0 or (moved == 0 and name == "mulferl"), f"{name} moved the weights by {moved}"  # it solves none
        yield name


def qlora(folder):
    model, gradients = kit.save_tiny(folder / "model", "qwen3"), []
    for shares in (True, False):
        trainer = qlora_trainer(model, folder / str(shares), use_cpu=not ON_GPU, share_prefixes=shares, beta=0.1)
        gradients += kit.train(trainer)
    error = kit.relative_error(*gradients)
    assert error < 1e-2, f"the gradient with shared prefixes differs by {error:.1e}"
    yield f"the gradients differ by {error:.1e}"


def fsdp(folder):
    model = kit.save_tiny(folder / "model", "qwen3")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", "recipes/accelerate/fsdp2.yaml"]
    command += [
        "--num_processes",
        1 if ON_GPU else 2,
        "--main_process_port",
        free_port(),
        "-m",
        "tests.stack.run_recipe",
    ]
    for name, flags in {"whole": [], "lora": ["--use_peft"]}.items():
        command += ["recipes/murphy.py", "--model_name_or_path", model, "--output_dir", folder / name, *flags]
        command += ["--max_steps", 1, "--max_completion_length", 8, "--entropy_coef", 0.1, "--learning_rate", 0.01]
        command += [*([] if ON_GPU else ["--ddp_backend", "gloo", "--bf16", "true"]), "then"]
    subprocess.run(list(map(str, command)), cwd=ROOT, check=True)
    for name in ("whole", "lora"):
        assert json.loads((folder / name / "set_up.json").read_text())["stage"] == "fsdp", f"{name} did not use FSDP2"
        before, after = (
            AutoModelForCausalLM.from_pretrained(path)(torch.tensor([[5, 6]])) for path in (model, folder / name)
        )
        moved = (after.logits - before.logits).abs().max().item()
        assert moved > 0, f"{name} moved the logits by {moved}"
        yield name


def stale(folder):
    second = os.environ["SECOND_GPU"]
    if ON_GPU and not second:
        yield "not run: NCCL needs a second GPU for the server"
        return
    if not ON_GPU:
        from tests.stack import gloo_transport

        gloo_transport.use_in_trainer()
    model = kit.save_tiny(folder / "model", "qwen3")
    with serving_vllm(model, folder / "server.log", gpu=second if ON_GPU else "") as url:
        options = {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": url, "vllm_group_port": free_port()}
        options |= {"max_staleness": 1, "max_steps": 3, "learning_rate": 0.1, "generation_kwargs": None}
        trainer = kit.murphy(model, folder, use_cpu=not ON_GPU, **options)
        trainer.train()
        trainer.vllm_generation.vllm_client.close_communicator()
    logs = trainer.state.log_history[:-1]
    first, *later = (step["sampling/sampling_logp_difference/mean"] for step in logs)
    assert [step["sampling/staleness"] for step in logs] == [0, 1, 1], "the batches were not sampled a step ahead"
    assert first < min(0.02, *later), f"log-probabilities differ by {first:.3f} on-policy, and then by {later}"
    yield f"log-probabilities differ by {first:.3f} on-policy, and by {later[0]:.3f} a step ahead"


def benchmarks(folder):
    if ON_GPU:
        rig, shape = Rig(str(folder)), (150, 100, 60)
    else:
        rig, shape = Rig(str(folder), {"vocab_size": 400}), (15, 10, 6)
    yield str(rig)
    yield from memory.measure(rig)  # first, since it needs the card to itself
    yield from update.measure(rig, *shape, rounds=2)
    yield from tree_step.measure(rig, shape)
    yield from one_turn.measure(rig, attempt=shape[1], rounds=2)


if __name__ == "__main__":
    check, parent = sys.argv[1], Path(sys.argv[2])
    (parent / check).mkdir()
    with open(parent / f"{check}.txt", "w", buffering=1) as results:
        try:
            for line in globals()[check](parent / check):
                print(line, file=results)
        except Exception as error:
            print(f"{type(error).__name__}: {' '.join(str(error).split()):.300}", file=results)
            raise
