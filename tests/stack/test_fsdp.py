"""Two ranks under `recipes/accelerate/fsdp2.yaml`. `fsdp_on_cpu.py` lets Accelerate shard on a CPU."""

import pytest
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import read_rollouts

from .launch import run_cases
from .test_vllm import DIFFERENCE, ROUNDING

FIXED = """one_rank_solves_all accumulation lora clipped_entropy reward_model ragged_evaluation mulferl mulferl_lora
    varl varl_lora noise noise_lora agent distillation distillation_routed_lora gemma""".split()
VLLM = ("vllm", "vllm_lora", "vllm_distillation")
RESUMED = ("murphy", "mulferl", "varl", "noise", "distillation", "distillation_lora")


@pytest.fixture(scope="module")
def sharded(tiny, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp2")
    resuming = [f"{run}_{method}" for method in RESUMED for run in ("uninterrupted", "stopped", "resumed")]
    return folder, run_cases("fsdp2", tiny, folder, [*FIXED, *resuming, *VLLM], **models)


@pytest.mark.parametrize("case", FIXED)
def test_fsdp_changes_the_weights_as_one_process_does(alone, sharded, case):
    for rank in sharded[1][case]:
        assert kit.relative_error(rank["change"], alone[1][case][0]["change"]) < 1e-4


@pytest.mark.parametrize("method", RESUMED)
def test_fsdp_resumes_exactly(sharded, method):
    folder, results = sharded
    whole, stopped, resumed = (results[f"{run}_{method}"][0] for run in ("uninterrupted", "stopped", "resumed"))
    assert resumed["weights"].equal(whole["weights"]) and not stopped["weights"].equal(whole["weights"])
    assert read_rollouts(folder / f"{method}-parts").to_list() == read_rollouts(folder / f"{method}-whole").to_list()


def test_an_fsdp_checkpoint_holds_the_whole_model(sharded):
    saved = AutoModelForCausalLM.from_pretrained(sharded[0] / "murphy-whole" / "checkpoint-4")
    assert kit.flat(saved.parameters()).equal(sharded[1]["uninterrupted_murphy"][0]["weights"])


@pytest.mark.parametrize("case", VLLM)
def test_fsdp_gives_vllm_the_current_weights(sharded, case):
    assert all(step[DIFFERENCE] < ROUNDING for rank in sharded[1][case] for step in rank["logs"][:-1])
