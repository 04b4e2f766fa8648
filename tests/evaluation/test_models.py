"""Evaluation through transformers, and the command."""

import json
import subprocess
import sys

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.cli import main
from trl_feedback.evaluation import evaluate_model
from trl_feedback.generation.sampler import Generated
from trl_feedback.generation.transformers import TransformersSampler
from trl_feedback.rewards import CodeReward

EXAM = kit.tasks(3, answer=["A", "B", "C"])


def replies(evaluation):
    return [attempts[0]["reply"] for task in evaluation.benchmarks[0]["tasks"] for attempts in task["samples"]]


def greedy(model, tokens=6):
    """One row at a time, with no cache and no padding."""
    tokenizer, texts = kit.tokenizer(), []
    for prompt in EXAM["prompt"]:
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
        start = len(ids)
        while len(ids) < start + tokens and ids[-1] != kit.EOS:
            ids.append(model(torch.tensor([ids])).logits[0, -1].argmax().item())
        texts.append(tokenizer.decode(ids[start:], skip_special_tokens=True))
    return texts


def save_adapter(tiny, folder, **options):
    torch.manual_seed(0)
    model = get_peft_model(
        kit.tiny_model(),
        LoraConfig(r=4, lora_alpha=16, target_modules=["v_proj", "down_proj"], init_lora_weights=False, **options),
    )
    model.peft_config["default"].base_model_name_or_path = tiny
    model.save_pretrained(folder)
    return model


def test_a_folder_a_loaded_model_and_an_adapter(tiny, tmp_path):
    model, adapted = kit.tiny_model(), save_adapter(tiny, tmp_path)
    assert replies(evaluate_model(tiny, EXAM, max_completion_length=6)) == greedy(model) != greedy(adapted)
    assert replies(evaluate_model(model, EXAM, processing_class=kit.tokenizer(), max_completion_length=6)) == greedy(
        model
    )
    assert replies(evaluate_model(tmp_path, EXAM, max_completion_length=6)) == greedy(adapted)


def test_samples_follow_the_seed_and_leave_the_callers_random_state(tiny):
    model, state = kit.tiny_model(), torch.get_rng_state()
    options = {"processing_class": kit.tokenizer(), "max_completion_length": 6, "num_samples": 3}
    first, again, other = (replies(evaluate_model(model, EXAM, seed=seed, **options)) for seed in (0, 0, 1))
    assert first == again != other and len(set(first)) == 9 and torch.get_rng_state().equal(state)


def test_a_retry_has_the_context_that_murphy_trains_on(tiny, tmp_path, monkeypatch):
    tasks, contexts = kit.tasks(2, tests=[["assert f(1) == 2"]] * 2, hidden_tests=[["assert f(2) == 3"]] * 2), []
    wrong = "def f(x): return 0"
    trainer = kit.murphy(tiny, tmp_path, CodeReward(), tasks, num_retries=1)
    kit.script(trainer, lambda *_: wrong)
    trainer.train()

    def batch(self, rows):
        contexts.extend(map(tuple, rows))
        return [Generated(kit.tokenizer().encode(wrong), False)] * len(rows)

    monkeypatch.setattr(TransformersSampler, "_generate", batch)
    evaluate_model(tiny, tasks, rounds=[2])
    assert set(contexts) == set(map(tuple, read_rollouts(tmp_path)["prompt_ids"]))


def test_thinking_that_the_template_opened_and_the_limit_cut_is_no_answer(tmp_path, monkeypatch):
    model = kit.save_tiny(tmp_path, template=kit.CHATML + "<think>\n")
    ids = kit.tokenizer().encode("Maybe \\boxed{A}? No, wait")
    monkeypatch.setattr(TransformersSampler, "_generate", lambda _, rows: [Generated(ids, True)] * len(rows))
    assert evaluate_model(model, EXAM).scores[0]["value"] == 0


def test_a_models_own_sampling_defaults_are_not_used():
    model = kit.tiny_model()
    model.generation_config.update(do_sample=True, min_p=1.0)
    evaluation = evaluate_model(model, EXAM, processing_class=kit.tokenizer(), num_samples=2, max_completion_length=6)
    assert len(set(replies(evaluation))) == 6 and model.generation_config.min_p == 1.0


def test_evaluating_a_checkpoint_leaves_it_untouched(tmp_path):
    checkpoint = kit.save_tiny(tmp_path / "checkpoint-3")
    assert main(["eval", checkpoint, "--tasks", "tiny-python", "--limit", "1", "--max_completion_length", "2"]) == 0
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("tiny*")] == [
        "_evaluations/checkpoint-3/tiny-python.json"
    ]


def test_the_command_saves_compares_and_notices_new_weights(tmp_path, capsys):
    first, second = (kit.save_tiny(tmp_path / name, seed=seed) for seed, name in enumerate(("first", "second")))
    command = ["eval", first, "--tasks", "tiny-python", "--limit", "2", "--max_completion_length", "4"]
    assert main([*command, "--baseline", second]) == 0
    printed = capsys.readouterr().out
    assert "pass@1, round 5" in printed and "Difference" in printed and "come from the public tests" in printed
    saved = [f"{model}/_evaluations/tiny-python.json" for model in (first, second)]
    with open(saved[0]) as file:
        data = json.load(file)
    assert data["version"] == 2 and len(data["benchmarks"][0]["tasks"][0]["samples"][0]) == 5
    assert main(["eval", saved[0], "--baseline", saved[1]]) == 0
    assert capsys.readouterr().out.splitlines()[-4:] == printed.splitlines()[-4:]
    kit.save_tiny(first, seed=2)
    assert main(command) == 2 and "has weights=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("eval ./nowhere --tasks tiny-python", "neither a model's folder nor a Hub id"),
        ("eval . --tasks tiny-python", "holds no weights"),
        ("eval MODEL", "--tasks is needed"),
        ("eval MODEL --tasks missing.jsonl", "missing.jsonl is not a file"),
        ("eval MODEL --tasks tiny-python --k 5", "needs at least 5 samples"),
        ("eval MODEL --tasks tiny-python --num_samples 2 --temperature 0", "would be the same"),
        ("eval MODEL --tasks tiny-python --group_by colour", "no column 'colour'"),
        ("eval MODEL --tasks tiny-python --max_completion_length 99999", "leaves no room"),
        ("eval MODEL --tasks tiny-python --output .", "is a folder"),
        ("eval MODEL --tasks tiny-python --baseline missing.json", "missing.json"),
        ("eval MODEL --tasks tiny-python --top_p 0.9", "no effect at temperature 0"),
        ("view nowhere", "There is no folder"),
        ("view .", "has no metrics and no rollout log"),
    ],
)
def test_an_error_is_one_plain_line(tiny, tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.replace("MODEL", tiny).split()) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_a_bad_flag_is_two_lines_and_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from trl_feedback.cli import main; main(['eval', '--rounds=0'])"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert run.returncode == 2 and len(run.stderr.splitlines()) == 2 and "at least 1" in run.stderr


def script(monkeypatch, reply):
    """Replace the model by a function of its context's text. The list gathers those texts."""
    tokenizer, contexts = kit.tokenizer(), []

    def batch(_, rows):
        contexts.extend(texts := list(map(tokenizer.decode, rows)))
        return [Generated(tokenizer.encode(reply(text)), False) for text in texts]

    monkeypatch.setattr(TransformersSampler, "_generate", batch)
    return contexts


def test_a_finished_evaluation_is_added_to_and_graded_again(tiny, tmp_path, monkeypatch):
    contexts, output = script(monkeypatch, lambda _: "\\boxed{A}"), tmp_path / "out.json"
    evaluate_model(tiny, EXAM, limit=2, output=output)
    output.write_text(output.read_text().replace('"solved": false', '"solved": true'))  # as a laxer grader left it
    assert evaluate_model(tiny, EXAM, output=output).scores[0]["value"] == pytest.approx(1 / 3) and len(contexts) == 3
    with pytest.raises(ValueError, match="has tasks that this one lacks"):
        evaluate_model(tiny, EXAM, limit=2, output=output)
    assert evaluate_model(tiny, EXAM, limit=1, overwrite=True, output=output).scores[0]["value"] == 1


def test_a_reward_that_may_have_changed_unseen_is_asked_again(tiny, tmp_path):
    options = {"output": tmp_path / "out.json", "max_completion_length": 1}
    scores = [evaluate_model(tiny, EXAM, reward_funcs=kit.always(value), **options).scores[0] for value in (0, 1)]
    assert [score["value"] for score in scores] == [0, 1]


def test_a_journal_of_the_first_format_continues_as_it_began(tiny, tmp_path, monkeypatch):
    contexts, tasks = script(monkeypatch, lambda _: "1"), kit.tasks(2, chat=False)
    options = {"reward_funcs": kit.always(0), "output": tmp_path / "out.json"}
    began = evaluate_model(tiny, tasks, limit=1, rounds=[1, 3], max_completion_length=1024, **options)
    del began.settings["prompt_format"], began.benchmarks[0]["tasks"][0]["resamples"]
    entry = {"format": "trl_feedback.evaluation", "version": 1, "settings": began.settings, "benchmark": "tasks"}
    (tmp_path / "out.json.partial").write_text(json.dumps(entry | {"tasks": began.benchmarks[0]["tasks"]}) + "\n")
    (tmp_path / "out.json").unlink()
    contexts.clear()
    continued = evaluate_model(tiny, tasks, **options)
    assert contexts[0] == tasks[1]["prompt"] and not any(text.startswith("Task 0") for text in contexts)
    assert [(row["metric"], row["tasks"]) for row in continued.scores][:2] == [
        ("pass@1, round 1", 2),
        ("solved by round 3, guided by the scorer", 2),
    ]


def test_a_reply_has_the_room_that_the_model_has():
    model, tasks = kit.tiny_model(max_position_embeddings=1100), kit.tasks(1)
    model.lm_head.weight.data[kit.EOS] = 0  # it never ends its reply
    lengths, options = [], {"processing_class": kit.tokenizer()}

    def measure(completion_ids, **_):
        lengths.extend(map(len, completion_ids))
        return [1]

    evaluate_model(model, tasks, reward_funcs=measure, **options)
    prompt = kit.tokenizer().apply_chat_template(tasks[0]["prompt"], add_generation_prompt=True, return_dict=False)
    assert lengths == [1100 - len(prompt)] and lengths[0] > 1024
