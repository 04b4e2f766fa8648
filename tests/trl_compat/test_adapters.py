"""PEFT's variants with every trainer: each is exact, or refused by name."""

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from tests import kit, methods
from trl_feedback import read_rollouts
from trl_feedback.generation.loading import load_adapter

IDS = torch.arange(5, 25)[None]
VARIANTS = {
    "pissa": {"init_lora_weights": "pissa"},
    "olora": {"init_lora_weights": "olora"},
    "dora": {"use_dora": True},
    "rslora": {"use_rslora": True},
    "modules_to_save": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "dropout": {"lora_dropout": 0.5},
}


def lora(variant):
    return LoraConfig(r=4, target_modules=["q_proj", "down_proj"], task_type="CAUSAL_LM", **VARIANTS[variant])


@torch.no_grad()
def logits(model):
    return model.eval()(input_ids=IDS).logits


@pytest.mark.parametrize("wrapped", [False, True], ids=["config", "wrapped"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_policy_the_reference_and_the_teacher_all_start_as_the_base_model(tiny, tmp_path, variant, wrapped):
    base = AutoModelForCausalLM.from_pretrained(tiny)
    expected = logits(base)
    model, arguments = (get_peft_model(base, lora(variant)), {}) if wrapped else (tiny, {"peft_config": lora(variant)})
    trainer = methods.build("distillation", model, tmp_path, arguments, learning_rate=0.0, beta=0.1, max_steps=1)
    trainer.train()
    assert logits(trainer.model).allclose(expected, atol=1e-4) and kit.last_log(trainer)["kl"] < 1e-8
    whole = methods.build("distillation", tiny, tmp_path / "whole", learning_rate=0.0, max_steps=1)
    for one in (trainer, whole):
        kit.script(one, lambda _, count: "ab" * count)
        one.train()
    losses = [kit.last_log(one)["distillation/loss"] for one in (trainer, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "variant"),
    [*(("distillation", variant) for variant in VARIANTS), *((name, "pissa") for name in methods.NAMES[:4])],
)
def test_it_resumes_loads_and_is_trained_further(tiny, tmp_path, name, variant):
    def build(model, folder, adapter, **options):
        options = {"beta": 0.1, "save_strategy": "steps", "save_steps": 1, "learning_rate": 0.1} | options
        return methods.build(name, model, tmp_path / folder, adapter and {"peft_config": lora(variant)}, **options)

    whole = build(tiny, "whole", True)
    whole.train()
    whole.save_model()
    trained = logits(whole.model)
    assert not trained.allclose(logits(kit.tiny_model()), atol=1e-3)
    resumed = build(tiny, "resumed", True)
    resumed.train(f"{tmp_path}/whole/checkpoint-1")
    assert logits(resumed.model).allclose(trained, atol=1e-5)
    assert logits(load_adapter(f"{tmp_path}/whole", {})).allclose(trained, atol=1e-4)
    further = build(f"{tmp_path}/whole", "further", None)
    assert logits(further.model).allclose(trained, atol=1e-4)
    further.train()
    assert not logits(further.model).allclose(trained, atol=1e-4)
    assert variant == "dropout" or (further.state.log_history[0].get("kl") or 0) < 1e-8


def test_the_teacher_has_no_dropout(tiny, tmp_path):
    adapter = {"peft_config": LoraConfig(r=4, target_modules="all-linear", lora_dropout=0.5, init_lora_weights=False)}
    trainer = methods.build("distillation", tiny, tmp_path, adapter, max_steps=1)
    modes = []
    layer = trainer.model.base_model.model.model.layers[0].self_attn.q_proj
    for name in ("default", "teacher"):
        layer.lora_dropout[name].register_forward_hook(
            lambda module, *_, name=name: modes.append((name, module.training))
        )
    trainer.train()
    assert ("teacher", False) in modes and ("default", True) in modes and ("teacher", True) not in modes


def test_an_adapter_with_added_tokens_is_trained_further_with_its_own_tokenizer(tiny, tmp_path):
    tokenizer, model = kit.tokenizer(), AutoModelForCausalLM.from_pretrained(tiny)
    tokenizer.add_tokens(["Task"])
    model.resize_token_embeddings(len(tokenizer))
    first = kit.murphy(
        model,
        tmp_path / "first",
        trainer={"peft_config": lora("modules_to_save"), "processing_class": tokenizer},
        beta=0.1,
    )
    first.train()
    first.save_model()
    further = kit.murphy(f"{tmp_path}/first", tmp_path / "further", beta=0.1)
    assert logits(further.model).allclose(logits(first.model), atol=1e-5)
    further.train()
    assert len(tokenizer) - 1 in read_rollouts(tmp_path / "further")[0]["prompt_ids"]


@pytest.mark.parametrize(
    ("config", "options", "named"),
    [
        (LoraConfig(init_lora_weights="pissa_niter_4"), {}, "pissa_niter_4"),
        (LoraConfig(trainable_token_indices=[5]), {}, "trainable_token_indices"),
        (LoraConfig(bias="all"), {"beta": 0.1}, "bias='all'"),
        (PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"), {}, "PromptTuningConfig"),
    ],
)
def test_what_cannot_be_exact_is_refused(tiny, tmp_path, config, options, named):
    with pytest.raises(ValueError, match=f"does not support .*{named}"):
        kit.murphy(tiny, tmp_path, trainer={"peft_config": config}, **options)


def qlora(tiny, folder, dtype="float32", **options):
    quantized = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
    adapter = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    arguments = {"quantization_config": quantized, "peft_config": adapter}
    trainer = kit.murphy(tiny, folder, trainer=arguments, model_init_kwargs={"dtype": dtype}, **options)
    kit.script(trainer, lambda _, count: "ab" * count)
    return trainer


def test_qlora_shares_prefixes_with_the_gradient_of_plain_rows_on_any_cpu(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    shared, plain = (qlora(tiny, tmp_path, share_prefixes=share, beta=0.1) for share in (True, False))
    for trainer in (shared, plain):
        trainer.evaluate(kit.tasks(2))
    assert kit.relative_error(kit.train(shared)[0], kit.train(plain)[0]) < 1e-4 and shared.sharing.packed


def test_a_qlora_adapter_stays_in_float32(tiny, tmp_path):
    trainer = qlora(tiny, tmp_path, "bfloat16", bf16=True, learning_rate=1e-6, optim="adamw_torch")
    trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    before = kit.flat(trained)
    trainer.train()
    assert (kit.flat(trained) != before).float().mean() > 0.95
