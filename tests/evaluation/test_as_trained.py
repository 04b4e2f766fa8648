"""`Solver` and evaluation prompt a model as its trainer did, and keep its training rows out of a test score."""

import pytest
from datasets import Dataset

from tests import kit
from tests.evaluation.test_models import script
from trl_feedback import (
    MulFeRLConfig,
    MulFeRLTrainer,
    NoiseCorrectedGRPOConfig,
    NoiseCorrectedGRPOTrainer,
    Solver,
    Verdict,
    read_rollouts,
)
from trl_feedback.cli import main
from trl_feedback.evaluation import Evaluation, evaluate_model

PLAIN = kit.tasks(2, chat=False)
WORDY = kit.always(0, "Not so. " * 60)


def murphy(tiny, folder, **options):
    return kit.murphy(tiny, folder, WORDY, PLAIN, num_retries=2, **options)


def mulferl(tiny, folder, **options):
    return MulFeRLTrainer(tiny, WORDY, MulFeRLConfig(**kit.options(folder, max_turns=2, **options)), PLAIN)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (murphy, {}),
        (murphy, {"prompt_format": "auto", "max_context_length": 200}),
        (murphy, {"system_prompt": "Be brief."}),
        (mulferl, {"slot_prompt": "base", "max_context_length": 400}),
        (mulferl, {"slot_prompt": "chat", "prompt_format": "auto"}),
    ],
)
def test_every_context_is_one_that_training_built(tiny, endpoint, tmp_path, monkeypatch, build, options):
    trainer = build(tiny, tmp_path, **options)
    kit.script(trainer, lambda *_: "No.")
    trainer.train()
    trainer.save_model()
    tokenizer = trainer.processing_class
    trained = {tokenizer.decode(ids) for ids in read_rollouts(tmp_path)["prompt_ids"]}
    contexts = script(monkeypatch, lambda _: "No.")
    Solver(tmp_path, WORDY)(PLAIN)
    assert set(contexts) == trained and len(trained) == 4
    contexts.clear()
    evaluate_model(tmp_path, PLAIN, reward_funcs=WORDY, rounds=[2], include_trained=True)
    assert set(contexts) == trained
    if build is murphy:
        endpoint.reply = lambda _: "No."
        Solver("m", WORDY, base_url=endpoint.url, settings_from=tmp_path)(PLAIN)
        chat = {"tokenize": False, "add_generation_prompt": True}
        sent = {
            one.get("prompt") or tokenizer.apply_chat_template(one["messages"], **chat) for one in endpoint.requests
        }
        assert sent == trained


@pytest.mark.parametrize(
    ("template", "options", "expected"),
    [
        (kit.CHATML, {}, "<|im_start|>user\nWhat is 2+2?<|im_end|>\n<|im_start|>assistant\n"),
        (kit.CHATML, {"prompt_format": "text"}, "What is 2+2?"),
        (kit.CHATML, {"prompt_format": "text", "system_prompt": "Add."}, "Add.\n\nWhat is 2+2?"),
        (None, {}, "What is 2+2?"),
    ],
)
def test_another_models_plain_prompt_goes_through_its_template(tmp_path, monkeypatch, template, options, expected):
    model, contexts = kit.save_tiny(tmp_path, template=template), script(monkeypatch, lambda _: "4")

    def reward(completions, **_):
        return [completion == "4" for completion in completions]

    assert Solver(model, reward, **options)(["What is 2+2?"])[0].solved
    evaluate_model(model, Dataset.from_dict({"prompt": ["What is 2+2?"]}), reward_funcs=reward, **options)
    assert contexts == [expected] * 2


def test_a_model_that_was_trained_with_tools_is_refused_unless_asked(agent, tmp_path):
    def look_up(word: str) -> str:
        """Look a word up.

        Args:
            word: The word.
        """
        return word

    kit.murphy(agent, tmp_path, trainer={"tools": [look_up]}).save_model()
    with pytest.raises(ValueError, match=r"look_up.*without_tools"):
        Solver(tmp_path, kit.always(1))
    with pytest.raises(ValueError, match=r"look_up.*without_tools"):
        evaluate_model(tmp_path, Dataset.from_dict({"prompt": ["New"]}), reward_funcs=kit.always(1))
    assert Solver(tmp_path, kit.always(1), without_tools=True)(["New"])[0].solved


def test_training_rows_stay_out_of_a_test_score(tiny, tmp_path):
    trainer, reward = murphy(tiny, tmp_path / "model"), {"reward_funcs": kit.always(1)}
    trainer.train()
    trainer.save_model()
    for model, options in [
        (tmp_path / "model", reward),
        (trainer.model, reward | {"processing_class": kit.tokenizer()}),
    ]:
        with pytest.raises(ValueError, match=r"trained on all 2 .*include_trained"):
            evaluate_model(model, PLAIN, **options)
        evaluation = evaluate_model(model, kit.tasks(5), **options)
        assert [task["prompt"] for task in evaluation.benchmarks[0]["tasks"]] == kit.tasks(5)["prompt"][2:]
        assert "tasks: 2 tasks that the model was trained on are left out." in evaluation.notes
        assert "no test score" in str(evaluate_model(model, PLAIN, include_trained=True, **options).notes)
    kit.tasks(5).to_json(tmp_path / "tasks.jsonl")
    flags = [
        "--tasks",
        tmp_path / "tasks.jsonl",
        "--reward_funcs",
        "tests.kit:verifier",
        "--output",
        tmp_path / "o.json",
    ]
    assert main(["eval", *map(str, [tmp_path / "model", "--baseline", tiny, *flags])]) == 0
    assert len(Evaluation.load(tmp_path / "o.baseline.json").benchmarks[0]["tasks"]) == 3


def test_a_threshold_that_overruled_verdicts_in_training_does_so_afterwards(tiny, tmp_path):
    def lenient(completions, **_):
        return [Verdict(0.4, solved=True)] * len(completions)

    args = NoiseCorrectedGRPOConfig(**kit.options(tmp_path), false_positive_rate=0.1, reward_threshold=0.5)
    NoiseCorrectedGRPOTrainer(tiny, lenient, args, kit.tasks()).save_model()
    assert [Solver(model, lenient, max_completion_length=2)(["Hi"])[0].solved for model in (tmp_path, tiny)] == [
        False,
        True,
    ]
