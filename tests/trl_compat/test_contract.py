"""What `trl_compat` relies on in TRL, by signature and by source, so that a new release names what it has changed.

After reading what a failure lists, and mending what needs it, record the new release:

    python -m tests.trl_compat.test_contract
"""

import ast
import hashlib
import inspect
import json
from functools import cache
from pathlib import Path

from trl import GRPOTrainer
from trl.generation import vllm_client, vllm_generation
from trl.kernels import chunked_divergence
from trl.trainer import utils

from trl_feedback import trl_compat

RECORD = Path(__file__).with_name("contract.json")
CLASSES = (GRPOTrainer, vllm_generation.VLLMGeneration, vllm_client.VLLMClient)
HEAD = utils._ChunkedLogProbFunction
MODULES = (utils, vllm_generation, chunked_divergence, inspect.getmodule(HEAD))


def names_we_use():
    """Every attribute that we read, set or swap, and every method that we define."""
    names = {"__init__", HEAD.__name__}  # which we reach through other names
    names |= {"_tool_call_loop", "_tokenize_prompts", "_generate", "_calculate_rewards"}  # whose results we must equal
    for path in Path(trl_compat.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            for field in ("attr", "arg", "name", "value"):
                if isinstance(name := getattr(node, field, None), str):
                    names.add(name)
    return names


def described(node):
    """A definition's signature, and a digest of its code without comments, docstrings and layout."""
    for inner in ast.walk(node):
        if isinstance(inner, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(inner):
            inner.body = inner.body[1:] or [ast.Pass()]
    parameters = getattr(node, "args", None)
    listed = [*parameters.args, *parameters.kwonlyargs] if parameters else []
    words = "".join(filter(str.isalnum, ast.unparse(node)))  # Python releases differ in their quotes and brackets
    operators = [type(inner.op).__name__ for inner in ast.walk(node) if hasattr(inner, "op")]
    operators += [type(op).__name__ for inner in ast.walk(node) for op in getattr(inner, "ops", ())]
    digest = hashlib.sha256(f"{words} {operators}".encode()).hexdigest()[:12]
    return {"signature": ", ".join(parameter.arg for parameter in listed), "source": digest}


@cache
def installed():
    used, found = names_we_use(), {}
    for owner in (*CLASSES, *MODULES):
        tree, prefix = ast.parse(inspect.getsource(owner)), owner.__name__
        for node in tree.body[0].body if inspect.isclass(owner) else tree.body:
            name = getattr(node, "name", None) or getattr(getattr(node, "targets", [None])[0], "id", None)
            if name in used and name not in (cls.__name__ for cls in CLASSES):
                found[f"{prefix}.{name}"] = described(node)
        for node in ast.walk(tree) if inspect.isclass(owner) else ():
            is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if is_set and node.attr in used and node.attr.startswith("_"):
                found.setdefault(f"{prefix}.{node.attr}", {"signature": "an attribute", "source": ""})
    return dict(sorted(found.items()))


def changes(recorded, found):
    for name in sorted(recorded.keys() | found.keys()):
        before, after = recorded.get(name), found.get(name)
        if before is None or after is None:
            yield f"{name} is {'gone, or no longer used' if before else 'used, and not recorded'}"
        elif before["signature"] != after["signature"]:
            yield f"{name} takes ({after['signature']}), and took ({before['signature']})"
        elif before != after:
            yield f"{name} has other code"


def test_the_installed_trl_is_the_one_that_we_were_written_against():
    assert list(changes(json.loads(RECORD.read_text()), installed())) == []


def test_a_change_is_named():
    other = installed() | {"GRPOTrainer._compute_loss": {"signature": "self", "source": ""}}
    other["GRPOTrainer._generate"] = other["GRPOTrainer._generate"] | {"source": "0"}
    del other["GRPOTrainer._metrics"]
    assert list(changes(installed(), other)) == [
        "GRPOTrainer._compute_loss takes (self), and took (self, model, inputs)",
        "GRPOTrainer._generate has other code",
        "GRPOTrainer._metrics is gone, or no longer used",
    ]


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in installed().items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
