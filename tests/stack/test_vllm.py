"""vLLM's log-probabilities match the trainer's only if it had the same context, weights and sampling settings."""

import copy

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import read_rollouts

from .cases import VLLM
from .launch import run_cases

DIFFERENCE = "sampling/sampling_logp_difference/max"
ROUNDING = 0.1  # colocated vLLM runs in bfloat16


@pytest.fixture(scope="module", params=["one colocate", "zero3 colocate", "one server", "zero3 server"])
def runs(request, tiny, tmp_path_factory):
    backend, mode = request.param.split()
    folder, cases = tmp_path_factory.mktemp("vllm"), [*VLLM, "vllm_cache"]
    if backend == "one":  # two ranks run every method
        cases = ["vllm", "vllm_lora", "vllm_lockstep", "vllm_cache"]
    if mode == "server":
        url = request.getfixturevalue("vllm_server")
        return folder, run_cases(backend, tiny, folder, [*cases, "vllm_ahead"], VLLM_URL=url, NO_PROXY="127.0.0.1")
    # In two launches, since each engine keeps its gigabyte of cache until the exit.
    launches = (run_cases(backend, tiny, folder, part) for part in (cases[:6], cases[6:]) if part)
    return folder, {case: ranks for results in launches for case, ranks in results.items()}


@pytest.mark.parametrize("case", VLLM)
def test_every_attempt_is_sampled_from_its_own_context_and_the_current_weights(runs, case):
    folder, results = runs
    if case not in results:
        pytest.skip("it runs on two ranks")
    rows = read_rollouts(folder / case)
    turns = [max(row["turn"] for row in rows if row["step"] == step) for step in (1, 2, 3)]
    calls = turns if case == "vllm_lockstep" else [1] * 3  # a stream only has TRL word its requests
    for rank in results[case]:
        assert rank["logs"][0]["sampling/streamed"] == (case != "vllm_lockstep")
        assert rank["events"] == [event for count in calls for event in ["sync_weights"] + ["generate"] * count]
        for step in rank["logs"][:-1]:
            assert step[DIFFERENCE] < ROUNDING
            assert step["sampling/importance_sampling_ratio/mean"] == pytest.approx(1, abs=0.05)
    first_replies = {tuple(row["completion_ids"]) for row in rows if row["turn"] == 1}
    assert len(first_replies) > 0.8 * sum(row["turn"] == 1 for row in rows)  # each attempt has a seed of its own
    assert max(turns) == (1 if case in ("vllm_varl", "vllm_noise", "vllm_distillation") else 3)
    assert results[case][0]["discriminator"].equal(results[case][-1]["discriminator"])


def test_stale_attempts_are_weighted_by_the_weights_that_sampled_them(runs, tiny):
    folder, results = runs
    if "vllm_ahead" not in results:
        pytest.skip("only a server samples a step ahead")
    log, ranks = list(read_rollouts(folder / "vllm_ahead")), results["vllm_ahead"]

    def replayed(is_corrected):
        versions = [AutoModelForCausalLM.from_pretrained(tiny)]
        for step in (1, 2, 3, 4):
            model, rows = copy.deepcopy(versions[-1]), [row for row in log if row["step"] == step]
            assert {row["policy_version"] for row in rows} == {max(step - 2, 0)}
            for row in rows:
                logps, sampled = (kit.logps(one, row, 0.6) for one in (model, versions[row["policy_version"]]))
                weights = (logps - sampled).exp().clamp(max=3).detach() if is_corrected else 1
                (-row["advantage"] * (weights * logps).sum() / sum(len(r["completion_ids"]) for r in rows)).backward()
            torch.optim.SGD(model.parameters(), lr=0.5).step()
            model.zero_grad()
            versions.append(model)
        return kit.flat(versions[-1].parameters()) - kit.flat(versions[0].parameters())

    assert (
        kit.relative_error(ranks[0]["change"], replayed(True))
        < 1e-3
        < 0.1
        < kit.relative_error(ranks[0]["change"], replayed(False))
    )
    assert [step["sampling/staleness"] for step in ranks[-1]["logs"][:-1]] == [0, 1, 1, 1]


def test_sleep_mode_pushes_weights_once_a_step_and_stale_weights_would_show(tiny, tmp_path):
    cases = ["vllm_sleep", "vllm_unsynchronised", "vllm_policy_critic", "vllm_interrupted", "vllm_rollout_func"]
    (sleeping,), (stale,), (critic,), (interrupted,), (own,) = run_cases("one", tiny, tmp_path, cases).values()
    assert own["events"].count("sync_weights") == 3 and max(step[DIFFERENCE] for step in own["logs"][:-1]) < ROUNDING
    assert interrupted["logs"][0][DIFFERENCE] < ROUNDING
    assert critic["events"] == ["sync_weights", "generate"] * 3
    assert "sampling/prefix_cache_hit_rate/critic" in critic["logs"][0]
    assert sleeping["events"] == ["sync_weights", "wake_up", "wake_up", "generate", "sleep"] * 3
    assert max(step[DIFFERENCE] for step in sleeping["logs"][:-1]) < ROUNDING
    assert stale["logs"][0][DIFFERENCE] < ROUNDING < 1 < stale["logs"][2][DIFFERENCE]


def test_seeded_requests_may_exceed_what_vllm_prefills_in_one_step(tiny, tmp_path):
    (rank,) = run_cases("one", tiny, tmp_path, ["vllm_crowded"])["vllm_crowded"]
    assert rank["logs"][0]["sampling/streamed"] and rank["logs"][0][DIFFERENCE] < ROUNDING


def test_a_retry_finds_its_parents_context_in_the_prefix_cache(runs):
    """Each task has one retry, so a hit in the second turn can only come from the first."""
    _, results = runs
    for step in results["vllm_cache"][0]["logs"][:-1]:
        assert step["tree_size"] == 5
    print("Prefix cache hit rates by turn:", results["vllm_cache"][0]["hit_rates"])
    assert all(rate > 0.5 for rate in results["vllm_cache"][0]["hit_rates"][1::2])


def test_agents_are_retried_on_two_sharded_ranks(tiny, models, tmp_path):
    first, second = run_cases("zero3", tiny, tmp_path, ["vllm_agent"], **models)["vllm_agent"]
    assert first["weights"].equal(second["weights"]) and first["logs"][0]["tools/call_frequency"] > 0
    assert any(row["turn"] == 2 and 0 in row["tool_mask"] for row in read_rollouts(tmp_path / "vllm_agent"))
