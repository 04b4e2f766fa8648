"""With fixed samples, two ranks under DDP and under ZeRO-3 do what one process does."""

import pytest

from tests import kit
from trl_feedback import read_rollouts

from .cases import ARCHITECTURES, FAMILIES, FIXED, ON_SECOND_DEVICE, ZERO
from .launch import run_cases

STREAMING = "stopped_while_streaming"  # first, since a sharded reward model that a case leaves behind forces lockstep
FAILING = ("failing_reward", "failing_reward_uncaught")


@pytest.fixture(scope="module", params=["ddp", "zero3"])
def together(request, tiny, models, tmp_path_factory):
    fixed = [case for case in FIXED if request.param == "zero3" or not case.startswith((*ARCHITECTURES, *FAMILIES))]
    folder, cases = tmp_path_factory.mktemp(request.param), [STREAMING, *fixed, *FAILING]
    results = run_cases(request.param, tiny, folder, cases, succeeds=False, **models)
    assert "failing_reward" in results, results.output[-8000:]
    return folder, results


@pytest.mark.parametrize("case", FIXED)
def test_weights_metrics_and_log_match_one_process(alone, together, case):
    if case not in together[1]:
        pytest.skip("DDP treats every architecture alike")
    (expected,), (first, second) = alone[1][case], together[1][case]
    assert first["weights"].equal(second["weights"]) and first["discriminator"].equal(second["discriminator"])
    assert first["discriminator"].allclose(expected["discriminator"], atol=1e-4)
    if case == "nothing_to_learn":
        assert first["change"].norm() == expected["change"].norm() == 0
    else:
        # Under SGD the change is the sum of the steps' gradients.
        assert kit.relative_error(first["change"], expected["change"]) < 1e-4
    for ours, theirs in zip(first["logs"][:-1], expected["logs"][:-1], strict=True):
        for name in theirs:
            if not any(part in name for part in ("second", "time", "runtime", "grad_norm")):
                assert ours[name] == theirs[name] or ours[name] == pytest.approx(theirs[name], rel=1e-3, abs=1e-5), name
    logs = [read_rollouts(folder / case).to_dict() for folder in (alone[0], together[0])]
    assert logs[0].pop("advantage") == pytest.approx(logs[1].pop("advantage"), abs=1e-3)
    assert {name for name in logs[0] if logs[0][name] != logs[1][name]} <= {"rewards", "credit"}


@pytest.fixture(scope="module")
def other_stages(tiny, tmp_path_factory):
    return run_cases("deepspeed", tiny, tmp_path_factory.mktemp("stages"), ZERO)


@pytest.mark.parametrize("case", ZERO)
def test_every_zero_stage_keeps_every_pass_also_with_offload(alone, other_stages, case):
    assert kit.relative_error(other_stages[case][1]["change"], alone[1][case][0]["change"]) < 1e-4


def test_ranks_exchange_only_tensors_that_are_on_the_device(tiny, models, alone, tmp_path):
    results = run_cases("ddp", tiny, tmp_path, [f"{case}_on_device" for case in ON_SECOND_DEVICE], **models)
    for case in ON_SECOND_DEVICE:
        assert kit.relative_error(results[f"{case}_on_device"][1]["change"], alone[1][case][0]["change"]) < 1e-4, case


def test_the_cases_have_the_shapes_that_they_are_named_for(alone):
    def first_step(case):
        return [row for row in read_rollouts(alone[0] / case) if row["step"] == 1]

    assert [row["solved"] for row in first_step("one_rank_solves_all")] == [True] * 4 + [False] * 20
    assert {row["tree"] for row in first_step("group_spans_ranks")} == {0}
    assert len(first_step("indivisible_rows")) == 41
    assert len(first_step("one_retry")) == 9


def test_mulferl_asks_once_per_failed_group_and_survives_pairs_on_one_rank(together):
    for step in together[1]["mulferl"][0]["logs"][:-1]:
        assert step["feedback/groups_seen"] == step["groups/turn_1/failed"] + step["groups/turn_2/failed"] > 0
    assert sorted(rank["pairs_in_first_step"] for rank in together[1]["mulferl_pairs_on_one_rank"]) == [0, 4]
    assert together[1]["mulferl_local_critic"][0]["logs"][0]["groups/turn_2/failed"] == 1


def test_a_ragged_evaluation_grades_each_attempt_once(alone, together):
    first, second = together[1]["ragged_evaluation"]
    assert first["graded"] + second["graded"] == alone[1]["ragged_evaluation"][0]["graded"]


def test_no_rank_plays_an_episode_that_is_thrown_away(together):
    first, second = (rank["episodes"] for rank in together[1]["agent"])
    assert first != second and first + second == len(read_rollouts(together[0] / "agent"))


def test_an_exception_on_one_rank_ends_all_ranks_with_that_error(together):
    first, second = together[1]["failing_reward"]
    assert "rank 1 failed" in first["error"] and "the grader broke here" in first["error"]
    assert second["error"] == "'the grader broke here'"
    assert "KeyError: 'the grader broke here'" in together[1].output


def test_while_streaming_an_error_or_an_interrupt_on_one_rank_stops_the_other(together):
    for rank in together[1]["stopped_while_streaming"]:
        broken, interrupted, collective = rank["errors"]
        assert "the grader broke here" in broken and interrupted == "KeyboardInterrupt()"
        assert "Set lockstep=True" in collective
