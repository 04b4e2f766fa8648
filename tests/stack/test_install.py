"""The wheel, and an install from a git URL, each used from outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

from tests.servers import HubHandler, serving
from trl_feedback import read_rollouts
from trl_feedback.generation import seen

from .launch import ENVIRONMENT, ROOT, free_port

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAIN = """
import sys, evaluate, trl_feedback
from trl_feedback import MurphyConfig, MurphyTrainer, load_tasks
from trl_feedback.evaluation import CODE_EVAL
from trl_feedback.rewards import CodeReward

assert trl_feedback.__file__.startswith(sys.prefix), trl_feedback.__file__
sizes = {"max_steps": 1, "num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 4}
config = MurphyConfig("run", use_cpu=True, bf16=False, report_to="none", **sizes)
trainer = MurphyTrainer(sys.argv[1], CodeReward(), config, load_tasks("tiny-python"))
trainer.train()
trainer.save_model()
print(evaluate.load(CODE_EVAL).compute(predictions=[["f = lambda: 1"]], references=["assert f() == 1"])[0])
"""


def installed(source, tmp_path):
    """A function that runs commands in `tmp_path`, where only that install can be found."""

    def run(*command, folder=tmp_path, offline=True, **more):
        variables = (
            os.environ
            | (ENVIRONMENT if offline else {})
            | {"PYTHONPATH": "", "PATH": f"{scripts}:{os.environ['PATH']}"}
            | more
        )
        done = subprocess.run(
            list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    copy, scripts = tmp_path / "source", tmp_path / "venv/bin"
    shutil.copytree(ROOT / "trl_feedback", copy / "trl_feedback", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", scripts / "python"]
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", copy, offline=False)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add the package"]):
            run("git", *arguments, folder=copy)
        requirement = f"git+{copy.as_uri()}"
    run(*pip, "install", "--no-deps", requirement, offline=False)
    shutil.rmtree(copy)
    # The dependencies are borrowed. A plain path does not bring this environment's editable install with it.
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    return run


def test_the_manuals_own_task_from_the_wheel(tiny, tmp_path):
    run, page = installed("wheel", tmp_path), (ROOT / "docs/your_task.md").read_text()
    for name, content in re.findall(r"^```(?:py|yaml)\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        (tmp_path / name).write_text(content.replace("max_steps: 12", "max_steps: 2").replace(SMOL, tiny))
    shell = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    shell = shell.replace(SMOL, tiny).replace(
        "--seeds 1 2 --max_sampled_tokens 1000", "--seeds 1 --max_sampled_tokens 9"
    )
    commands = list(map(shlex.split, shell.splitlines()))
    _, probed, trained, evaluated, _, compared, solved = (run(*command) for command in commands[:-1])
    assert "Failures repaired with feedback" in probed and "Feedback: The reply has no SELECT" in probed
    assert "The model is saved in sql-model" in trained and solved.count("solved=") == 4
    assert "round 1" in evaluated and "round 3" in evaluated and "feedback_template" in evaluated
    assert "solved by round 3" in (tmp_path / "report.html").read_text()
    assert "murphy against grpo, at round 3: a difference is not established" in compared

    with serving(HubHandler) as hub:
        hub.repos, hub.blobs, hub.received, hub.token = {}, {}, [], "hf_" + "notreal" * 5
        stand_in = {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token, "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "127.0.0.1"}
        stand_in |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        listed = run(*commands[-1], offline=False, **stand_in)
    uploaded = hub.repos["tester/sql-model"]
    assert set(uploaded) == set(re.findall(r"^(\S+) +[\d,]+ bytes", listed, re.MULTILINE)) and seen.FILE not in uploaded
    assert {"model.safetensors", "trl_feedback_config.json"} < set(uploaded) and b"round 3" in uploaded["README.md"]

    launch = [
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        2,
        "--main_process_port",
        free_port(),
    ]
    words = ["compare", "murphy", *commands[5][4:], "--output_dir", "two", "--rounds", 1]
    assert run("python", *launch, "-m", "trl_feedback", *words).count("murphy against untrained") == 1
    assert len(set(read_rollouts(tmp_path / "two/murphy-seed1")["tree"])) == 4


def test_a_training_step_and_every_subcommand_from_git(tiny, tmp_path):
    run, scripts = installed("git", tmp_path), tmp_path / "venv/bin"
    assert "{'pass@1': 1.0}" in run(scripts / "python", "-c", TRAIN, tiny)
    command = scripts / "trl-feedback"
    assert "pass@1, round 5" in run(
        command, "eval", "run", "--tasks", "tiny-python", "--limit", 1, "--max_completion_length", 4
    )
    assert "4 attempts" in run(command, "view", "run")  # two first attempts, and two retries of one of them
    assert "pass: 2 of 2" in run(command, "check", "tiny-python", "--limit", 2)
    (tmp_path / "sums.jsonl").write_text(
        "".join(json.dumps({"prompt": f"{n} + 1?", "answer": n + 1}) + "\n" for n in range(20))
    )
    assert "False-positive rate: 0.000" in run(command, "calibrate", "sums.jsonl", "--verifier", "math")
