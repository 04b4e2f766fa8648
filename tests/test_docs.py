"""The manual names everything that is public, its links lead somewhere, and its examples run."""

import importlib
import inspect
import re
from pathlib import Path

import pytest
from trl import GRPOConfig

import trl_feedback
from tests import kit
from trl_feedback.cli import main
from trl_feedback.cli.recipes import METHODS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
EXAMPLES = {
    f"{path.stem}-{number}": code
    for path, text in PAGES.items()
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("package", ["", ".rewards", ".chat", ".mulferl", ".varl", ".noise", ".evaluation", ".parts"])
def test_every_public_name_and_option_is_documented(package):
    module = importlib.import_module(f"trl_feedback{package}")
    names = set(module.__all__)
    for name in module.__all__:
        if name.endswith("Config"):
            names |= set(getattr(module, name).__dataclass_fields__) - set(GRPOConfig.__dataclass_fields__)
        elif inspect.isfunction(getattr(module, name)):
            names |= set(inspect.signature(getattr(module, name)).parameters)
    assert [name for name in sorted(names) if not re.search(rf"\b{name}\b", MANUAL)] == []


@pytest.mark.parametrize("command", ["probe", "train", "eval", "compare", "view", "export", "calibrate", "check"])
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--([a-z_]+)\b(?!-)", capsys.readouterr().out)) - {"help"}
    assert [flag for flag in sorted(flags) if not re.search(rf"(`|--){flag}\b", MANUAL)] == []


@pytest.mark.parametrize("method", METHODS)
def test_every_option_of_a_recipe_is_documented(method):
    options = importlib.import_module(f"trl_feedback.cli.recipes.{method}").Arguments.__dataclass_fields__
    assert [name for name in options if f"`{name}`" not in MANUAL] == []


def test_links():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(((?!http)[^)#]*)#?([^)]*)\)", text):
            assert (path.parent / target).exists(), (path, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (path.parent / (target or path.name)).read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-").replace("'", "") for heading in headings], (
                    path,
                    anchor,
                )


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run_with_a_tiny_model_and_local_data(name, tiny, public_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {"per_device_train_batch_size": 2, "num_generations": 2, "max_steps": 1}
    code = EXAMPLES[name].replace('"Qwen/Qwen3-1.7B"', repr(tiny)).replace('Config("out"', "Config(**OPTIONS")
    for dataset, file in {"mbpp": "mbpp/mbpp.jsonl", "gsm8k": "gsm8k/train_first1000.jsonl"}.items():
        code = code.replace(f'load_tasks("{dataset}"', f"load_tasks({str(public_data / file)!r}")
    exec(code, {"OPTIONS": kit.options(tmp_path, **small)})
    if ".train()" in code:
        assert 1 in trl_feedback.read_rollouts(tmp_path)["step"]
