"""The manual names everything that is public, its links lead somewhere, and its examples and commands run."""

import importlib
import inspect
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from trl import GRPOConfig

import trl_feedback
from tests import api_pages, kit
from trl_feedback.cli import main
from trl_feedback.cli.recipes import prepare
from trl_feedback.cli.recipes.arms import read_arms

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
MANUAL = "\n".join(PAGES.values())


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


EXAMPLES = {
    f"{path.stem}-{number}": code
    for path, text in PAGES.items()
    for number, code in enumerate(blocks("python", text))
    if path.parent.name != "api"
}
COMMANDS = {  # `tests/stack/test_install.py` runs the page that is left out, from a wheel
    path.stem: [shlex.split(line, comments=True) for block in blocks("sh", text) for line in block.splitlines()]
    for path, text in PAGES.items()
    if blocks("sh", text) and path.stem != "your_task"
}
MINE = """
def reward(completions, answer, **_):
    return [float(str(gold) in str(reply)) for reply, gold in zip(completions, answer)]

class Shop:
    def reset(self, **_):
        return None

    def get_reward(self):
        return 0.0
"""


@pytest.mark.parametrize("package", api_pages.PUBLIC)
def test_every_public_name_and_option_is_documented(package):
    module = importlib.import_module(f"trl_feedback{package}")
    names = set(module.__all__)
    for name in module.__all__:
        if name.endswith("Config"):
            names |= set(getattr(module, name).__dataclass_fields__) - set(GRPOConfig.__dataclass_fields__)
        elif inspect.isfunction(getattr(module, name)):
            names |= set(inspect.signature(getattr(module, name)).parameters)
    assert [name for name in sorted(names) if not re.search(rf"\b{name}\b", MANUAL)] == []


def test_the_api_pages_are_current():
    assert api_pages.pages() == {path: text for path, text in PAGES.items() if path.parent.name == "api"}, "make docs"


def test_links():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(((?!http)[^)#]*)#?([^)]*)\)", text):
            assert (path.parent / target).exists(), (path, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (path.parent / (target or path.name)).read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], (
                    path,
                    anchor,
                )


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run_with_a_tiny_model_and_local_data(name, tiny, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {"per_device_train_batch_size": 2, "num_generations": 2, "max_steps": 1}
    code = EXAMPLES[name].replace('"Qwen/Qwen3-1.7B"', repr(tiny)).replace('Config("out"', "Config(**OPTIONS")
    for dataset, file in {"mbpp": "mbpp/mbpp.jsonl", "gsm8k": "gsm8k/train_first1000.jsonl"}.items():
        if (call := f'load_tasks("{dataset}"') in code:
            code = code.replace(call, f"load_tasks({str(request.getfixturevalue('public_data') / file)!r}")
    exec(code, {"OPTIONS": kit.options(tmp_path, **small)})
    if ".train()" in code:
        assert 1 in trl_feedback.read_rollouts(tmp_path)["step"]


@pytest.mark.parametrize("page", COMMANDS)
def test_commands_run_with_a_tiny_model(page, agent, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)
    rows = [{"prompt": f"{n} + 100?", "answer": str(n + 100), "split": ("train", "test")[n % 2]} for n in range(4)]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    labelled = [row | {"completion": text, "label": text != "0"} for row in rows * 9 for text in (row["answer"], "0")]
    Path("labelled.jsonl").write_text("\n".join(map(json.dumps, labelled)))
    small = {"model_name_or_path": agent, "max_steps": 1, "max_completion_length": 4, "num_generations": 2}
    small |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 1}
    Path("run.yaml").write_text(yaml.safe_dump(small | {"dataset_name": "tasks.jsonl", "output_dir": "out"}))
    flags = [f"--{name}={value}" for name, value in small.items()]
    if "outputs/murphy" in str(COMMANDS[page]):
        prepare("murphy", flags, ROOT / "recipes/configs/murphy/demo.yaml").train()
    for program, *words in COMMANDS[page]:
        if program == "trl-feedback":
            short = ["--max_completion_length", "4"] if words[0] in ("probe", "eval") else []
            assert main([agent if word.startswith("Qwen/") else word for word in words] + short) == 0
        elif program == "accelerate":  # `tests/stack/test_hardware_configs.py` launches each of its configs
            _, _, hardware, script, _, config = words
            assert (ROOT / hardware).exists()
            mbpp = request.getfixturevalue("public_data") / "mbpp"
            local = ["--dataset_name", str(mbpp), "--use_vllm", "false", "--max_context_length", "4000"]
            prepare(Path(script).stem, ["--config", str(ROOT / config), *flags, *local]).train()
        else:  # CI runs these targets' tests, and the studies and the checks for a GPU have tests of their own
            assert program == "make"
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize(
    "lines", [one for name in ("gpus", "rewards") for one in blocks("yaml", PAGES[ROOT / f"docs/{name}.md"])]
)
def test_lines_of_yaml_are_options_of_a_run(lines, tmp_path):
    given = {"model_name_or_path": "model", "dataset_name": "tasks", "use_vllm": True} | yaml.safe_load(lines)
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(given))
    (arm,) = read_arms(["murphy"], tmp_path / "run.yaml", {"max_sampled_tokens": 1})
    assert set(yaml.safe_load(lines)) <= set(arm.settings)
