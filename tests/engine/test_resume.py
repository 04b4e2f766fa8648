import json

import pytest

from tests import kit
from trl_feedback import read_rollouts

STEPS = {"optim": "adamw_torch", "shuffle_dataset": True, "save_strategy": "steps", "save_steps": 1, "num_retries": 2}


@pytest.mark.parametrize(
    ("tasks", "options"),
    [
        (16, {}),
        (4, {}),
        (2, {}),
        (6, {"beta": 0.1, "gradient_accumulation_steps": 2, "per_device_train_batch_size": 4}),
        (8, {"num_iterations": 2}),
        (6, {"gradient_accumulation_steps": 2, "steps_per_generation": 1}),
    ],
    ids=["mid-epoch", "between epochs", "third epoch", "accumulation", "reuse", "short last step"],
)
def test_four_steps_equal_two_and_two(tiny, tmp_path, tasks, options):
    def build(folder):
        return kit.murphy(tiny, tmp_path / folder, dataset=kit.tasks(tasks), max_steps=4, **STEPS | options)

    whole = build("whole")
    whole.train()
    build("parts").train()
    resumed = build("parts")
    resumed.train(str(tmp_path / "parts" / "checkpoint-2"))
    assert kit.flat(resumed.model.parameters()).equal(kit.flat(whole.model.parameters()))
    assert read_rollouts(tmp_path / "parts").to_list() == read_rollouts(tmp_path / "whole").to_list()
    assert min(read_rollouts(tmp_path / "parts" / "_rollouts" / "superseded-1")["step"]) == 3


def test_a_save_that_was_cut_short_is_passed_over(tiny, tmp_path):
    whole = kit.murphy(tiny, tmp_path, max_steps=3, **STEPS)
    whole.train()
    (tmp_path / "checkpoint-3" / "trainer_state.json").write_text('{"global_st')
    (tmp_path / "checkpoint-2" / "trainer_state.json").unlink()
    resumed = kit.murphy(tiny, tmp_path, max_steps=3, **STEPS)
    with pytest.raises(ValueError, match="did not finish"):
        resumed.train(str(tmp_path / "checkpoint-3"))
    assert len(kit.train(resumed, resume_from_checkpoint=True)) == 2
    assert kit.flat(resumed.model.parameters()).equal(kit.flat(whole.model.parameters()))


@pytest.mark.parametrize(
    ("change", "message"),
    [(None, "has no trl_feedback_state.json"), ({"version": 99}, "format 99"), ({"method": "VARL"}, "saved by VARL")],
)
def test_missing_or_foreign_state_is_an_error(tiny, tmp_path, change, message):
    kit.murphy(tiny, tmp_path, **STEPS).train()
    path = tmp_path / "checkpoint-1" / "trl_feedback_state.json"
    if change:
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    else:
        path.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        kit.murphy(tiny, tmp_path, max_steps=2, **STEPS).train(resume_from_checkpoint=True)
