"""ZeRO-3 beside a colocated vLLM that builds its model from transformers' classes, as it does for OLMo-2."""

import pytest
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import read_rollouts

from .cases import TRANSFORMERS_BACKEND
from .launch import run_cases
from .test_vllm import DIFFERENCE, ROUNDING


@pytest.fixture(scope="module")
def runs(tiny, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backend")
    return folder, run_cases("zero3", tiny, folder, TRANSFORMERS_BACKEND, **models)


def test_a_step_of_olmo2_has_the_gradient_of_plain_transformers(runs, models):
    folder, results = runs
    model = AutoModelForCausalLM.from_pretrained(f"{models['ARCHITECTURES']}/olmo2")
    rows = read_rollouts(folder / "olmo2_step")
    tokens = sum(map(len, rows["completion_ids"]))
    sum(-row["advantage"] * kit.logps(model, row).sum() / tokens for row in rows).backward()
    for rank in results["olmo2_step"]:
        assert rank["packed"] and rank["hook_calls"] > 0 and max(rows["turn"]) == 2
        assert kit.relative_error(rank["change"], -0.1 * kit.gradient_of(model)) < 1e-4
    print("OLMo-2 is served by", results["olmo2_step"][0]["served_by"])


def test_every_retry_has_a_slot(runs):
    assert [rank["slots"] for rank in runs[1]["olmo2_step"]] == [16, 16]  # 8 first attempts, 4 retries each


@pytest.mark.parametrize("case", [case for case in TRANSFORMERS_BACKEND if case != "olmo2_step"])
def test_vllm_follows_the_weights(runs, case):
    for rank in runs[1][case]:
        assert rank["change"].norm() > 0 and max(step[DIFFERENCE] for step in rank["logs"][:-1]) < ROUNDING
