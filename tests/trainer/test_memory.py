"""A run that plainly cannot fit is refused before a weight is loaded."""

import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from tests import kit, methods
from trl_feedback import MurphyConfig
from trl_feedback.trainer import memory


@pytest.fixture(scope="module")
def seven_billion(tmp_path_factory):
    """Only the config of Llama 2's shape, which has 6,738,415,616 weights."""
    folder = tmp_path_factory.mktemp("large")
    AutoConfig.for_model("llama").save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("murphy", {}, r"at least 107\.8 GB .* has 80\.0 GB .* the optimizer: use optim='adamw_8bit', or use_peft"),
        ("mulferl", {}, r"134\.8 GB .*reference 27\.0"),
        ("distillation", {}, r"134\.8 GB .*teacher 27\.0"),
        ("varl", {}, r"default discriminator .* 6\.7B parameters. Name a smaller discriminator="),
    ],
)
def test_refusals_name_the_parts_and_the_setting(seven_billion, tmp_path, monkeypatch, name, options, message):
    monkeypatch.setattr(memory, "device_memory", lambda args: 80e9)
    with pytest.raises(ValueError, match=message):
        methods.build(name, seven_billion, tmp_path, optim="adamw_torch", **options)


@pytest.mark.parametrize("adapter", [None, LoraConfig(r=4, target_modules="all-linear"), LoraConfig(r=4)])
def test_the_estimate_is_what_a_step_really_holds(tiny, tmp_path, adapter):
    trainer = kit.murphy(tiny, tmp_path, trainer={"peft_config": adapter}, optim="adamw_torch", beta=0.1)
    size = memory.size_of(tiny, trainer.args, adapter)
    estimate = memory.footprint(size, trainer.args, memory.Division(), 0)
    (gradient,) = kit.train(trainer)
    held = [*trainer.model.parameters(), gradient, *(trainer.ref_model.parameters() if trainer.ref_model else ())]
    held += [state[key] for state in trainer.optimizer.state.values() for key in ("exp_avg", "exp_avg_sq")]
    assert sum(item.bytes for item in estimate.values()) == sum(tensor.nbytes for tensor in held)


def test_zero3_divides_the_state_and_vllm_takes_its_share(seven_billion, tmp_path):
    args = MurphyConfig(
        **kit.options(tmp_path, optim="adamw_torch", use_vllm=True, vllm_max_model_length=4096, bf16=True)
    )
    size = memory.size_of(seven_billion, args)
    items = memory.footprint(size, args, memory.Division(8, 8, 8, has_masters=True), 80e9)
    assert sum(item.bytes for item in items.values()) == pytest.approx(6_738_415_616 * 16 / 8 + 0.3 * 80e9)
    assert memory.vllm_needs(size, args) == 2 * 6_738_415_616 + 4096 * 2 * 32 * 4096 * 2


def test_a_loaded_adapter_is_counted_as_it_is(tiny, tmp_path):
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny), LoraConfig(r=4))
    size = memory.size_of(model, MurphyConfig(**kit.options(tmp_path)))
    assert (size.trained, size.weights) == model.get_nb_trainable_parameters()
