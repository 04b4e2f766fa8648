"""The gradient, worked out again from the log with plain transformers and whole logits."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainerCallback

from tests import kit
from trl_feedback import SelfDistillationConfig, SelfDistillationTrainer, Verdict, read_rollouts

TEMPLATES = {"teacher_solution_template": " Right: {solution}", "teacher_feedback_template": " Told: {feedback}"}


def verifier(completion_ids, number, **_):
    """Odd tasks are never solved, and a third of the failures get no feedback."""
    sums = map(kit.checksum, completion_ids)
    solved = [(n % 2 == 0 and total % 2 == 0, total) for n, total in zip(number, sums, strict=True)]
    return [1.0 if ok else Verdict(total % 5 / 10, f"Hint {total % 97}." * (total % 3)) for ok, total in solved]


def build(model, folder, reward=verifier, trainer=None, **options):
    options = kit.options(folder, **{"num_generations": 6, "per_device_train_batch_size": 12} | TEMPLATES | options)
    built = SelfDistillationTrainer(model, reward, SelfDistillationConfig(**options), kit.tasks(8), **trainer or {})
    kit.script(built, lambda context, count: f"{kit.checksum([*context.encode(), count]):x}"[: 2 + count])
    return built


def snapshots(trainer):
    """The trained weights before each optimizer step."""
    taken = []

    class Snapshot(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            taken.append({name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad})

    trainer.add_callback(Snapshot())
    return taken


def teacher_prompt(row, rows):
    solved = [other for other in rows if other["tree"] == row["tree"] and other["solved"] and other is not row]
    addition = f" Right: {solved[0]['completion']}" if solved else ""
    addition += f" Told: {row['feedback']}" if row["feedback"] else ""
    chat = [{"role": "user", "content": row["task"] + addition}]
    return addition and kit.tokenizer().apply_chat_template(chat, add_generation_prompt=True, return_dict=False)


def distributions(model, prompt, completion, temperature):
    return (model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1] / temperature).log_softmax(-1)


def expected_gradient(student, teacher, sampler, rows, args):
    prompts = {row["id"]: teacher_prompt(row, rows) for row in rows}
    taught = [row for row in rows if prompts[row["id"]] and not (args.routed and row["solved"])]
    others = [row for row in rows if args.routed and row not in taught]
    assert [row for row in rows if row["objective"] == "distillation"] == taught and 0 < len(taught) < len(rows)
    assert [row for row in rows if row["objective"] == "grpo"] == others
    divergences, entropies = [], []
    for row in taught:
        p = distributions(student, row["prompt_ids"], row["completion_ids"], args.temperature)
        with torch.no_grad():
            q = distributions(teacher, prompts[row["id"]], row["completion_ids"], args.temperature)
            ratio = (kit.logps(student, row, args.temperature) - kit.logps(sampler, row, args.temperature)).exp()
        divergence = (p.exp() * (p - q)).sum(-1)
        if args.divergence == "jsd":
            middle = ((p.exp() + q.exp()) / 2).log()
            divergence = (p.exp() * (p - middle) + q.exp() * (q - middle)).sum(-1) / 2
        divergences.append(divergence * ratio.clamp(max=args.max_importance_weight))
        entropies.append(-(q.exp() * q).sum(-1))
    weights = (-args.routed * args.teacher_entropy_coef * torch.cat(entropies)).exp()
    total = (torch.cat(divergences) * weights / weights.mean()).sum()
    for row in others:
        group = [other for other in rows if other["tree"] == row["tree"]]
        advantage = kit.standardised([other["reward"] for other in group])[group.index(row)]
        total = total - advantage * kit.logps(student, row, args.temperature).sum()
    (total / sum(len(row["completion_ids"]) for row in taught + others)).backward()
    return kit.gradient_of(student)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"divergence": "jsd", "share_prefixes": False, "max_tokens_per_pass": 200},
        {"routed": True, "max_tokens_per_pass": 70, "teacher_entropy_coef": 3.0},
        {"routed": True, "teacher_entropy_coef": 0.0, "gradient_accumulation_steps": 2},
        {"num_iterations": 2, "max_importance_weight": 1.05},
        {"lora": True, "routed": True, "activation_checkpointing": True},
        {"architecture": "gemma2"},
    ],
    ids=str,
)
def test_the_second_step_against_a_teacher_that_has_moved(tmp_path, options):
    options = {"max_steps": 2, "learning_rate": 0.3, "teacher_update_rate": 0.25, "temperature": 0.8} | options
    caps = {"final_logit_softcapping": 2.0} if "architecture" in options else {}
    tiny = kit.save_tiny(tmp_path / "model", options.pop("architecture", "llama"), **caps)
    student, arguments = AutoModelForCausalLM.from_pretrained(tiny), {}
    if options.pop("lora", False):
        arguments["peft_config"] = LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
        student = get_peft_model(student, copy.deepcopy(arguments["peft_config"]))
    trainer = build(tiny, tmp_path, trainer=arguments, **options)
    weights = snapshots(trainer)
    _, actual = kit.train(trainer)

    first, second = weights
    teacher, sampler = copy.deepcopy(student), copy.deepcopy(student)
    is_reused = trainer.args.num_iterations > 1
    assert not student.load_state_dict(second, strict=False).unexpected_keys
    teacher.load_state_dict({name: 0.75 * first[name] + 0.25 * second[name] for name in first}, strict=False)
    sampler.load_state_dict(first if is_reused else second, strict=False)
    rows = [row for row in read_rollouts(tmp_path) if row["step"] == (1 if is_reused else 2)]
    assert kit.relative_error(actual, expected_gradient(student, teacher, sampler, rows, trainer.args)) < 2e-5
