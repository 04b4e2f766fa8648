"""With one turn and one seed, MURPHY draws stock GRPO's samples and must take its gradient."""

import inspect
import re

import pytest
import torch
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from trl_feedback.trainer.update.objectives import LOSS_TYPES


def shaping(completion_ids, **_):
    return [None if len(ids) == 2 else len(ids) / 8 for ids in completion_ids]


def compare(tiny, tmp_path, ours=None, rewards=kit.verifier, trainer=dict, dataset=None, **options):
    dataset = dataset or kit.tasks(8)

    def run(build):
        torch.manual_seed(0)
        built = build()
        return built, kit.train(kit.move_reference(built) if built.ref_model else built)

    config = GRPOConfig(**kit.options(tmp_path / "stock", **options))
    stock, expected = run(lambda: GRPOTrainer(tiny, rewards, config, dataset, **trainer()))
    settings = options | {"max_turns": 1} | (ours or {})
    murphy, actual = run(lambda: kit.murphy(tiny, tmp_path, rewards, dataset, trainer(), **settings))
    assert len(actual) == len(expected) == options.get("max_steps", 1)
    assert max(map(kit.relative_error, actual, expected)) < 1e-5
    return stock, murphy


@pytest.mark.parametrize("beta", [0.0, 0.3])
@pytest.mark.parametrize("loss_type", LOSS_TYPES)
@pytest.mark.parametrize(
    "ours", [{}, {"max_tokens_per_pass": 70}, {"max_tokens_per_pass": 150, "share_prefixes": False}], ids=str
)
def test_each_loss_type(tiny, tmp_path, loss_type, beta, ours):
    options = {"per_device_train_batch_size": 6, "gradient_accumulation_steps": 2}
    _, murphy = compare(tiny, tmp_path, ours, loss_type=loss_type, beta=beta, **options)
    assert murphy.sharing.packed == ours.get("share_prefixes", True)


def test_every_loss_type_of_trl_is_covered():
    branches = re.findall(r"self\.loss_type (?:==|in) ([^:]+):", inspect.getsource(GRPOTrainer._compute_loss))
    assert set(re.findall(r'"(\w+)"', " ".join(branches))) == set(LOSS_TYPES)


@pytest.mark.parametrize("loss_type", ["dapo", "grpo", "bnpo"])
@pytest.mark.parametrize(
    ("accumulation", "per_generation", "iterations"), [(1, 1, 2), (2, 2, 3), (1, 3, 1), (4, 2, 1), (2, 3, 2), (3, 2, 2)]
)
def test_reuse_and_accumulation(tiny, tmp_path, loss_type, accumulation, per_generation, iterations):
    compare(
        tiny,
        tmp_path,
        {"max_tokens_per_pass": 120},
        dataset=kit.tasks(12),
        loss_type=loss_type,
        beta=0.1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=accumulation,
        steps_per_generation=per_generation,
        num_iterations=iterations,
        max_steps=4,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"scale_rewards": "batch"},
        {"scale_rewards": "none"},
        {"multi_objective_aggregation": "normalize_then_sum"},
        {"mask_truncated_completions": True, "max_completion_length": 4},
        {"mask_truncated_completions": True, "max_completion_length": 4, "loss_type": "grpo"},
        {"entropy_coef": 0.5},
        {"entropy_coef": 0.5, "loss_type": "dr_grpo"},
        {"importance_sampling_level": "sequence", "num_iterations": 2, "max_steps": 2, "loss_type": "grpo"},
        {"off_policy_mask_threshold": 1e-3, "num_iterations": 2, "max_steps": 2},
        {"temperature": 0.6, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.3},
        {"activation_checkpointing": True},
        {"pad_to_multiple_of": 8},
        {"cast_lm_head_to_fp32": True},
        {"beta": 0.2, "sync_ref_model": True, "ref_model_sync_steps": 1, "max_steps": 2},
    ],
    ids=str,
)
def test_other_options(tiny, tmp_path, options):
    options = {"reward_weights": [2.0, 0.5], "gradient_accumulation_steps": 2} | options
    compare(tiny, tmp_path, {"max_tokens_per_pass": 100}, [kit.verifier, shaping], **options)


def test_plain_text_prompts(tiny, tmp_path):
    compare(tiny, tmp_path, dataset=kit.tasks(4, chat=False))


def test_lora_with_its_adapter_off_as_reference(tiny, tmp_path):
    def lora():
        return {"peft_config": LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)}

    _, murphy = compare(tiny, tmp_path, trainer=lora, beta=0.3, activation_checkpointing=True)
    assert murphy.sharing.packed


def test_async_functions_and_reward_models(tiny, tmp_path):
    from transformers import AutoModelForSequenceClassification

    async def later(completion_ids, **_):
        return kit.verifier(completion_ids)

    model = AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=1)
    compare(tiny, tmp_path, rewards=[later, model, shaping])


def test_metrics_match(tiny, tmp_path):
    stock, murphy = compare(tiny, tmp_path, {"max_tokens_per_pass": 70}, [kit.verifier, shaping], beta=0.1)
    expected, actual = kit.last_log(stock), kit.last_log(murphy)
    assert set(expected) <= set(actual)
    for name in set(expected) - {"step_time"}:
        assert actual[name] == pytest.approx(expected[name], rel=1e-4, abs=1e-6), name
