import shutil

import pytest
from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import read_rollouts

from .cases import RESUMABLE
from .launch import finish, run_cases, started


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    cases = [f"{run}_{method}" for method in RESUMABLE for run in ("uninterrupted", "stopped")]
    first = run_cases("zero3", tiny, folder, [*cases, "killed_while_saving"], succeeds=False)
    assert list(first) == cases, first.output[-8000:]
    cut_short = folder / "murphy-parts" / "checkpoint-3"
    assert any(cut_short.glob("*.safetensors")) and not (cut_short / "trainer_state.json").exists()
    return folder, first | run_cases("zero3", tiny, folder, [f"resumed_{method}" for method in RESUMABLE])


@pytest.mark.parametrize("method", RESUMABLE)
def test_four_steps_equal_two_and_two_under_zero3(runs, method):
    folder, results = runs
    whole, stopped, resumed = (results[f"{run}_{method}"][0] for run in ("uninterrupted", "stopped", "resumed"))
    assert resumed["weights"].equal(whole["weights"]) and not stopped["weights"].equal(whole["weights"])
    assert resumed["discriminator"].equal(whole["discriminator"])
    assert read_rollouts(folder / f"{method}-parts").to_list() == read_rollouts(folder / f"{method}-whole").to_list()


def test_a_checkpoint_of_shards_alone_is_exported_whole(runs, tmp_path):
    folder, results = runs
    shutil.copytree(folder / "murphy-whole", tmp_path / "run", ignore=shutil.ignore_patterns("model.safetensors"))
    with started(
        ["trl-feedback", "export", tmp_path / "run", "--output", tmp_path / "model"], tmp_path / "log"
    ) as process:
        finish(process, tmp_path / "log")
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert kit.flat(exported.parameters()).equal(results["uninterrupted_murphy"][0]["weights"])
