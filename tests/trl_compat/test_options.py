"""Every option of `GRPOConfig` works as in TRL or is refused by name. A new one fails here until it is placed."""

import builtins
import os
import re
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from accelerate.parallelism_config import ParallelismConfig
from transformers import AutoModelForCausalLM
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from tests.trainer.test_known_failures import sample_like_vllm
from trl_feedback import MurphyConfig
from trl_feedback.trainer.checks import check_options

TWO_STEPS = {"max_steps": 2, "num_iterations": 2, "learning_rate": 0.3}  # the second is off-policy
EVALUATED = {"eval_strategy": "steps", "eval_steps": 1, "max_steps": 2}
SAVED = {"save_strategy": "steps", "save_steps": 1, "max_steps": 3}
CORRECTED = {"top_k": 30, "generation_kwargs": None, "vllm_importance_sampling_correction": True}

# Each is one run of both trainers, which must end with the same weights, metrics and files.
AS_IN_TRL = {
    "adam": {
        "optim": "adamw_torch",
        "adam_beta1": 0.5,
        "adam_beta2": 0.9,
        "adam_epsilon": 0.01,
        "weight_decay": 0.1,
        "max_steps": 2,
    },
    "schedule": {
        "lr_scheduler_type": "cosine_with_min_lr",
        "lr_scheduler_kwargs": {"min_lr_rate": 0.3},
        "warmup_steps": 1,
        "max_steps": 3,
        "learning_rate": 0.02,
        "optim_args": "momentum=0.9",
        "max_grad_norm": 0.1,
    },
    "epochs": {
        "max_steps": -1,
        "num_train_epochs": 2,
        "shuffle_dataset": True,
        "seed": 3,
        "data_seed": 4,
        "per_device_train_batch_size": 16,
        "num_generations": 2,
    },
    "batches": {"generation_batch_size": 16, "gradient_accumulation_steps": 2, "average_tokens_across_devices": False},
    "reuse": {"steps_per_generation": 2, "max_steps": 2},
    "sampling": {
        "temperature": 0.7,
        "top_p": 0.9,
        "top_k": 30,
        "min_p": 0.02,
        "repetition_penalty": 1.2,
        "max_completion_length": 6,
        "mask_truncated_completions": True,
        "pad_to_multiple_of": 8,
    },
    "generation": {"generation_kwargs": {"min_new_tokens": 3}, "cache_implementation": "static", "use_cache": True},
    "model": {
        "model_init_kwargs": {"rms_norm_eps": 0.1},
        "disable_dropout": True,
        "trust_remote_code": True,
        "cast_lm_head_to_fp32": True,
        "chat_template_kwargs": {"greeting": "Hi. "},
        "tf32": False,
    },
    "checkpointing": {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}},
    "old checkpointing": {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": {"use_reentrant": False}},
    "compiled": {"torch_compile": True, "torch_compile_backend": "eager", "torch_compile_mode": None},
    "clipping": TWO_STEPS | {"epsilon": 0.01, "epsilon_high": 0.3, "delta": 1.1, "off_policy_mask_threshold": 0.01},
    "kl": TWO_STEPS
    | {
        "beta": 0.3,
        "use_bias_correction_kl": False,
        "sync_ref_model": True,
        "ref_model_sync_steps": 1,
        "ref_model_mixup_alpha": 0.3,
        "max_steps": 4,
    },
    "sapo": TWO_STEPS
    | {
        "loss_type": "sapo",
        "sapo_temperature_neg": 3.0,
        "sapo_temperature_pos": 2.0,
        "importance_sampling_level": "sequence",
    },
    "vespo": TWO_STEPS
    | {"loss_type": "vespo", "vespo_k_pos": 1.0, "vespo_lambda_pos": 1.5, "vespo_k_neg": 1.5, "vespo_lambda_neg": 1.0},
    "rewards": {
        "reward_weights": [2.0],
        "scale_rewards": "batch",
        "multi_objective_aggregation": "normalize_then_sum",
        "entropy_coef": 0.1,
    },
    "raised ratios": CORRECTED
    | {"vllm_importance_sampling_mode": "sequence_truncate", "vllm_importance_sampling_clip_min": 0.5},
    "truncated ratios": CORRECTED
    | {"vllm_importance_sampling_mode": "token_truncate", "vllm_importance_sampling_clip_max": 0.5},
    "capped ratios": CORRECTED
    | {"vllm_importance_sampling_mode": "token_truncate", "vllm_importance_sampling_cap": 0.5},
    "evaluation": EVALUATED
    | {
        "eval_delay": 2,
        "eval_on_start": True,
        "per_device_eval_batch_size": 4,
        "num_generations_eval": 2,
        "prediction_loss_only": True,
        "eval_do_concat_batches": False,
        "eval_accumulation_steps": 1,
        "include_for_metrics": ["loss"],
        "batch_eval_metrics": False,
        "eval_use_gather_object": False,
        "bf16_full_eval": True,
        "do_eval": True,
    },
    "best model": EVALUATED
    | SAVED
    | {
        "load_best_model_at_end": True,
        "metric_for_best_model": "reward",
        "greater_is_better": False,
        "save_total_limit": 2,
    },
    "saving": SAVED | {"save_only_model": True, "save_on_each_node": True, "enable_jit_checkpoint": False},
    "logging": {
        "logging_strategy": "steps",
        "logging_steps": 3,
        "logging_first_step": True,
        "max_steps": 3,
        "log_on_each_node": False,
        "logging_nan_inf_filter": False,
        "log_level": "warning",
        "log_level_replica": "error",
        "disable_tqdm": False,
        "run_name": "mine",
        "project": "mine",
        "skip_memory_metrics": True,
        "include_num_input_tokens_seen": "all",
        "torch_empty_cache_steps": 1,
    },
    "completions": {
        "log_completions": True,
        "num_completions_to_print": 1,
        "log_unique_prompts": True,
        "log_multimodal": False,
    },
    "loader": {
        "dataloader_drop_last": True,
        "dataloader_num_workers": 1,
        "dataloader_pin_memory": False,
        "dataloader_persistent_workers": True,
        "dataloader_prefetch_factor": 1,
        "dataloader_multiprocessing_context": "fork",
        "dataloader_in_order": False,
        "accelerator_config": {"non_blocking": True},
    },
    "unused by TRL": {
        "label_smoothing_factor": 0.1,
        "label_names": ["x"],
        "train_sampling_strategy": "sequential",
        "length_column_name": "number",
        "do_train": True,
        "do_predict": True,
        "local_rank": 0,
        "optim_target_modules": ["mlp"],
        "entropy_coef_min": 0.1,
        "entropy_coef_max": 0.5,
        "entropy_coef_delta": 0.1,
        "entropy_target": 1.0,
        "transformers_continuous_batching_config": {},
        "fsdp_config": None,
        "liger_kernel_config": {"rope": True},
    },
}

REFUSED = {
    "top_entropy_quantile": 0.2,
    "use_adaptive_entropy": True,
    "use_transformers_continuous_batching": True,
    "use_transformers_paged": True,
    "remove_unused_columns": True,
    "fsdp": True,
    "ddp_static_graph": True,
    "auto_find_batch_size": True,  # by TRL
}

# A test of its own, which names the option.
ELSEWHERE = {
    "trl_compat/test_options.py": (
        "neftune_noise_alpha parallelism_config ignore_data_skip "
        "restore_callback_states_from_checkpoint full_determinism debug fp16 fp16_full_eval"
    ),
    "trainer/test_resume.py": "resume_from_checkpoint",
    "trainer/update/test_devices.py": "use_cpu bf16",
    "packing/test_families.py": "router_aux_loss_coef",
    "trl_compat/test_episodes.py": "max_tool_calling_iterations",
    "kit.py": "output_dir",
    "trainer/test_trackers.py": "report_to",
    "trainer/publish.py": "push_to_hub hub_token hub_strategy",
    "stack/launch.py": "deepspeed",  # given to the launcher, which builds the same plugin
    "stack/setting.py": "ddp_backend ddp_timeout",
    "stack/cases.py": (
        "ds3_gather_for_generation use_vllm vllm_mode vllm_model_impl vllm_server_base_url "
        "vllm_group_port vllm_max_model_length ddp_find_unused_parameters ddp_bucket_cap_mb "
        "ddp_broadcast_buffers"
    ),
}

# These need a service or hardware that the tests lack. They only configure what TRL or transformers builds, and the
# test is that they reach it as they do from stock TRL.
FOR_VLLM = {
    "vllm_enable_sleep_mode": True,
    "vllm_structured_outputs_regex": "a+",
    "vllm_server_host": "127.0.0.2",
    "vllm_server_port": 1,
    "vllm_server_timeout": 2.0,
    "vllm_gpu_memory_utilization": 0.1,
    "vllm_tensor_parallel_size": 1,
}
FOR_SERVICES = {
    "hub_model_id": "a/b",
    "hub_private_repo": True,
    "hub_always_push": True,
    "hub_revision": "a",
    "trackio_space_id": "a/b",
    "trackio_bucket_id": "a/c",
    "trackio_static_space_id": "a/d",
    "log_completions_hub_repo": None,
    "use_liger_kernel": True,
}


def test_every_option_has_a_place():
    placed = {name for options in AS_IN_TRL.values() for name in options} | {*REFUSED, *FOR_VLLM, *FOR_SERVICES}
    for path, names in ELSEWHERE.items():
        source = (Path(__file__).parents[1] / path).read_text().rpartition("def test_every_option_has_a_place")[2]
        assert [name for name in names.split() if not re.search(rf"\b{name}\b", source)] == [], path
        placed |= set(names.split())
    assert sorted(set(GRPOConfig.__dataclass_fields__) - placed) == []


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return kit.save_tiny(tmp_path_factory.mktemp("model"), template="{{ greeting }}" + kit.CHATML)


def both(model, folder, **options):
    """Stock TRL's trainer, and then ours."""
    config = GRPOConfig(**kit.options(folder / "stock", **options))
    yield GRPOTrainer(model, kit.verifier, config, kit.tasks(8), kit.tasks(4, word="Test"))
    own = {"max_turns": 1, "skip_zero_advantage": False, "max_tokens_per_pass": 100}
    yield kit.murphy(
        model,
        folder / "ours",
        dataset=kit.tasks(8),
        trainer={"eval_dataset": kit.tasks(4, word="Test")},
        **own | options,
    )


def files(trainer):
    folder = Path(trainer.args.output_dir)
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return {name for name in names if not re.search(r"^_|trl_feedback_", name)}


def assert_alike(model, stock, ours):
    start = kit.flat(AutoModelForCausalLM.from_pretrained(model).parameters())
    changes = [kit.flat(trainer.model.parameters()) - start for trainer in (ours, stock)]
    assert kit.relative_error(*changes) < 1e-3 and files(ours) == files(stock)
    for actual, expected in zip(ours.state.log_history, stock.state.log_history, strict=True):
        for name in {"step", "epoch", "learning_rate", "grad_norm", "reward", "eval_reward"} & set(expected):
            assert actual[name] == pytest.approx(expected[name], rel=1e-3), name


@pytest.mark.parametrize("name", AS_IN_TRL)
def test_it_works_as_in_trl(model, tmp_path, name, monkeypatch):
    monkeypatch.setitem(vars(builtins), "__builtins__", vars(builtins))  # as an `eval` in their namespace leaves them
    trainers = []
    for trainer in both(model, tmp_path, **AS_IN_TRL[name]):
        if name.endswith("ratios"):
            sample_like_vllm(trainer, AutoModelForCausalLM.from_pretrained(model), shift=0.1)
        trainer.train()
        trainers.append(trainer)
    assert_alike(model, *trainers)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_by_name(tiny, tmp_path, name):
    with pytest.raises(ValueError, match=f"(?i){name}"):
        kit.murphy(tiny, tmp_path, **{name: REFUSED[name]})


def test_sharding_through_parallelism_config_is_refused(tmp_path):
    args = MurphyConfig(**kit.options(tmp_path))
    args.parallelism_config = ParallelismConfig(tp_size=2)
    with pytest.raises(ValueError, match="does not support parallelism_config"):
        check_options(args)


@pytest.mark.parametrize("dealing", [{"split_batches": True}, {"dispatch_batches": True}, {"even_batches": False}])
def test_other_ways_to_deal_batches_to_ranks_are_refused(tmp_path, monkeypatch, dealing):
    args = MurphyConfig(**kit.options(tmp_path, accelerator_config=dealing))
    monkeypatch.setattr(MurphyConfig, "world_size", 2)
    with pytest.raises(ValueError, match=next(iter(dealing))):
        check_options(args)


def test_resuming_with_the_data_from_its_start(model, tmp_path):
    options = SAVED | {"ignore_data_skip": True, "restore_callback_states_from_checkpoint": True}
    trainers = []
    for trainer in both(model, tmp_path, **options):
        trainer.train()
        trainer.train(f"{trainer.args.output_dir}/checkpoint-1")
        trainers.append(trainer)
    assert_alike(model, *trainers)


def test_options_that_change_the_whole_process(model, tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))
    try:
        trainers = both(model, tmp_path, full_determinism=True, debug="underflow_overflow")
        assert_alike(model, *[(trainer.train(), trainer)[1] for trainer in trainers])
    finally:
        torch.use_deterministic_algorithms(False)


def test_float16_is_as_near_to_trl_as_rounding_allows(model, tmp_path):
    gradients = []
    for trainer in both(model, tmp_path, fp16=True, fp16_full_eval=True):
        kit.script(trainer, lambda _, count: "ab" * count)
        gradients += kit.train(trainer)
    assert kit.relative_error(*gradients) < 0.02


def test_neftune_is_applied_to_plain_rows(tiny, tmp_path, caplog):
    trainers = [kit.murphy(tiny, tmp_path, neftune_noise_alpha=alpha) for alpha in (None, 5.0)]
    for trainer in trainers:
        kit.script(trainer, lambda _, count: "ab" * count)
    assert kit.relative_error(*(kit.train(trainer)[0] for trainer in trainers)) > 0.05
    assert "share_prefixes is off for this model because neftune_noise_alpha" in caplog.text


def test_options_of_services_reach_them_as_from_trl(model, tmp_path, monkeypatch):
    class Noted:
        def __init__(self, model, accelerator, processing_class, max_num_seqs, **options):
            self.options, self.return_sampling_mask, self.llm = options, False, Mock()

    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", Noted)
    options = FOR_VLLM | FOR_SERVICES | {"use_vllm": True, "vllm_importance_sampling_correction": False}
    stock, ours = both(model, tmp_path, **options)
    assert ours.vllm_generation.options == stock.vllm_generation.options
    assert {name: getattr(ours.args, name) for name in FOR_SERVICES} == FOR_SERVICES
