"""Each paper-scale config takes a step as it is written: on ZeRO-3 in bfloat16, with colocated vLLM.

The run starts in a folder where the models' Hub ids are paths, so only the datasets' places and the sizes change. A
random model earns no reward, so rows with no advantage are trained on too, which changes no gradient.
"""

import json
from functools import cache

import pytest
import yaml
from transformers import AutoTokenizer, GenerationConfig

from trl_feedback import load_tasks, read_rollouts

from . import families
from .launch import ROOT, finish, free_port, started
from .test_recipes import CONFIGS, local_copy
from .test_vllm import DIFFERENCE

SETTINGS = {path: yaml.safe_load(path.read_text()) for path in CONFIGS if not path.stem.endswith("gb")}
PAPER_SCALE = {path: settings for path, settings in SETTINGS.items() if settings.get("use_vllm")}
SIZES = "--max_steps 1 --max_completion_length 8 --per_device_train_batch_size 4 --gradient_accumulation_steps 1 "
SIZES += "--max_tasks 16 --skip_zero_advantage false"
AS_ON_A_GPU = "--bf16 true --ddp_backend gloo --ddp_timeout 300"
CALIBRATION_TASKS = 9
METHOD_SIZES = {"murphy": "--num_retries 2", "varl": "--discriminator_warmup_steps 0 --discriminator_batch_size 4"}


def name_of(config):
    return f"{config.parent.name}-{config.stem}"


@pytest.fixture(scope="module")
def hub(tmp_path_factory, public_data):
    folder = tmp_path_factory.mktemp("hub")
    for name, family in families.MODELS.items():
        families.save(folder / name, family)
    calibrated = [settings["dataset_name"] for settings in PAPER_SCALE.values() if "reward_model" in settings]
    tasks = [load_tasks(local_copy(name, public_data, folder), limit=CALIBRATION_TASKS) for name in calibrated]
    families.save_reward_model(folder / families.REWARD_MODEL, tasks, seed=42)
    return folder


@pytest.fixture(scope="module")
def rehearse(hub, public_data):
    def arguments(config):
        method, settings = config.parent.name, PAPER_SCALE[config]
        flags = [
            ROOT / f"recipes/{method}.py",
            "--config",
            config,
            *SIZES.split(),
            *METHOD_SIZES.get(method, "").split(),
        ]
        flags += ["--calibration_tasks", CALIBRATION_TASKS] if "calibration_tasks" in settings else []
        return [
            *flags,
            *AS_ON_A_GPU.split(),
            "--dataset_name",
            local_copy(settings["dataset_name"], public_data, hub),
            "then",
        ]

    @cache
    def launch(method):
        """Imports take most of a launch, so one launch runs all of a method's configs."""
        command = ["accelerate", "launch", "--config_file", ROOT / "recipes/accelerate/zero3.yaml"]
        command += ["--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
        command += ["-m", "tests.stack.run_recipe"]
        command += [flag for config in PAPER_SCALE if config.parent.name == method for flag in arguments(config)]
        with started(command, hub / f"{method}.log", cwd=hub) as process:
            return finish(process, hub / f"{method}.log")

    return launch


def test_there_are_eleven():
    assert len(PAPER_SCALE) == 11


@pytest.mark.parametrize("config", PAPER_SCALE, ids=name_of)
def test_a_step(hub, rehearse, config):
    rehearse(config.parent.name)
    settings = PAPER_SCALE[config]
    folder = hub / settings["output_dir"]
    report = json.loads((folder / "set_up.json").read_text())
    assert (report["ranks"], report["stage"], report["dtype"], report["packed"]) == (2, 3, "torch.bfloat16", True)
    assert report["reward_dtypes"] == ["torch.bfloat16"] * ("reward_model" in settings)

    tokenizer = AutoTokenizer.from_pretrained(folder)
    turn = tokenizer.apply_chat_template([{"role": r, "content": "-"} for r in ("user", "assistant")], tokenize=False)
    saved_stops = tokenizer.convert_ids_to_tokens(GenerationConfig.from_pretrained(folder).eos_token_id)
    stops = {*families.MODELS[settings["model_name_or_path"]].stops, turn.rpartition("-")[2].strip()}
    assert set(report["stops"]) == set(report["vllm_stops"]) == set(saved_stops) == stops

    rows = read_rollouts(folder)
    assert max(rows["turn"]) == settings.get("max_turns", 1)
    assert all(tokenizer.decode(row["prompt_ids"]).startswith(turn[:10]) for row in rows)
    (step, _) = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    if "grpo" in rows["objective"]:  # MulFeRL trains on no group that failed throughout
        assert step[DIFFERENCE] < 0.2
