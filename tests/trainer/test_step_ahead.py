"""`max_staleness=1`, on a stand-in for the server. `tests/stack` has the loss and the weights, on a real one."""

import signal
import threading
import time
from contextlib import suppress

import pytest
from transformers import TrainerCallback
from trl.generation.vllm_client import VLLMClient

from tests import kit
from tests.streams import streaming
from trl_feedback import read_rollouts
from trl_feedback.trainer.step_ahead import StepAhead
from trl_feedback.trl_compat.construction import _linking_within


def ahead(tiny, folder, reward=kit.verifier, delay=lambda place: 0, staleness=1, **options):
    options = {"max_steps": 7, "shuffle_dataset": True, "num_retries": 1} | options
    trainer = streaming(kit.murphy(tiny, folder, reward, kit.tasks(7), **options), delay)
    trainer.args.max_staleness = staleness
    return trainer


def tasks_of(folder):
    return [(row["step"], row["task"]) for row in read_rollouts(folder) if row["turn"] == 1]


@pytest.mark.parametrize("options", [{}, {"gradient_accumulation_steps": 2}], ids=["plain", "accumulated"])
def test_stale_attempts_are_one_update_old_and_on_the_same_tasks(tiny, tmp_path, options):
    steps = []

    def reward(trainer_state, completion_ids, **_):
        steps.append(trainer_state.global_step)
        return kit.verifier(completion_ids)

    ahead(tiny, tmp_path / "stale", reward, **options).train()
    ahead(tiny, tmp_path / "fresh", staleness=0, **options).train()
    assert tasks_of(tmp_path / "stale") == tasks_of(tmp_path / "fresh") and set(steps) == set(range(7))
    assert all(row["policy_version"] == max(row["step"] - 2, 0) for row in read_rollouts(tmp_path / "stale"))
    assert all(row["policy_version"] == row["step"] - 1 for row in read_rollouts(tmp_path / "fresh"))


def test_a_stale_batch_is_graded_during_the_update(tiny, tmp_path):
    updating, graded = threading.Event(), threading.Event()

    def reward(trainer_state, completion_ids, **_):
        if trainer_state.global_step == 1 and updating.wait(20):
            graded.set()
        return kit.verifier(completion_ids)

    class Update(TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            updating.set()
            assert graded.wait(20)

    trainer = ahead(tiny, tmp_path, reward, max_steps=2)
    trainer.add_callback(Update())
    trainer.train()


@pytest.mark.parametrize("selection", ["uniform", "informative"])
def test_resuming_and_evaluating_lose_and_repeat_no_stale_task(tiny, tmp_path, selection):
    options = {"save_strategy": "steps", "save_steps": 4, "task_selection": selection}
    ahead(tiny, tmp_path / "whole", **options).train()
    options |= {"eval_strategy": "steps", "eval_steps": 2, "trainer": {"eval_dataset": kit.tasks(2, word="Test")}}
    kit.stop_at(ahead(tiny, tmp_path / "parts", **options), 4).train()
    ahead(tiny, tmp_path / "parts", **options).train(resume_from_checkpoint=True)
    assert tasks_of(tmp_path / "parts") == tasks_of(tmp_path / "whole")
    versions = {row["step"]: row["policy_version"] for row in read_rollouts(tmp_path / "parts")}
    assert list(versions.values()) == [0, 0, 1, 2, 4, 4, 5]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_error_in_the_update_cancels_the_stale_batch(tiny, tmp_path, error):
    is_asked = threading.Event()

    def delay(place):
        return 0 if place.startswith("42-0 ") else is_asked.set()

    class Breaking(TrainerCallback):
        def on_pre_optimizer_step(self, *_, **__):
            assert is_asked.wait(20)
            raise error

    trainer = ahead(tiny, tmp_path, delay=delay)
    trainer.add_callback(Breaking())
    with pytest.raises(error):
        trainer.train()
    requests = trainer._rollouts.sampler.requests.values()
    assert all(request.done() for request in requests) and any(request.cancelled() for request in requests)


def test_an_error_in_the_stale_batch_ends_the_run(tiny, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ahead(
            tiny,
            tmp_path,
            lambda trainer_state, completions, **_: [1 / (2 - trainer_state.global_step)] * len(completions),
        ).train()


def test_a_stale_reward_that_needs_signals_is_refused_even_if_it_hides_the_error(tiny, tmp_path):
    def reward(completions, **_):
        with suppress(ValueError):
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        return [0.0] * len(completions)

    with pytest.raises(ValueError, match=r"max_staleness.*uses signals"):
        ahead(tiny, tmp_path, reward).train()


def test_what_a_stale_batch_logs_stays_out_of_evaluation(tiny, tmp_path):
    def reward(prompts, log_metric, **_):
        log_metric("is_test", float("Test" in str(prompts)))
        return [1.0] * len(prompts)

    options = {"eval_strategy": "steps", "eval_steps": 1, "trainer": {"eval_dataset": kit.tasks(2, word="Test")}}
    trainer = ahead(tiny, tmp_path, reward, max_steps=3, **options)
    trainer.train()
    assert [log.get("is_test", log.get("eval_is_test")) for log in trainer.state.log_history[:-1]] == [0, 1] * 3


SERVER = {"use_vllm": True, "vllm_mode": "server", "max_staleness": 1}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_staleness": 2}, "must be 0 or 1"),
        ({"max_staleness": 1}, "vllm_mode='server'"),
        (SERVER | {"vllm_mode": "colocate"}, "vllm_mode='server'"),
        (SERVER | {"num_iterations": 2}, "num_iterations"),
        (SERVER | {"lockstep": True}, "lockstep"),
        (SERVER | {"vllm_importance_sampling_correction": False}, "correct for the older weights"),
    ],
)
def test_staleness_is_refused_where_nothing_can_overlap(tiny, tmp_path, options, cause):
    with pytest.raises(ValueError, match=f"max_staleness.*{cause}"):
        kit.murphy(tiny, tmp_path, **options)


def test_a_link_to_the_server_that_does_not_open_is_an_error(monkeypatch):
    monkeypatch.setattr(VLLMClient, "init_communicator", lambda client, device: threading.Event().wait(20))
    client = object.__new__(VLLMClient)
    client.group_port = 1
    with _linking_within(0.1), pytest.raises(TimeoutError, match="vllm_server_timeout"):
        client.init_communicator(device="cpu")


def test_ctrl_c_on_another_thread_ends_the_wait_for_a_stale_batch():
    ahead, released, is_over = StepAhead(None), threading.Event(), []

    def grow(watch):
        time.sleep(0.3)  # until the main thread waits
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        released.wait(10)
        is_over.append(True)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ahead.start(grow)
            ahead.wait()
        assert not is_over
    finally:
        released.set()
        signal.signal(signal.SIGINT, usual)
