"""A folder belongs to one run: nothing in it is lost to another, and a requeued job finds its place."""

import hashlib
import os
import signal
import time

import pytest
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.rollouts import history

SAVED = {"save_strategy": "steps", "save_steps": 1, "max_steps": 3, "num_retries": 2, "optim": "adamw_torch"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).digest() for path in files}


def weights(trainer):
    return kit.flat(trainer.model.parameters())


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    trainer = kit.murphy(tiny, tmp_path_factory.mktemp("whole"), **SAVED)
    trainer.train()
    return trainer


@pytest.mark.parametrize("given", [None, False])
def test_a_second_run_is_refused_and_changes_nothing(tiny, tmp_path, whole, given):
    kit.stop_at(kit.murphy(tiny, tmp_path, **SAVED), 2).train()
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"up to checkpoint-2.*resume_from_checkpoint='auto'"):
        kit.murphy(tiny, tmp_path, **SAVED, save_total_limit=1).train(given)
    with pytest.raises(ValueError, match="holds an earlier run"):
        kit.murphy(tiny, tmp_path, **SAVED).train(f"{whole.args.output_dir}/checkpoint-1")
    assert contents(tmp_path) == before


def test_a_saved_adapter_is_neither_overwritten_nor_loaded_onto_a_later_model(tiny, tmp_path):
    first = kit.murphy(tiny, tmp_path, trainer={"peft_config": LoraConfig(init_lora_weights=False)})
    first.train()
    first.save_model()
    with pytest.raises(ValueError, match="earlier run's model"):
        kit.murphy(tiny, tmp_path).train("auto")
    adapter, second = contents(tmp_path)["adapter_model.safetensors"], kit.murphy(tiny, tmp_path / "other")
    second.save_model(tmp_path)
    assert kit.flat(AutoModelForCausalLM.from_pretrained(tmp_path).parameters()).equal(weights(second))
    assert adapter in contents(tmp_path).values()


def test_overwriting_moves_the_earlier_run_aside_whole(tiny, tmp_path):
    first = kit.murphy(tiny, tmp_path, **SAVED)
    first.train()
    first.save_model()
    before = contents(tmp_path)
    kit.murphy(tiny, tmp_path, **SAVED | {"max_steps": 1}, save_total_limit=1, overwrite_output_dir=True).train()
    assert contents(tmp_path / "_superseded-1") | {"_lock": before["_lock"]} == before
    assert set(read_rollouts(tmp_path)["step"]) == {1}


def test_one_setting_starts_resumes_and_leaves_a_finished_run_alone(tiny, tmp_path, whole):
    def job():
        return kit.murphy(tiny, tmp_path, resume_from_checkpoint="auto", **SAVED)

    (tmp_path / "checkpoint-1").mkdir()  # a first save that was cut short
    jobs = [kit.stop_at(job(), 1), job(), job()]
    assert [len(kit.train(trainer)) for trainer in jobs] == [1, 2, 0]
    assert weights(jobs[1]).equal(weights(whole)) and weights(jobs[2]).equal(weights(whole))


def test_going_back_to_an_earlier_checkpoint_keeps_the_later_ones(tiny, tmp_path):
    kit.murphy(tiny, tmp_path, **SAVED).train()
    last = contents(tmp_path / "checkpoint-3")
    kit.murphy(tiny, tmp_path, **SAVED, seed=7, save_total_limit=1).train(f"{tmp_path}/checkpoint-1")
    assert contents(tmp_path / "_superseded-1" / "checkpoint-3") == last


def test_resuming_in_another_folder_brings_the_earlier_steps(tiny, tmp_path, whole):
    kit.murphy(tiny, tmp_path, **SAVED).train(f"{whole.args.output_dir}/checkpoint-2")
    assert read_rollouts(tmp_path).to_list() == read_rollouts(whole.args.output_dir).to_list()
    assert [entry["step"] for entry in history.read(tmp_path)[1] if "reward" in entry] == [1, 2, 3]


def test_a_live_folder_is_locked(tiny, tmp_path):
    class Intrude(TrainerCallback):
        def on_step_end(self, *_, **__):
            with pytest.raises(ValueError, match="Another run is training"):
                second.train()

    second = kit.murphy(tiny, tmp_path)
    kit.murphy(tiny, tmp_path, trainer={"callbacks": [Intrude()]}, max_steps=2).train()
    assert set(read_rollouts(tmp_path)["step"]) == {1, 2}


def test_sigterm_during_grading_saves_after_that_step(tiny, tmp_path, whole):
    def reward(completion_ids, trainer_state, **_):
        if trainer_state.global_step == 1 and not manager.is_checkpoint_requested:
            os.kill(os.getpid(), signal.SIGTERM)
            while not manager.is_checkpoint_requested:
                time.sleep(0.01)
        return kit.verifier(completion_ids)

    stopped = kit.murphy(tiny, tmp_path, reward, **SAVED | {"save_strategy": "no"}, enable_jit_checkpoint=True)
    manager = next(one.jit_manager for one in stopped.callback_handler.callbacks if hasattr(one, "jit_manager"))
    manager.kill_wait = 0
    stopped.train()
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]
    resumed = kit.murphy(tiny, tmp_path, **SAVED)
    resumed.train(True)
    assert weights(resumed).equal(weights(whole))


def test_two_parts_may_use_one_key(tiny, tmp_path):
    class Count:
        def __init__(self, value):
            self.value = value

        def state_dict(self, checkpoint):
            return {"count": self.value}

        def load_state_dict(self, state, checkpoint):
            self.value = state["count"]

    first, second = (kit.murphy(tiny, tmp_path, **SAVED | {"max_steps": 1}) for _ in range(2))
    first.stateful_parts, second.stateful_parts = [Count(1), Count(2)], [Count(0), Count(0)]
    first.train()
    second.train(True)
    assert [part.value for part in second.stateful_parts] == [1, 2]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"dataset": kit.tasks(5)}, "tasks"),
        ({"learning_rate": 0.5}, "learning_rate"),
        ({"system_prompt": "Hi"}, "system"),
    ],
)
def test_auto_never_takes_over_another_run(tiny, tmp_path, change, name):
    kit.murphy(tiny, tmp_path, **SAVED | {"max_steps": 1}).train()
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"another run, which differs in {name}"):
        kit.murphy(tiny, tmp_path, **SAVED | change).train("auto")
    assert contents(tmp_path) == before
    steps = kit.train(
        kit.murphy(tiny, tmp_path, overwrite_output_dir=True, **SAVED | change), resume_from_checkpoint="auto"
    )
    assert len(steps) == 3 and next(tmp_path.glob("_superseded*/checkpoint-1")).is_dir()
