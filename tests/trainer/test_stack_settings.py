"""What is decided from the versions, the precision, the tokenizer and the sizes of a run."""

import re
import tomllib
import warnings
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests import kit
from tests.mulferl.common import by_plan, planned
from trl_feedback import MulFeRLConfig, MulFeRLTrainer, MurphyConfig, VARLConfig
from trl_feedback.chat import LocalChat
from trl_feedback.evaluation import evaluate_model
from trl_feedback.mulferl import CriticFeedback
from trl_feedback.packing import tree_attention as packing
from trl_feedback.sharding.engines import check_deepspeed
from trl_feedback.trl_compat.construction import max_num_seqs

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        (MurphyConfig, {}, 16),
        (MurphyConfig, {"credit": "mars"}, 128),
        (MurphyConfig, {"max_turns": 1}, 16),
        (MurphyConfig, {"credit": "mars", "num_retries": 3, "max_turns": 3}, 144),
        (MurphyConfig, {"expansion_budget": 2, "max_turns": 5}, 32),
        (MurphyConfig, {"expansion_budget": 1, "num_retries": 2}, 16),
        (MurphyConfig, {"credit": "trajectory", "max_turns": 4}, 16),
        (MurphyConfig, {"credit": "mars", "max_turns": 3}, 512),
        (MurphyConfig, {"credit": "mars", "max_turns": 3, "vllm_max_num_seqs": 2000}, 1024),
        (MurphyConfig, {"vllm_max_num_seqs": 4}, 4),
        (MurphyConfig, {"per_device_train_batch_size": 640}, 640),
        (MurphyConfig, {"credit": "mars", "eval_strategy": "steps", "per_device_eval_batch_size": 32}, 256),
        (MulFeRLConfig, {}, 16),
        (VARLConfig, {"gradient_accumulation_steps": 2}, 32),
    ],
)
def test_vllm_gets_slots_for_the_widest_turn(tmp_path, config, options, expected):
    sizes = {"num_generations": 8, "per_device_train_batch_size": 16}
    assert max_num_seqs(config(**kit.options(tmp_path, **sizes | options))) == expected


def pins(name):
    return dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / ".ci" / name).read_text(), re.MULTILINE))


def test_both_ends_of_every_declared_range_are_pinned_for_a_run():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    runs = [pins(name) for name in ("lowest.txt", "constraints.txt", "newest.txt")]
    for requirement in map(Requirement, [*project["dependencies"], *extras]):
        if requirement.extras:
            continue
        bounds = {part.operator: Version(part.version) for part in requirement.specifier}
        versions = [Version(run[requirement.name]) for run in runs if requirement.name in run]
        assert Version(runs[0][requirement.name]) == bounds[">="], requirement
        assert all(version in requirement.specifier for version in versions), requirement
        if "<" in bounds:
            assert (max(versions).major, max(versions).minor + 1) == bounds["<"].release, requirement


@pytest.mark.parametrize(
    ("zero", "installed", "is_refused"),
    [
        ({"stage": 2, "offload_optimizer": {"device": "cpu"}}, "0.18.6", True),
        ({"stage": 1, "cpu_offload": True}, "0.18.9", True),
        ({"stage": 2, "offload_optimizer": {"device": "cpu"}}, "0.19.0", False),
        ({"stage": 2, "offload_optimizer": {"device": "none"}}, "0.18.6", False),
        ({"stage": 3, "offload_optimizer": {"device": "cpu"}}, "0.18.6", False),
    ],
)
def test_the_deepspeed_that_drops_passes_is_refused(zero, installed, is_refused):
    with pytest.raises(ValueError, match="drops the gradients") if is_refused else warnings.catch_warnings():
        check_deepspeed({"zero_optimization": zero}, installed, "nccl")


@pytest.mark.parametrize(
    ("stage", "installed", "backend", "is_refused"),
    [
        (3, "0.19.7", "gloo", True),
        (3, "0.19.8", "gloo", False),
        (3, "0.19.7", "nccl", False),
        (2, "0.19.7", "gloo", False),
    ],
)
def test_the_deepspeed_that_does_not_wait_for_its_gathers_is_refused(stage, installed, backend, is_refused):
    with pytest.raises(ValueError, match="before they arrive") if is_refused else warnings.catch_warnings():
        check_deepspeed({"zero_optimization": {"stage": stage}}, installed, backend)


def test_the_upgrade_that_a_refusal_names_is_the_lowest_deepspeed():
    with pytest.raises(ValueError, match=re.escape(f"'deepspeed>={pins('lowest.txt')['deepspeed']}'")):
        check_deepspeed({"zero_optimization": {"stage": 3}}, "0.19.0", "gloo")


@pytest.mark.parametrize("share", [True, False])
def test_every_pass_is_padded_to_the_multiple_and_the_gradient_stays(tiny, tmp_path, monkeypatch, share):
    def run(multiple):
        options = {"share_prefixes": share, "max_tokens_per_pass": 700, "beta": 0.1, "pad_to_multiple_of": multiple}
        trainer, shapes = kit.move_reference(kit.murphy(tiny, tmp_path, **options)), []
        trainer._sharing_check.decide()
        lengths.clear()
        for model in (trainer.model, trainer.ref_model):
            model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape))
        return kit.train(trainer)[0], [shape for shape in shapes if shape[1] > 1]

    def attend(module, query, key, *args, **kwargs):
        lengths.extend([query.size(2), key.size(2)])
        return plain(module, query, key, *args, **kwargs)

    plain, lengths = packing.sdpa_attention_forward, []
    expected, _ = run(None)
    monkeypatch.setattr(packing, "sdpa_attention_forward", attend)
    gradient, shapes = run(48)
    assert kit.relative_error(gradient, expected) < 1e-5
    assert {length % 48 for length in lengths + [width for _, width in shapes]} == {0} and bool(lengths) == share


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    """As in Qwen2.5's base models, its template's end of turn is not its end of text. It says only the former."""
    folder, tokenizer = tmp_path_factory.mktemp("base"), kit.tokenizer()
    tokenizer.eos_token = "<pad>"
    model = kit.tiny_model(eos_token_id=0, pad_token_id=None)
    model.model.embed_tokens.weight.data[:, 0] = 100.0
    model.lm_head.weight.data[kit.EOS, 0] = 100.0
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_a_base_model_stops_at_the_end_of_its_turn_in_evaluation_and_as_a_critic(base_model):
    evaluation = evaluate_model(base_model, kit.tasks(1, answer=["1"]), max_completion_length=5)
    assert evaluation.benchmarks[0]["tasks"][0]["samples"][0][0]["truncated"] is False
    chat, calls = LocalChat(base_model, max_tokens=5), []
    chat._model.register_forward_hook(lambda *_: calls.append(None))
    chat([[{"role": "user", "content": "Hello"}]])
    assert len(calls) == 1


@pytest.mark.parametrize("chat", [True, False])
def test_the_policy_is_asked_for_a_critique_in_a_form_that_it_stops_in(base_model, tmp_path, chat):
    tasks = planned("F", "F") if chat else planned("F", "F").map(lambda _: {"prompt": "Plain."})
    config = MulFeRLConfig(**kit.options(tmp_path, max_turns=2, slot_prompt="none"))
    trainer = MulFeRLTrainer(base_model, by_plan, config, tasks, feedback_provider=CriticFeedback())
    contexts = kit.script(trainer, lambda *_: "Text.")
    trainer.train()
    assert (kit.EOS in trainer.eos_token_ids) == chat
    assert {kit.EOS in ids for ids in contexts} == {chat} and len(contexts) > 16


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 72),
        ({"max_turns": 3}, 584),
        ({"num_retries": 2}, 24),
        ({"expansion_budget": 2}, 24),
        ({"max_turns": 3, "num_retries": 2, "expansion_budget": 2}, 16),
    ],
)
def test_a_run_says_what_it_may_cost(tiny, tmp_path, capsys, options, most):
    kit.murphy(tiny, tmp_path, kit.always(1.0), num_generations=8, **options).train()
    assert f"samples 8 to {most} attempts for each of 1 tasks, where GRPO samples 8" in capsys.readouterr().out
