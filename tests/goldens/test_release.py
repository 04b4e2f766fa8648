"""What the first release stored still opens.

`release.zip` was written by commit 43fb841: for each method, the first two steps of its run in `runs.py` on a model of
`SIZES`, with a checkpoint after the first; an evaluation; and a calibration.
"""

import json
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


@pytest.fixture
def stored(tmp_path):
    zipfile.ZipFile(FOLDER / "release.zip").extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", STORED_RUNS)
def test_a_checkpoint_resumes_to_the_same_weights_and_log(stored, name):
    folder, expected_log = stored / name, log_of(stored / name)
    expected = load_file(folder / "final.safetensors")
    args = torch.load(folder / "checkpoint-1" / "training_args.bin", weights_only=False)
    assert type(args) is getattr(trl_feedback, f"{RUNS[name][0]}Config") and args.to_dict()["verifier"] is None
    own = {"slot_prompt": "auto"} if name == "mulferl" else {}  # a run that began without asking goes on so
    own |= {"credit": "auto"} if name == "mars" else {}  # and so does one that began with the paper's tree unasked
    trainer = build(name, save_model(stored / "model", **SIZES), folder, **SAVED | own)
    assert len(kit.train(trainer, resume_from_checkpoint=True)) == 1
    for key, weights in trainer.model.state_dict().items():
        assert weights.allclose(expected[key], atol=1e-6), key
    assert_holds(log_of(folder), expected_log)


def test_runs_evaluations_and_calibrations_open(stored):
    assert main(["view", *(str(stored / name) for name in STORED_RUNS), "--output", str(stored / "page.html")]) == 0
    scores = json.loads((stored / "evaluation.json").read_text())["scores"]
    means = [{key: value for key, value in row.items() if key not in ("low", "high")} for row in scores]
    assert_holds(Evaluation.load(stored / "evaluation.json").scores, means)  # intervals are worked out anew
    assert Calibration.load(stored / "calibration.json").false_positive_rate == 0.25
