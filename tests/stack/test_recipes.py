"""Every recipe and YAML file takes a step, with a tiny model swapped in."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from trl_feedback import read_rollouts

RECIPES = Path(__file__).parents[2] / "recipes"
CONFIGS = sorted((RECIPES / "configs").glob("*/*.yaml"))
SMALL = "--max_steps 1 --max_completion_length 8 --num_generations 2 --per_device_train_batch_size 2 "
SMALL += "--gradient_accumulation_steps 1 --use_vllm false --max_tokens_per_pass 4096 --max_context_length 8000"


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    def run(name, *arguments):
        argv = [name, "--model_name_or_path", tiny, "--output_dir", tmp_path / "out", *SMALL.split(), *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        monkeypatch.syspath_prepend(RECIPES)
        runpy.run_path(str(RECIPES / f"{name}.py"), run_name="__main__")
        return tmp_path / "out"

    return run


LOCAL_COPIES = {"kodcode": "kodcode/sample.jsonl", "openr1-math": "math500/test.jsonl"}
LOCAL_COPIES |= {"mbpp": "mbpp/mbpp.jsonl"} | {name: name for name in ("humanevalfix", "apps")}
LOCAL_COPIES |= {"gsm8k": "gsm8k/test.jsonl", "nlile/hendrycks-MATH-benchmark": "math500/test.jsonl"}


def local_copy(name, public_data, folder):
    """A file in the format of the dataset `name`, or the name itself if the dataset is bundled."""
    if "writingprompts" in name:
        (folder / "stories.csv").write_text("prompt,story\nA cat.,It slept.\n")
        return folder / "stories.csv"
    return public_data / LOCAL_COPIES[name] if name in LOCAL_COPIES else name


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_each_config(run, config, public_data, tiny, tmp_path):
    settings = yaml.safe_load(config.read_text())
    assert settings["report_to"] == "none" and not settings.get("push_to_hub")
    arguments = ["--dataset_name", local_copy(settings["dataset_name"], public_data, tmp_path)]
    for option in {"discriminator", "judge_model"}.intersection(settings):
        arguments += [f"--{option}", tiny]
    if "calibration_tasks" in settings:  # a random reward model cannot be calibrated, so a flipped grader stands in
        arguments += [
            "--reward_model",
            "",
            "--calibration_tasks",
            30,
            "--max_tasks",
            40,
            "--flip_false_positive_rate",
            0.1,
        ]
    arguments += ["--discriminator_warmup_steps", 0] if config.parent.name == "varl" else []
    output = run(config.parent.name, "--config", config, *arguments)
    rows, turns = read_rollouts(output), settings.get("max_turns", 2 if config.parent.name == "murphy" else 1)
    assert set(rows["step"]) == {1} and min(turns, 2) <= max(rows["turn"]) <= turns
    AutoModelForCausalLM.from_pretrained(output)
    assert AutoTokenizer.from_pretrained(output).chat_template


def test_a_local_file_with_evaluation_and_lora(run, public_data, capsys):
    evaluation = ["--eval_strategy", "steps", "--eval_steps", 1, "--max_tasks", 2, "--shuffle_dataset", "false"]
    output = run("murphy", "--dataset_name", public_data / "mbpp" / "mbpp.jsonl", "--use_peft", *evaluation)
    assert "max_chain_length" in read_rollouts(output)[0]["task"]  # task 601, the first of the training split
    assert (output / "adapter_model.safetensors").exists()
    assert "eval_solved_within/turn_2" in capsys.readouterr().out


def test_a_repair_is_shown(run, monkeypatch, capsys):
    from trl_feedback import Verdict
    from trl_feedback.rewards import CodeReward

    verdicts = iter([Verdict(0, "the \x1b[2Jfeedback"), Verdict(1)])
    monkeypatch.setattr(CodeReward, "__call__", lambda self, completions, **_: [next(verdicts)] * len(completions))
    run("murphy")
    output = capsys.readouterr().out
    assert "Feedback:\n    the [2Jfeedback\nRepair:" in output
    assert "Solved at first: 0%" in output and "trl-feedback view" in output
    assert "With its feedback: 100%\n    As a fresh sample, without feedback: 0%" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config", "missing.yaml"], "no such file"),
        (["--dataset_name", "x.csv"], "not a file"),
        (["--max_turn", 0], "max_turns"),
    ],
)
def test_mistakes_end_with_one_line(run, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run("murphy", *arguments)


def test_accelerate_launches_it_with_a_config_of_changes_to_the_demo(tiny, tmp_path):
    (tmp_path / "mine.yaml").write_text("max_steps: 2\nmax_completion_length: 4\nmax_turns: 3\nnum_retries: 1\n")
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", "1", RECIPES / "murphy.py"]
    subprocess.run(
        [*command, "--config", "mine.yaml", "--model_name_or_path", tiny], cwd=tmp_path, check=True, timeout=200
    )
    assert len(read_rollouts(tmp_path / "outputs" / "murphy")) == 2 * 16 * 3
