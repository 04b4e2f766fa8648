"""The real upload code, against a stand-in for the Hub."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from tests import kit, methods
from tests.servers import HubHandler, serving
from trl_feedback.evaluation import evaluate_model

TOKEN = "hf_" + "notreal" * 5
CARDS = {
    "murphy": ("MURPHY", "2511.07833", "| credit | 'own' |"),
    "mulferl": ("MulFeRL", "2601.22900", "| fco_margin | 0.0 |"),
    "varl": ("VARL", "2607.01181", "| discriminator_warmup_steps | 1 |"),
    "noise": ("NoiseCorrectedGRPO", "2510.18924", "| false_positive_rate | 0.2 |"),
    "distillation": ("SelfDistillation", "2601.20802", "| teacher_update_rate | 0.01 |"),
}


@pytest.fixture(scope="module")
def hub(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    with serving(HubHandler) as server:
        server.repos, server.blobs, server.received, server.token = {}, {}, [], TOKEN
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        variables |= {"HF_ENDPOINT": server.url, "HF_HOME": str(folder / "home"), "NO_PROXY": "127.0.0.1"}
        variables |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-m", "tests.trainer.publish", tiny, folder, TOKEN]
        run = subprocess.run(command, env=variables, cwd=Path(__file__).parents[2], capture_output=True, timeout=280)
    assert run.returncode == 0, run.stderr.decode()[-4000:]
    return server


@pytest.mark.parametrize("kind", ["full", "lora"])
@pytest.mark.parametrize("name", methods.NAMES)
def test_the_card_names_the_method_its_paper_its_settings_and_its_results(hub, name, kind):
    files = hub.repos[f"tester/{name}-{kind}"]
    card, (method, paper, setting) = ModelCard(files["README.md"].decode()), CARDS[name]
    assert f"trained with {method}" in card.text and f"huggingface.co/papers/{paper}" in card.text
    assert setting in card.text and "| sums | pass@1 | 2 |" in card.text and "trl_feedback" in card.data.tags
    assert ("adapter_model.safetensors" if kind == "lora" else "model.safetensors") in files
    assert any(path.startswith("runs/") for path in files)


def test_no_log_task_demonstration_cache_or_key_was_ever_sent(hub):
    for path, content in hub.received:
        assert not any(
            part in path for part in ("_rollouts", "_metrics", "_evaluations", "completions", "discriminator")
        ), path
        assert methods.PRIVATE.encode() not in content and TOKEN.encode() not in content, path
    assert "last-checkpoint/trl_feedback_state.json" in hub.repos["tester/murphy-lora"]
    assert "last-checkpoint/adapter_model.safetensors" in hub.repos["tester/varl-lora"]


def test_the_card_shows_validation_and_leaves_out_evaluations_of_other_weights(tiny, tmp_path, caplog):
    options = {"eval_strategy": "steps", "eval_steps": 1, "feedback_template": "<img src=x> | {feedback}\n# Fix"}
    trainer = kit.murphy(tiny, tmp_path, trainer={"eval_dataset": kit.tasks(2, word="Test")}, **options)
    trainer.save_model()
    unseen = kit.tasks(6, answer=["A", "B"] * 3).select([4, 5])
    evaluate_model(tmp_path, unseen, output=tmp_path / "_evaluations/old.json", max_completion_length=2)
    trainer.train()
    trainer.save_model()
    with caplog.at_level(logging.WARNING):
        trainer.create_model_card()
    card = (tmp_path / "README.md").read_text()
    assert "pass@1" not in card and "other weights" in caplog.text
    assert f"| eval_reward | {trainer.state.log_history[1]['eval_reward']:.4g} |" in card
    assert r"| feedback_template | '\<img src=x\> \| {feedback}\\n# Fix' |" in card
