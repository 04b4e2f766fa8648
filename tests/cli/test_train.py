"""`trl-feedback train`, with functions that are named in a user's file."""

import importlib
import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from trl import GRPOConfig

import trl_feedback
from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.cli import main
from trl_feedback.cli.recipes import METHODS, prepare

MINE = """
from trl_feedback import Verdict

def by_length(completion_ids, answer, **_):
    return [Verdict(len(ids) % 2, f"Use {wanted[:6]}. Wanted {wanted}.") for ids, wanted in zip(completion_ids, answer)]

def never(completions, **_):
    return [0.0] * len(completions)

async def advice(prompts, **_):
    return ["Try a join."] * len(prompts)

def needs_more(completions, database, **_):
    return [0.0] * len(completions)

NUMBER = 3
"""


@pytest.fixture
def train(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    kit.tasks(2, answer=["SELECT 1", "SELECT 2"], demonstration=["a", "b"]).to_json("tasks.jsonl")
    settings = kit.options("out", model_name_or_path=tiny, dataset_name="tasks.jsonl", system_prompt="Write SQL.")
    del settings["generation_kwargs"]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(settings))
    return lambda method, *flags: main(["train", method, "--config", "run.yaml", *flags])


@pytest.mark.parametrize("method", ["murphy", "mulferl", "varl", "noise_corrected"])
def test_every_method_trains_on_a_named_reward(train, method):
    flags = ["--false_positive_rate", "0.1", "--false_negative_rate", "0.1"] if method == "noise_corrected" else []
    assert train(method, "--reward_funcs", "mine.py:by_length", *flags) == 0
    for row in read_rollouts("out"):
        assert row["reward"] == len(row["completion_ids"]) % 2 and row["feedback"].startswith("Use SELECT")
        assert kit.tokenizer().decode(row["prompt_ids"]).startswith("<|im_start|>system\nWrite SQL.")
    with open("out/README.md") as card:
        assert 'Solver("out"' in card.read()


def test_a_named_provider(train):
    assert train("mulferl", "--reward_funcs", "mine.py:never", "--feedback_provider", "mine.py:advice") == 0
    retries = [row for row in read_rollouts("out") if row["turn"] == 2]
    assert retries and all("Try a join." in kit.tokenizer().decode(row["prompt_ids"]) for row in retries)


def test_a_mixed_file_is_graded_by_kind_and_the_choice_is_explained(train, tmp_path, capsys):
    rows = [{"prompt": "Add.", "tests": ["assert add(1, 1) == 2"]}, {"prompt": "1 + 1?", "answer": "2"}]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert train("murphy", "--max_turns", "1") == 0
    said = capsys.readouterr().out
    assert "1 tasks as code, with CodeReward, because they have 'tests'" in said and "1 tasks as maths" in said
    assert set(read_rollouts("out")["reward"]) == {0}


@pytest.mark.parametrize(
    "reward, message",
    [
        ("mine.py", "FILE.py:NAME or MODULE:NAME"),
        ("other.py:never", "there is no file other.py"),
        ("mine.py:nevr", "It defines by_length, never"),
        ("mine.py:NUMBER", "cannot be called"),
        ("no_such_module:never", "there is no module"),
        ("mine.py:needs_more", "database"),
    ],
)
def test_a_wrong_name_ends_with_one_line(train, capsys, reward, message):
    assert train("murphy", "--reward_funcs", reward) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def prepared(method, *flags, demo=None):
    return prepare(method, ["--config", "run.yaml", *flags] if demo is None else list(flags), demo).trainer


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("murphy", "--same_process true"),
        ("murphy", "--feedback_base_url http://127.0.0.1:1/v1"),
        ("murphy", "--lora_r 4"),
        ("murphy", "--vllm_max_num_seqs 4"),
        ("murphy", "--num_retries 3 --max_turns 1"),
        ("grpo", "--max_critique_length 9"),
        ("grpo", "--prompt_format text"),
        ("murphy", "--pruning_budget 2"),
        ("varl", "--judge_model mine.py:never"),
        ("noise_corrected", "--reward_model_dtype float32 --false_positive_rate 0.1"),
        ("noise_corrected", "--audit_share 0.5 --false_positive_rate 0.1"),
    ],
)
def test_an_option_without_effect_is_refused(train, capsys, method, flags):
    assert train(method, "--reward_funcs", "mine.py:by_length", *flags.split()) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert flags.split()[0][2:] in error and "would have no effect" in error


def test_a_file_with_options_of_vllm_must_say_whether_to_use_it(train, capsys):
    config = Path("run.yaml").read_text() + "vllm_max_num_seqs: 4\n"
    Path("run.yaml").write_text(config)
    assert train("murphy", "--reward_funcs", "mine.py:by_length") == 2
    assert "vllm_max_num_seqs would have no effect, since use_vllm is off" in capsys.readouterr().err
    Path("run.yaml").write_text(config + "use_vllm: true\n")
    assert not prepared("murphy", "--reward_funcs", "mine.py:by_length", "--use_vllm", "false").args.use_vllm


def test_a_file_names_a_command_reward_with_its_options(train):
    row = {"prompt": "Double it.", "tests": [{"input": "2", "output": "4"}, {"input": "5", "output": "10"}]}
    Path("tasks.jsonl").write_text(json.dumps(row) + "\n" + json.dumps(row | {"prompt": "Twice."}))
    with open("run.yaml", "a") as file:
        file.write("reward_funcs:\n  - command: {run: node main.js, filename: main.js}\n")
    trainer = prepared("murphy", "--max_completion_length", "99")
    right = "console.log(2 * require('fs').readFileSync(0))"
    kit.script(trainer, lambda context, _: right if "Expected output" in context else "console.log(0)")
    trainer.train()
    assert {(row["turn"], row["reward"]) for row in read_rollouts("out")} == {(1, 0), (2, 1)}


@pytest.mark.parametrize("method", METHODS)
def test_every_option_is_read_somewhere(method):
    """One that is declared and never read could only ever be refused, or ignored."""
    recipe = importlib.import_module(f"trl_feedback.cli.recipes.{method}")
    source = "".join(path.read_text() for path in Path(trl_feedback.__file__).parent.rglob("*.py"))
    own = recipe.Config.__dataclass_fields__.keys() - GRPOConfig.__dataclass_fields__.keys()
    assert [name for name in recipe.Arguments.__dataclass_fields__ if not re.search(rf"script\.{name}\b", source)] == []
    assert [name for name in own if not re.search(rf"(args|config|self)\.{name}\b", source)] == []


def test_the_grader_that_is_flipped_is_the_one_that_is_named(train, capsys):
    flags = ["--reward_funcs", "mine.py:never", "mine.py:by_length", "--flip_false_positive_rate", "0.1"]
    flags += ["--false_positive_rate", "0.1"]
    assert train("noise_corrected", *flags) == 2 and "Name it with --verifier" in capsys.readouterr().err
    assert prepared("noise_corrected", *flags, "--verifier", "by_length").args.reward_weights == [1, 1, 0]


def test_a_feedback_model_at_an_endpoint_is_asked(train, endpoint):
    endpoint.reply = lambda messages: "Try a join."
    flags = ["--feedback_model", "critic", "--feedback_base_url", endpoint.url]
    assert train("murphy", "--reward_funcs", "mine.py:never", *flags) == 0
    assert endpoint.requests and read_rollouts("out")[0]["feedback"] == "Try a join."


def test_the_sandboxs_options_reach_a_named_code_reward(train, tmp_path):
    test = "import sys\nf()\nassert sys.marked"
    kit.tasks(2, tests=[[test]] * 2).to_json("tasks.jsonl")
    (reward,) = prepared("murphy", "--reward_funcs", "code", "--same_process", "true").reward_funcs
    assert reward(completions=["import sys\ndef f():\n    sys.marked = True"], tests=[[test]]) == [1]


def test_a_demos_values_stay_with_the_demo(train, tiny):
    demo = Path(__file__).parents[2] / "recipes/configs/noise_corrected/demo.yaml"
    flags = ["--model_name_or_path", tiny, "--num_generations", "4"]
    assert prepared("noise_corrected", *flags, demo=demo).args.max_completion_length == 24
    flags += ["--dataset_name", "tasks.jsonl", "--reward_funcs", "mine.py:never", "--false_positive_rate", "0.1"]
    own = prepared("noise_corrected", *flags, demo=demo)
    assert own.reward_func_names == ["never"] and own.args.false_negative_rate is None
    assert own.args.max_completion_length == GRPOConfig.max_completion_length and not own.args.overwrite_output_dir


def test_a_chat_model_gets_its_template_and_evaluation_gets_rows_of_its_own(train):
    kit.tasks(12, chat=False).to_json("tasks.jsonl")
    flags = ["--reward_funcs", "mine.py:never", "--system_prompt", "", "--eval_strategy", "steps"]
    trainer = prepared("murphy", *flags)
    assert sorted([*trainer.train_dataset["number"], *trainer.eval_dataset["number"]]) == list(range(12))
    for form, start in {"auto": "<|im_start|>user\nTask", "text": "Task"}.items():
        assert train("murphy", *flags, "--prompt_format", form, "--output_dir", form) == 0
        assert kit.tokenizer().decode(read_rollouts(form)[0]["prompt_ids"]).startswith(start)


def test_a_frozen_base_is_loaded_in_bfloat16_and_its_adapter_in_float32(train):
    model = prepared("murphy", "--reward_funcs", "mine.py:never", "--use_peft", "--bf16", "true").model
    types = {(weight.requires_grad, weight.dtype) for weight in model.parameters()}
    assert types == {(False, torch.bfloat16), (True, torch.float32)}


def test_yaml_words_mean_what_was_typed(train, tiny, tmp_path):
    lines = [f"model_name_or_path: {tiny}", "dataset_name: tasks.jsonl", "reward_funcs: mine.py:never"]
    lines += [
        "save_strategy: no",
        "eval_strategy: no",
        "logging_strategy: no",
        "system_prompt: yes",
        "output_dir: 1.10",
    ]
    lines += ["learning-rate: 1e-5", "num_generations: 4", "scale_rewards: no"]
    (tmp_path / "run.yaml").write_text("\r\n".join(lines), encoding="utf-16")
    args = prepared("murphy").args
    assert (args.save_strategy, args.eval_strategy, args.logging_strategy) == ("no",) * 3
    assert (args.system_prompt, args.output_dir, args.learning_rate, args.scale_rewards) == (
        "yes",
        "1.10",
        1e-5,
        "none",
    )
    for line, message in {
        "num_generations: 2": "twice",
        "feedback_source: polcy": "one of auto",
        "x: 1": "'x'",
    }.items():
        (tmp_path / "run.yaml").write_text("\n".join([*lines, line]))
        with pytest.raises(ValueError, match=message):
            prepared("murphy")
