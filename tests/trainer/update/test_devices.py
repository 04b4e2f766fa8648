"""Training away from the host's memory: on the GPU if there is one, and otherwise on a stand-in for it."""

import pytest
import torch
from peft import LoraConfig
from transformers import PrinterCallback

from tests import kit, methods
from tests.packing import families
from tests.second_device import GPUS, WrongDeviceError, accelerator
from tests.stack.setting import fix_samples
from trl_feedback.packing.flex import FlexTrieAttention


def build(name, model, folder, lora=False, **options):
    torch.manual_seed(0)
    peft = {"peft_config": LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)} if lora else {}
    trainer = methods.build(name, model, folder, peft, beta=0.1, max_tokens_per_pass=900, **options)
    trainer.remove_callback(PrinterCallback)
    return fix_samples(trainer)


def gradient_errors(folder, name, lora, precisions, family=None):
    """Against plain rows on the CPU, in float32."""
    model = families.save(folder / "model", family) if family else kit.save_tiny(folder / "model", "qwen3")
    errors = {}
    plain = build(name, model, folder / "cpu", lora, share_prefixes=False, skip_zero_advantage=False)
    expected = kit.flat(kit.train(plain))
    for precision in precisions:
        options = {"use_cpu": False, "bf16": precision == "bfloat16", "activation_checkpointing": True}
        with accelerator() as device:
            trainer = build(name, model, folder / precision, lora, **options)
            gradient = kit.flat(kit.train(trainer)).cpu()
            assert trainer.model.device == device and trainer.sharing.packed
        assert (trainer.sharing.kind is FlexTrieAttention) == bool(GPUS), "FlexAttention is not in use"
        errors[precision] = kit.relative_error(gradient, expected)
    return errors


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("name", methods.NAMES)
def test_the_gradient_is_that_of_plain_rows_on_the_cpu(tmp_path, name, lora):
    errors = gradient_errors(tmp_path, name, lora, ["float32", "bfloat16"])
    print(f"{name}: the gradients differ by {errors}")
    assert errors["float32"] < 1e-4 and errors["bfloat16"] < 0.05


@pytest.mark.parametrize("name", methods.NAMES)
def test_a_checkpoint_is_loaded_back_onto_the_device(tiny, tmp_path, name):
    options = {"use_cpu": False, "optim": "adamw_torch", "max_steps": 3, "save_strategy": "steps", "save_steps": 1}
    with accelerator():
        whole, resumed = (build(name, tiny, tmp_path, **options) for _ in range(2))
        expected = kit.train(whole)[-1]
        (gradient,) = kit.train(resumed, resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
        assert kit.relative_error(gradient, expected) < 1e-4


@pytest.mark.parametrize(
    "misuse",
    [
        lambda placed: placed + torch.ones(2),
        lambda placed: torch.cat([(2 * placed)[:1], placed.cpu()]),
        lambda placed: torch.ones(2)[placed.long()],
        lambda placed: torch.zeros(()).add_(placed.sum()),
        lambda placed: torch.nn.Linear(2, 2)(placed),
        lambda placed: placed.new_zeros(2).numpy(),
    ],
)
def test_the_stand_in_refuses_what_cuda_refuses(misuse):
    with accelerator() as device:
        placed = torch.ones(2).to(device)
        assert (placed[torch.tensor([0])] * torch.tensor(2.0)).cpu().numpy().tolist() == [2.0]
        with pytest.raises((RuntimeError, TypeError) if GPUS else WrongDeviceError):
            misuse(placed)
