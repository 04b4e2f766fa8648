"""The benchmarks' GPU workloads run here on a tiny model. They assert that gradients agree; no time is checked."""

from itertools import count

import pytest
import torch
from trl import GRPOTrainer

from tests import kit
from tests.benchmarks import memory, one_turn, tree_step, update
from tests.benchmarks.rig import QWEN3_1_7B, Rig
from tests.benchmarks.timing import compared, in_turns
from tests.second_device import accelerator


@pytest.fixture(params=["float32", "bfloat16"])
def rig(request, tmp_path):
    return Rig(str(tmp_path), {"vocab_size": 400}, on_gpu=False, bf16=request.param == "bfloat16")


def test_the_gpus_model_has_the_size_of_qwen3_1_7b(tmp_path):
    with torch.device("meta"):
        model = Rig(str(tmp_path), QWEN3_1_7B, bf16=True).model()
    assert (round(model.num_parameters() / 1e9, 2), model.dtype) == (1.72, torch.bfloat16)


def test_arms_take_turns_to_go_first_and_are_compared_within_a_round():
    clock = count(1)
    ours, theirs = in_turns(3, clock.__next__, lambda: 10 * next(clock))
    assert (ours, theirs) == ([1, 4, 5], [20, 30, 60])
    assert compared(ours, theirs, 2) == "4.00 s against 30.00 s: 12.00x (7.50 to 20.00; target 2x)"


def test_the_update_counts_its_tokens(rig):
    _, whole, pruned = update.measure(rig, task=15, attempt=10, feedback=6, rounds=2)
    assert f"against {8 * 25 + 64 * 41}," in whole and "InterP" in pruned
    assert float(whole.split()[-1].rstrip(".")) < (0.05 if rig.bf16 else 1e-4)  # the gradients' difference


@pytest.fixture
def small_card(tmp_path, monkeypatch):
    """Gives a GPU's rig, on which stock TRL runs out of memory above a number of rows."""

    def with_room_for(rows):
        def compute_loss(trainer, model, batch):
            if type(trainer) is GRPOTrainer and len(batch["advantages"]) > rows:
                raise torch.OutOfMemoryError
            return plain(trainer, model, batch)

        monkeypatch.setattr(GRPOTrainer, "_compute_loss", compute_loss)
        return Rig(str(tmp_path), {"vocab_size": 400}, on_gpu=True, bf16=False)

    plain = GRPOTrainer._compute_loss
    monkeypatch.setattr(Rig, "repeats", 2)
    with accelerator():
        yield with_room_for


def test_a_batch_size_that_does_not_fit_is_passed_over(small_card):
    trials, whole, _ = update.measure(small_card(4), task=15, attempt=10, feedback=6, rounds=2)
    assert trials.endswith("8: out of memory, 16: out of memory, 32: out of memory") and "at batch size 4:" in whole


def test_there_is_no_ratio_if_no_batch_size_fits(small_card):
    with pytest.raises(MemoryError, match="at batch size 4"):
        list(update.measure(small_card(3), task=15, attempt=10, feedback=6, rounds=2))


def test_the_gradients_difference_counts_many_small_entries():
    expected = torch.ones(2**24)
    expected[:64] = 2**13
    actual = expected.clone()
    actual[:64] = 0
    assert kit.relative_error(actual, expected) == pytest.approx((2**32 / (2**32 + 2**24 - 64)) ** 0.5, rel=1e-6)


def test_every_arm_of_the_tree_step_has_the_same_rows(rig, monkeypatch):
    for options in tree_step.ARMS.values():
        monkeypatch.setitem(options, "pad_to_multiple_of", 16)  # as TRL pads on an H100
    assert all("72 rows, 0 with no advantage" in line for line in list(tree_step.measure(rig, (15, 10, 6)))[:3])


def test_one_turn(rig):
    (line,) = one_turn.measure(rig, [(12, 1.0)], attempt=4, rounds=2)
    assert line.startswith("12-token prompts")


def test_the_memory_workload_grows_full_trees(rig):
    assert min(memory.peak(rig, trees=2)) > 0  # it asserts the trees' size
