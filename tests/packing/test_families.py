"""With each family, a packed tree has the gradient of plain transformers, run row by row."""

import copy
import logging

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.attention.flex_attention import flex_attention
from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.packing import flex
from trl_feedback.packing.attention import Options
from trl_feedback.packing.tree_attention import TrieAttention
from trl_feedback.packing.trie import Trie

from . import families

ROUTER = 0.5  # large enough to be a good part of the gradient


def trainer_for(model, folder, reward=kit.verifier, dataset=None, **options):
    options = {"num_retries": 2, "max_tokens_per_pass": 700} | options
    trainer = kit.murphy(model, folder, reward, dataset, {"processing_class": kit.tokenizer()}, **options)
    kit.script(trainer, lambda context, count: f"{kit.checksum(context.encode()) % 10**count}ab")
    return trainer


def plain_gradient(model, rows, router_coef=0.0):
    """DAPO's loss at the first step, and the mean of each row's own load-balancing loss."""
    tokens = sum(len(row["completion_ids"]) for row in rows)
    for row in rows:
        loss = -row["advantage"] * kit.logps(model, row).sum() / tokens
        if router_coef:
            ids = torch.tensor([(row["prompt_ids"] + row["completion_ids"])[:-1]])
            logits = model(ids, output_router_logits=True).router_logits
            loss += router_coef * load_balancing_loss_func(logits, logits[0].size(-1), 2) / len(rows)
        loss.backward()
    return kit.gradient_of(model)


@pytest.mark.parametrize("lora", [False, True], ids=["whole", "lora and checkpointing"])
@pytest.mark.parametrize("name", families.NAMES)
def test_the_gradient_is_that_of_plain_transformers(tmp_path, name, lora):
    model = families.build(name)
    if lora:
        targets = r"(?!.*(vision|visual)).*\.(q_proj|v_proj|in_proj|in_proj_qkv|in_proj_qkvz|out_proj)"
        model = get_peft_model(model, LoraConfig(r=4, target_modules=targets, init_lora_weights=False))
    plain, trainer = copy.deepcopy(model), trainer_for(model, tmp_path, activation_checkpointing=lora)
    (gradient,) = kit.train(trainer)
    coefficient = trainer.router_aux_loss_coef * trainer.aux_loss_enabled
    assert trainer.sharing.packed == (name not in families.UNSHARED)
    assert bool(coefficient) == (name in ("gpt_oss", "qwen3_moe", "mixtral", "qwen3_next"))
    assert kit.relative_error(gradient, plain_gradient(plain, read_rollouts(tmp_path), coefficient)) < 1e-5


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"share_prefixes": False, "max_tokens_per_pass": 200},
        {"max_tokens_per_pass": 5000, "pad_to_multiple_of": 16},
        {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "activation_checkpointing": True},
    ],
)
def test_the_routers_loss_does_not_depend_on_packing_or_passes(tmp_path, options):
    """No attempt has an advantage, so it is all that there is."""
    model = families.build("qwen3_next")
    plain, trainer = (
        copy.deepcopy(model),
        trainer_for(model, tmp_path, kit.always(0.0), router_aux_loss_coef=ROUTER, **options),
    )
    (gradient,) = kit.train(trainer)
    assert kit.relative_error(gradient, plain_gradient(plain, read_rollouts(tmp_path), ROUTER)) < 1e-5
    assert kit.last_log(trainer)["loss"] == pytest.approx(ROUTER * kit.last_log(trainer)["aux_loss"], rel=1e-3)


@pytest.mark.parametrize("name", ["olmo3", "gemma2", "gpt_oss", "qwen3_moe", "qwen3_5", "gemma4"])
def test_a_default_tree_puts_far_fewer_tokens_through_the_model(tmp_path, name):
    if name in families.UNSHARED:
        pytest.skip("this version of transformers gives a hybrid's convolution no way to take a prefix tree")
    model, counts = families.build(name), []
    dataset = kit.tasks(1).map(lambda _: {"prompt": [{"role": "user", "content": "Say something. " * 10}]})
    options = {"num_generations": 8, "num_retries": None, "max_tokens_per_pass": None, "max_completion_length": 40}
    trainer = trainer_for(model, tmp_path, dataset=dataset, skip_zero_advantage=False, **options)
    kit.script(trainer, lambda context, count: f"{count} {kit.checksum(context.encode()):35}")
    trainer._sharing_check.decide()
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    trainer.train()
    assert sum(len(row["prompt_ids"] + row["completion_ids"]) for row in read_rollouts(tmp_path)) > 2.5 * sum(counts)


def hide_the_window(model):
    model.model.layers[0].self_attn.sliding_window = None


def mix_in_the_last_token_but_one(model):
    model.model.embed_tokens.register_forward_hook(lambda _, __, x: x + torch.nn.functional.pad(x, (0, 0, 1, -1)))


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("olmo3", hide_the_window, "not given the sliding windows"),
        ("olmo3", mix_in_the_last_token_but_one, "packed and plain attention"),
        ("llama", None, "depends on the longest row"),
        ("bamba", None, "share_prefixes is off"),
    ],
)
def test_other_models_train_on_plain_rows_and_say_why_once(tmp_path, caplog, name, change, reason):
    sizes = {"llama": {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}}
    sizes["bamba"] = {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
    model = families.build(name) if change else kit.tiny_model(name, **sizes[name])
    if change:
        change(model)
    trainer = trainer_for(model, tmp_path, max_steps=2, max_turns=1)
    with caplog.at_level(logging.WARNING):
        assert kit.train(trainer)[0].any()
    assert not trainer.sharing.packed and caplog.text.count(reason) == 1


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("window", [None, 5, 200])
def test_flex_attention_agrees_with_the_blocks_on_windows_caps_and_sinks(monkeypatch, window):
    """Uncompiled, the kernel reads only the mask's function, so the lists of blocks are checked apart."""
    monkeypatch.setattr(flex, "_kernel", lambda: flex_attention)
    trie = Trie.of([np.array([*range(400), *[leaf] * 150], np.int32) for leaf in range(3)])
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, len(trie.ends), 16) for heads in (4, 2, 2))
    options, cpu = Options(0.0, 0.5, window, 1.5, torch.randn(4)), torch.device("cpu")
    attention = flex.FlexTrieAttention(trie, cpu)
    expected = TrieAttention(trie, cpu).attend(None, query, key, value, options)
    assert kit.relative_error(attention.attend(None, query, key, value, options), expected) < 1e-5

    mask = attention.mask(window)
    nodes = torch.arange(mask.shape[-1])
    blocks = mask.mask_mod(0, 0, nodes[:, None], nodes[None]).unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    is_listed = mask.to_dense()[0, 0].bool()
    assert (is_listed | ~blocks.any(3).any(1)).all() and is_listed[3, 0] == (window is None)
    for row, count in enumerate(mask.full_kv_num_blocks[0, 0]):
        assert all(blocks[row, :, column].all() for column in mask.full_kv_indices[0, 0, row, :count])
