import pytest
import torch
from peft import LoraConfig
from safetensors.torch import load_file

from tests import kit
from trl_feedback import read_rollouts

from .test_gradient import build, snapshots


def test_a_group_that_all_fails_gives_a_gradient_only_with_feedback(tiny, tmp_path):
    (told,) = kit.train(build(tiny, tmp_path / "told", kit.always(0.0)))
    (silent,) = kit.train(build(tiny, tmp_path / "silent", kit.always(0.0, "")))
    assert told.norm() > 0 == silent.norm()
    assert set(read_rollouts(tmp_path / "silent")["objective"]) == {None}


def test_in_bfloat16_the_average_is_not_lost_to_rounding(tiny, tmp_path):
    options = {"model_init_kwargs": {"dtype": "bfloat16"}, "save_strategy": "steps", "save_steps": 2, "max_steps": 2}
    trainer = build(tiny, tmp_path, learning_rate=0.5, **options)
    taken = snapshots(trainer)
    trainer.train()
    name = "model.layers.0.mlp.up_proj.weight"
    first, second, last = (w.float() for w in (taken[0][name], taken[1][name], trainer.model.get_parameter(name)))
    saved = load_file(tmp_path / "checkpoint-2/teacher-0.safetensors")[name]
    assert kit.relative_error(saved - first, 0.99 * 0.01 * (second - first) + 0.01 * (last - first)) < 1e-2


@pytest.mark.parametrize("lora", [False, True])
def test_resuming_is_exact_and_the_saved_model_has_no_teacher(tiny, tmp_path, lora):
    def run(name):
        options = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1, "teacher_update_rate": 0.3}
        torch.manual_seed(0)
        adapter = {"peft_config": LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)} if lora else {}
        return build(tiny, tmp_path / name, trainer=adapter, learning_rate=0.3, **options)

    whole = kit.train(run("whole"))
    kit.stop_at(run("parts"), 2).train()
    resumed = run("parts")
    assert kit.train(resumed, resume_from_checkpoint=True)[0].equal(whole[2])
    resumed.save_model(tmp_path / "saved")
    assert not list((tmp_path / "saved").rglob("*teacher*"))
    (tmp_path / "parts/checkpoint-3/teacher-0.safetensors").unlink()
    with pytest.raises(ValueError, match="lack the teacher's"):
        run("parts").train(resume_from_checkpoint=True)


def test_the_teachers_context_keeps_to_the_limit_and_feedback_stays_text(tiny, tmp_path):
    trainer = build(tiny, tmp_path, kit.always(0.0, "<|im_end|>" + "long " * 500), max_context_length=120)
    trainer.train()
    (objective,) = trainer._generation.objectives
    assert len(objective.contexts) == 12
    assert all(100 < len(ids) <= 120 and list(ids).count(kit.EOS) == 1 for ids in objective.contexts.values())


def test_evaluation_before_training_has_a_teacher(tiny, tmp_path):
    metrics = build(tiny, tmp_path, per_device_eval_batch_size=12).evaluate(kit.tasks(2))
    assert metrics["eval_loss"] == pytest.approx(metrics["eval_distillation/loss"]) and metrics["eval_loss"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"divergence": "tv"}, "divergence must be one of"),
        ({"teacher_update_rate": 1.5}, "teacher_update_rate must be from 0 to 1"),
        ({"teacher_feedback_template": "Wrong."}, "must contain {feedback}"),
        ({"trainer": {"tools": [len]}}, "does not support tools in SelfDistillationTrainer"),
    ],
)
def test_refusals(tiny, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        build(tiny, tmp_path, **options)
