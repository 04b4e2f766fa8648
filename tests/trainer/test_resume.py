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


def weights(trainer):
    return kit.flat(trainer.model.parameters())


@pytest.mark.parametrize("choice", [True, "latest", "checkpoint-2"])
def test_the_configs_resume_from_checkpoint_counts_unless_train_is_told_otherwise(tiny, tmp_path, choice):
    kit.stop_at(kit.murphy(tiny, tmp_path, max_steps=3, **STEPS), 2).train()
    choice = str(tmp_path / choice) if choice == "checkpoint-2" else choice
    trainer = kit.murphy(tiny, tmp_path, max_steps=3, resume_from_checkpoint=choice, **STEPS)
    assert len(kit.train(trainer)) == 1
    with pytest.raises(ValueError, match="holds an earlier run"):
        trainer.train(resume_from_checkpoint=False)


def test_a_moving_reference_is_resumed(tiny, tmp_path, caplog):
    def build():
        options = {"beta": 0.5, "sync_ref_model": True, "ref_model_sync_steps": 1, "learning_rate": 0.01}
        return kit.murphy(tiny, tmp_path, max_steps=3, **STEPS | options)

    whole, resumed, without = build(), build(), build()
    whole.train()
    resumed.train(str(tmp_path / "checkpoint-2"))
    assert weights(resumed).equal(weights(whole))
    (tmp_path / "checkpoint-2" / "reference.safetensors").unlink()  # as in a checkpoint of the first release
    without.train(str(tmp_path / "checkpoint-2"))
    assert not weights(without).equal(weights(whole)) and "starts again from the initial reference" in caplog.text


@pytest.mark.parametrize(("tasks", "accumulation"), [(6, 1), (7, 2)])
def test_a_stream_resumes_in_any_pass(tiny, tmp_path, tasks, accumulation):
    def build():
        stream = kit.tasks(tasks).to_iterable_dataset(num_shards=2)
        options = {"gradient_accumulation_steps": accumulation, "steps_per_generation": 1, "max_turns": 1}
        return kit.murphy(tiny, tmp_path, dataset=stream, max_steps=8, **STEPS | options)

    whole = build()
    if accumulation > 1 and kit.transformers_is_before("5.27"):
        with pytest.raises(RuntimeError, match="ended in the middle of a step"):
            whole.train()
        return
    whole.train()
    log = read_rollouts(tmp_path).to_list()
    assert whole.state.epoch > 2
    for step in (7, 6, 5, 4, 3, 2):
        resumed = build()
        resumed.train(str(tmp_path / f"checkpoint-{step}"))
        assert weights(resumed).equal(weights(whole)) and read_rollouts(tmp_path).to_list() == log, step
