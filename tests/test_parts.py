"""The new method in docs/contributing.md."""

import re
from collections import defaultdict
from pathlib import Path

from transformers import AutoModelForCausalLM

from tests import kit
from trl_feedback import read_rollouts

PAGE = (Path(__file__).parents[1] / "docs/contributing.md").read_text()
(EXAMPLE,) = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_it_is_short_and_uses_only_public_names():
    assert len(EXAMPLE.splitlines()) < 60
    assert not re.search(r"[ .]_\w", EXAMPLE)


def test_its_gradient(tiny, tmp_path):
    names = {}
    exec(EXAMPLE.partition("tasks = ")[0], names)
    config = names["HindsightConfig"](**kit.options(tmp_path, share=0.25, loss_type="dapo"))
    (gradient,) = kit.train(names["HindsightTrainer"](tiny, kit.verifier, config, kit.tasks()))

    rows, groups = list(read_rollouts(tmp_path)), defaultdict(list)
    for row in rows:
        best = max(other["reward"] for other in rows if row["id"] in (other["id"], other["parent"]))
        groups[row["group"]].append((row, 0.75 * row["reward"] + 0.25 * best))
    assert any(credit != row["reward"] for group in groups.values() for row, credit in group)
    model, tokens = AutoModelForCausalLM.from_pretrained(tiny), sum(len(row["completion_ids"]) for row in rows)
    for group in groups.values():
        for (row, _), advantage in zip(group, kit.standardised([credit for _, credit in group]), strict=True):
            (-advantage * kit.logps(model, row).sum() / tokens).backward()
    assert kit.relative_error(gradient, kit.gradient_of(model)) < 1e-5
