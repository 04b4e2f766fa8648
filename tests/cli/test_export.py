"""`trl-feedback export`. What it writes is loaded with plain transformers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests import kit
from trl_feedback.cli import main

IDS = torch.arange(3, 40)[None]


def trained(tiny, folder, peft_config=None, **options):
    options = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "learning_rate": 0.3} | options
    trainer = kit.murphy(tiny, folder, trainer={"peft_config": peft_config}, system_prompt="Hush.", **options)
    trainer.train()
    trainer.save_model()
    return trainer.model.eval()(IDS).logits


def logits(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(IDS).logits


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    expected = trained(tiny, folder / "run")
    kit.tasks(9).select([7, 8]).to_json(folder / "test.jsonl")
    flags = ["--tasks", str(folder / "test.jsonl"), "--reward_funcs", "tests.kit:verifier"]
    assert main(["eval", str(folder / "run"), *flags]) == 0
    return folder / "run", expected


def test_a_run_becomes_a_model_with_its_card_results_and_settings(run, tmp_path, capsys):
    output = tmp_path / "model"
    assert main(["export", str(run[0]), "--output", str(output)]) == 0
    assert torch.allclose(logits(output), run[1], atol=1e-5) and AutoTokenizer.from_pretrained(output).chat_template
    assert json.loads((output / "trl_feedback_config.json").read_text())["system_prompt"] == "Hush."
    card = ModelCard.load(output / "README.md")
    assert {"murphy", "trl"} <= set(card.data.tags) and card.text.count("### Settings") == 1
    assert "pass@1" in card.text and 'Solver("model"' in card.text and str(run[0].parent) not in card.content
    assert "None" not in card.text.partition("### Settings")[0]
    assert main(["export", str(output), "--output", str(tmp_path / "again")]) == 0
    assert (
        (tmp_path / "again/README.md").read_text().partition("###")[2].startswith(card.text.partition("###")[2][:999])
    )
    assert "model.safetensors" in capsys.readouterr().out
    assert not [path for path in output.iterdir() if path.is_dir() or path.suffix in (".bin", ".pt", ".jsonl")]


def test_a_checkpoint_has_its_own_weights_and_not_the_runs_results(run, tmp_path):
    assert main(["export", str(run[0] / "checkpoint-1"), "--output", str(tmp_path)]) == 0
    assert torch.equal(logits(tmp_path), logits(run[0] / "checkpoint-1")) and not torch.allclose(
        logits(tmp_path), run[1]
    )
    card = (tmp_path / "README.md").read_text()
    assert "| steps | 1 |" in card and "pass@1" not in card


def test_a_run_that_was_killed_gives_its_last_whole_checkpoint(run, tmp_path):
    shutil.copytree(run[0], tmp_path / "run")
    for name in ("model.safetensors", "README.md", "checkpoint-2/trainer_state.json"):
        (tmp_path / "run" / name).unlink()
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "model")]) == 0
    assert torch.equal(logits(tmp_path / "model"), logits(run[0] / "checkpoint-1"))
    assert "murphy" in ModelCard.load(tmp_path / "model/README.md").data.tags


def test_a_finished_run_that_went_on_gives_its_later_checkpoint(tiny, tmp_path):
    trained(tiny, tmp_path / "run", max_steps=1)
    longer = kit.murphy(tiny, tmp_path / "run", max_steps=2, save_strategy="steps", save_steps=1)
    longer.train(resume_from_checkpoint=True)
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "model")]) == 0
    assert torch.allclose(logits(tmp_path / "model"), longer.model(IDS).logits, atol=1e-5)


@pytest.mark.parametrize("variant", [{}, {"use_dora": True}, {"init_lora_weights": "pissa"}])
def test_a_merged_adapter_has_the_trained_logits(tiny, tmp_path, capsys, variant):
    expected = trained(tiny, tmp_path / "run", LoraConfig(r=4, target_modules="all-linear", **variant))
    assert not torch.allclose(expected, logits(tiny), atol=1e-2)
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "merged"), "--merge"]) == 0
    assert torch.allclose(logits(tmp_path / "merged"), expected, atol=1e-4)
    assert not list((tmp_path / "merged").glob("adapter*"))
    status = main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "adapter")])
    if variant:
        assert status == 2 and "Add --merge" in capsys.readouterr().err
    else:
        assert torch.allclose(logits(tmp_path / "adapter"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("RUN --output RUN", "is not an empty folder"),
        ("RUN --output new --merge", "no adapter to merge"),
        ("RUN --output new --public", "without --push_to_hub"),
        ("nowhere --output new", "no folder nowhere"),
        (". --output new", "holds no model"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    assert main(["export", *flags.replace("RUN", str(run[0])).split()]) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())
