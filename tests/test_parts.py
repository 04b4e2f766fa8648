"""The new method in docs/contributing.md."""

import json
import re
from collections import defaultdict
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from tests import kit
from tests.streams import streaming
from trl_feedback import read_rollouts
from trl_feedback.parts import Card, Contexts, FeedbackConfig, FeedbackTrainer, Method, RetryFailures
from trl_feedback.trl_compat.construction import max_num_seqs

PAGE = (Path(__file__).parents[1] / "docs/contributing.md").read_text()
EXAMPLE, _ = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_it_is_short_and_uses_only_public_names():
    assert len(EXAMPLE.splitlines()) < 60
    assert not re.search(r"[ .]_\w", EXAMPLE)


def test_its_gradient(tiny, tmp_path):
    names = {}
    exec(EXAMPLE.partition("tasks = ")[0], names)
    config = names["HindsightConfig"](**kit.options(tmp_path, share=0.25, num_retries=2, loss_type="dapo"))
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


def test_it_sizes_vllm_states_its_cost_saves_its_retry_settings_and_streams(tiny, tmp_path, capsys):
    names = {}
    exec(EXAMPLE.partition("tasks = ")[0], names)
    config = names["HindsightConfig"](**kit.options(tmp_path, num_retries=2, feedback_template="Again: {feedback}"))
    trainer = streaming(names["HindsightTrainer"](tiny, kit.verifier, config, kit.tasks()))
    trainer.train()
    trainer._save_beside_weights(tmp_path)  # a class that `exec` made cannot be pickled with the model
    saved = json.loads((tmp_path / "trl_feedback_config.json").read_text())
    assert (saved["max_turns"], saved["feedback_template"]) == (2, "Again: {feedback}")
    assert max_num_seqs(config) == 16 and "4 to 12 attempts" in capsys.readouterr().out
    assert kit.last_log(trainer)["sampling/streamed"] == 1


def test_a_method_on_the_plain_config_trains_and_its_old_checkpoints_config_loads(tiny, tmp_path, monkeypatch):
    class Plain(FeedbackTrainer):
        card = Card("Plain", tag="plain")

        def method(self, toolkit):
            return Method(RetryFailures(Contexts(toolkit.prompts), max_turns=2, retries=2, peers=toolkit.ranks))

    trainer = Plain(tiny, kit.verifier, FeedbackConfig(**kit.options(tmp_path)), kit.tasks())
    trainer.train()
    with monkeypatch.context() as patch:
        patch.setattr(FeedbackConfig, "__module__", "trl_feedback.engine.config")
        trainer.save_model()
    assert type(torch.load(tmp_path / "training_args.bin", weights_only=False)) is FeedbackConfig
    assert set(read_rollouts(tmp_path)["turn"]) == {1, 2}
