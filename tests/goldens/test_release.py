"""What the first release stored still opens, and what it offered still imports.

`release.zip` was written by commit 43fb841: for each method, the first two steps of its run in `runs.py` on a model of
`SIZES`, with a checkpoint after the first; an evaluation; a calibration; and `pickles.pkl`.
"""

import importlib
import json
import pickle
import zipfile

import pytest
import torch
from safetensors.torch import load_file

import trl_feedback
from tests import kit
from trl_feedback.cli import main
from trl_feedback.evaluation import Evaluation
from trl_feedback.noise import Calibration

from .runs import FOLDER, RUNS, build, log_of, save_model
from .test_goldens import assert_holds

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
SAVED = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1}
STORED_RUNS = ("mars", "mulferl", "varl", "noise")
# Each public name, in its package and in the module that defined it.
OFFERED = {
    "": "mulferl.config:MulFeRLConfig mulferl.trainer:MulFeRLTrainer murphy.config:MurphyConfig "
    "murphy.trainer:MurphyTrainer noise.config:NoiseCorrectedGRPOConfig noise.trainer:NoiseCorrectedGRPOTrainer "
    "varl.config:VARLConfig varl.trainer:VARLTrainer rollouts.verdict:Verdict tasks.load:load_tasks "
    "rollouts.log:read_rollouts",
    ".rewards": "code:CodeReward countdown:CountdownReward judge:JudgeReward judge:PairwiseJudgeReward "
    "maths:MathReward",
    ".chat": "endpoint:ChatEndpoint local:LocalChat",
    ".mulferl": "providers:CriticFeedback providers:VerifierFeedback slot:SlotTemplate",
    ".varl": "edits:edit_distance edits:edit_shape features:SummaryFeatures features:raw_text",
    ".noise": "calibration:Calibration flipping:FlippedVerifier calibrate:calibrate",
    ".evaluation": "results:Evaluation run:evaluate_model samples:evaluate_samples",
}


@pytest.fixture
def stored(tmp_path):
    zipfile.ZipFile(FOLDER / "release.zip").extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("package", OFFERED)
def test_every_name_imports_from_both_of_its_old_paths(package):
    for module, name in (entry.split(":") for entry in OFFERED[package].split()):
        public = getattr(importlib.import_module(f"trl_feedback{package}"), name)
        assert public is getattr(importlib.import_module(f"trl_feedback{package}.{module}"), name)


@pytest.mark.parametrize("name", STORED_RUNS)
def test_a_checkpoint_resumes_to_the_same_weights_and_log(stored, name):
    folder, expected_log = stored / name, log_of(stored / name)
    expected = load_file(folder / "final.safetensors")
    args = torch.load(folder / "checkpoint-1" / "training_args.bin", weights_only=False)
    assert type(args) is getattr(trl_feedback, f"{RUNS[name][0]}Config") and args.to_dict()["verifier"] is None
    own = {"slot_prompt": "auto"} if name == "mulferl" else {}  # a run that began without asking goes on so
    trainer = build(name, save_model(stored / "model", **SIZES), folder, **SAVED | own)
    assert len(kit.train(trainer, resume_from_checkpoint=True)) == 1
    for key, weights in trainer.model.state_dict().items():
        assert weights.allclose(expected[key], atol=1e-6), key
    assert_holds(log_of(folder), expected_log)


def test_runs_evaluations_calibrations_and_pickles_open(stored):
    assert main(["view", *(str(stored / name) for name in STORED_RUNS), "--output", str(stored / "page.html")]) == 0
    scores = json.loads((stored / "evaluation.json").read_text())["scores"]
    means = [{key: value for key, value in row.items() if key not in ("low", "high")} for row in scores]
    assert_holds(Evaluation.load(stored / "evaluation.json").scores, means)  # intervals are worked out anew
    assert Calibration.load(stored / "calibration.json").false_positive_rate == 0.25
    verdict, calibration, code, maths, critic, slot = pickle.loads((stored / "pickles.pkl").read_bytes())
    assert (verdict, verdict.feedback, verdict.solved, calibration.false_positive_rate) == (0.5, "Why.", True, 0.25)
    assert code(completions=["f = lambda: 1"], tests=[["assert f() == 1"]]) == [1]
    assert maths(completions=["\\boxed{2}"], answer=["2"]) == [1]
    assert code(completions=["f = lambda: 2"], tests=[["assert f() == 1"]]) == [0]
    assert maths(completions=["3"], answer=["2"]) == [0]
    assert critic(["Q"], [["A"]], policy_chat=lambda chats: ["Why."] * len(chats)) == ["Why."]
    assert critic.chat is None and slot.thinking_tag == "think"
