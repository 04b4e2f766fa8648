"""A saved adapter gives the logits that it gave in memory."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from tests import kit
from tests.evaluation.test_models import EXAM, greedy
from trl_feedback import Solver
from trl_feedback.generation.loading import load_adapter

IDS = torch.arange(5, 40)[None]
VARIANTS = {
    "lora": {},
    "pissa": {"init_lora_weights": "pissa"},
    "olora": {"init_lora_weights": "olora"},
    "dora": {"use_dora": True},
    "rslora": {"use_rslora": True},
    "dropout": {"lora_dropout": 0.5},
    "modules_to_save": {"modules_to_save": ["lm_head", "norm"]},
    "added tokens": {"added": 3},
    "added tokens, padded and saved": {"added": 3, "multiple": 64, "modules_to_save": ["embed_tokens", "lm_head"]},
    "added tokens, trained alone": {"added": 3, "trainable_token_indices": [262, 263]},
}


def save_trained(tiny, folder, added=0, multiple=None, **options):
    """Random steps stand for training."""
    torch.manual_seed(0)
    base, tokenizer = AutoModelForCausalLM.from_pretrained(tiny), kit.tokenizer()
    if added:
        tokenizer.add_tokens([f"<new{number}>" for number in range(added)])
        base.resize_token_embeddings(len(tokenizer), multiple, mean_resizing=False)
    model = get_peft_model(base, LoraConfig(r=4, lora_alpha=16, target_modules=["v_proj", "down_proj"], **options))
    for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
        parameter.data = parameter.data + 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_loads_exactly(tiny, tmp_path, name):
    model = save_trained(tiny, tmp_path, **VARIANTS[name])
    assert load_adapter(str(tmp_path), {})(IDS).logits.allclose(model(IDS).logits, atol=1e-5)
    results = Solver(tmp_path, kit.always(1), max_completion_length=6)(EXAM)
    assert [result.completion for result in results] == greedy(model)


def test_an_adapter_can_be_loaded_for_training(tiny, tmp_path):
    def trainable(model):
        return {name for name, parameter in model.named_parameters() if parameter.requires_grad}

    model = save_trained(tiny, tmp_path, modules_to_save=["lm_head"])
    assert trainable(load_adapter(str(tmp_path), {}, is_trainable=True)) == trainable(model)


def test_what_cannot_be_rebuilt_is_refused(tiny, tmp_path):
    save_trained(tiny, tmp_path, init_lora_weights="pissa_niter_2")
    with pytest.raises(ValueError, match=r"pissa_niter_2.*merge_and_unload"):
        Solver(tmp_path, kit.always(1))
    save_trained(tiny, tmp_path)
    config, deeper = tmp_path / "adapter_config.json", kit.save_tiny(tmp_path / "deeper", num_hidden_layers=3)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": deeper}))
    with pytest.raises(ValueError, match="does not fit its base model"):
        Solver(tmp_path, kit.always(1))


@pytest.mark.parametrize(
    ("options", "feature"),
    [
        (VARIANTS["pissa"], "init_lora_weights='pissa'"),
        (VARIANTS["olora"], "init_lora_weights='olora'"),
        (VARIANTS["dora"], "use_dora"),
        (VARIANTS["modules_to_save"], "modules_to_save"),
        (VARIANTS["added tokens"], "added tokens"),
        ({"alpha_pattern": {"v_proj": 2}}, "alpha_pattern"),
        ({"rank_pattern": {"v_proj": 2}}, "rank_pattern"),
    ],
)
def test_what_vllm_would_serve_otherwise_is_refused_before_it_starts(tiny, tmp_path, options, feature):
    save_trained(tiny, tmp_path, **options)
    with pytest.raises(ValueError, match=f"vLLM cannot serve .*{feature}.*transformers"):
        Solver(tmp_path, kit.always(1), backend="vllm")
