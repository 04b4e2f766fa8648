"""The rules of docs/contributing.md that import-linter cannot hold."""

import ast
import inspect
from pathlib import Path

from transformers import Trainer
from trl import GRPOTrainer

import trl_feedback

PACKAGE = Path(trl_feedback.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))
OUTSIDE_TRL_COMPAT = [path for path in SOURCES if "trl_compat" not in path.parts]


def private_attributes(source, owners):
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    return {node.attr for node in nodes if ast.unparse(node.value) in owners and node.attr.startswith("_")}


def test_only_trl_compat_uses_a_private_name_of_trl():
    theirs = {name for name in dir(GRPOTrainer) if name.startswith("_")}
    for cls in (GRPOTrainer, Trainer):
        theirs |= private_attributes(inspect.getsource(cls), {"self"})
    theirs = {name for name in theirs if not name.startswith("__")}
    assert {"_compute_loss", "_metrics", "_tokenizer"} < theirs
    for path in OUTSIDE_TRL_COMPAT:
        owners = {"trainer", "self._trainer", *(["self", "super()"] if path.name == "trainer.py" else [])}
        assert not private_attributes(path.read_text(), owners) & theirs, path


def test_only_trl_compat_swaps_attributes():
    assert [path for path in OUTSIDE_TRL_COMPAT if "swapped(" in path.read_text()] == []


def test_the_tests_mirror_the_package():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")} - {"engine"}  # which only old pickles name
    assert packages <= {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
