"""vLLM's log-probabilities match the trainer's only if it had the same context, weights and sampling settings."""

import pytest

from trl_feedback import read_rollouts

from .cases import VLLM
from .launch import run_cases

DIFFERENCE = "sampling/sampling_logp_difference/max"
ROUNDING = 0.1  # colocated vLLM runs in bfloat16


@pytest.fixture(scope="module", params=["one colocate", "zero3 colocate", "one server", "zero3 server"])
def runs(request, tiny, tmp_path_factory):
    backend, mode = request.param.split()
    folder = tmp_path_factory.mktemp("vllm")
    if mode == "server":
        url = request.getfixturevalue("vllm_server")
        return folder, run_cases(backend, tiny, folder, VLLM, VLLM_URL=url, NO_PROXY="127.0.0.1")
    return folder, run_cases(backend, tiny, folder, VLLM)


@pytest.mark.parametrize("case", VLLM)
def test_every_turn_is_one_request_from_its_own_context_and_the_current_weights(runs, case):
    folder, results = runs
    rows = read_rollouts(folder / case)
    turns = [max(row["turn"] for row in rows if row["step"] == step) for step in (1, 2, 3)]
    for rank in results[case]:
        assert rank["events"] == [event for count in turns for event in ["sync_weights"] + ["generate"] * count]
        for step in rank["logs"][:-1]:
            assert step[DIFFERENCE] < ROUNDING
            assert step["sampling/importance_sampling_ratio/mean"] == pytest.approx(1, abs=0.05)
    assert max(turns) == 3 or case in ("vllm_varl", "vllm_noise")


def test_sleep_mode_pushes_weights_once_a_step_and_stale_weights_would_show(tiny, tmp_path):
    results = run_cases("one", tiny, tmp_path, ["vllm_sleep", "vllm_stale"])
    (sleeping,), (stale,) = results.values()
    assert sleeping["events"] == ["sync_weights", "wake_up", "wake_up", *["generate"] * 3, "sleep"] * 3
    assert max(step[DIFFERENCE] for step in sleeping["logs"][:-1]) < ROUNDING
    assert stale["logs"][0][DIFFERENCE] < ROUNDING < 1 < stale["logs"][2][DIFFERENCE]
