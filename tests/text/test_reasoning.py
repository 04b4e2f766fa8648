"""Reasoning is never rewarded as an answer, and never shown to a retry, however the model marks it."""

from importlib.resources import files

import pytest
from tokenizers import AddedToken
from trl.chat_template_utils import add_response_schema

from tests import kit, methods
from trl_feedback import MurphyConfig, MurphyTrainer, read_rollouts
from trl_feedback.chat import LocalChat
from trl_feedback.evaluation import evaluate_model
from trl_feedback.generation.sampler import Generated
from trl_feedback.generation.transformers import TransformersSampler
from trl_feedback.rewards import CodeReward, MathReward
from trl_feedback.text.reasoning import without_reasoning

HARMONY = "<|start|> <|channel|> <|message|> <|end|> <|return|>"
GEMMA = "<|turn> <turn|> <|channel> <channel|> <|think|>"
# For each: TRL's template, its special tokens, and what the model writes before its reasoning and after it.
FAMILIES = {
    "qwen3": ("qwen3", "", "<think>\n", "\n</think>\n\n"),
    "qwen3.5": ("qwen3_5_think", "", "", "\n</think>\n\n"),
    "r1": ("deepseek_r1_distill", "", "", "\n</think>\n\n"),
    "r1 with its schema": ("deepseek_r1_distill", "", "", "\n</think>\n\n"),
    "own template": (None, "", "", "</think>"),
    "special tags": (None, "<think> </think>", "", "</think>"),
    "gpt-oss": (
        "gptoss",
        HARMONY,
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    "gemma4": ("gemma4", GEMMA, "<|channel>thought\n", "<channel|>"),
}
THOUGHT = "Privately, maybe \\boxed{7}"
OPTIONS = {"chat_template_kwargs": {"enable_thinking": True}}


class Model:
    def __init__(self, name, folder):
        template, special, self.opening, self.closing = FAMILIES[name]
        own = kit.CHATML.replace("assistant\n", "assistant\n<think>\n")
        self.tokenizer = kit.tokenizer(
            files("trl").joinpath(f"chat_templates/{template}.jinja").read_text() if template else own
        )
        self.tokenizer.add_tokens([AddedToken(name, special=True) for name in special.split()], special_tokens=True)
        self.tokenizer.bos_token = "<|im_start|>"
        if name.endswith("schema"):
            add_response_schema(self.tokenizer)
        self.tokenizer.save_pretrained(folder)
        kit.tiny_model(vocab_size=len(self.tokenizer)).save_pretrained(folder)
        self.path = str(folder)

    def cut_off(self):
        return self.tokenizer.encode(self.opening + THOUGHT)

    def answering(self, answer):
        return [*self.tokenizer.encode(self.opening + THOUGHT + self.closing + answer), kit.EOS]


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, tmp_path_factory):
    return Model(request.param, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def maths():
    with MathReward(workers=1) as reward:
        yield reward


def test_only_an_answer_after_the_reasoning_counts_and_reaches_the_retry(model, maths, tmp_path):
    config = MurphyConfig(**kit.options(tmp_path, num_retries=1, **OPTIONS))
    trainer = MurphyTrainer(model.path, maths, config, kit.tasks(2, answer=["7"] * 2))
    replies = [
        model.cut_off(),
        model.answering("It is \\boxed{8}"),
        model.answering("\\boxed{7}"),
        model.answering("No."),
    ]
    kit.script(trainer, lambda _, count: replies[count])
    trainer.train()
    rows = [row for row in read_rollouts(tmp_path) if row["tree"] == 0]
    assert [row["reward"] for row in rows[:4]] == [0, 0, 1, 0] and THOUGHT in rows[0]["completion"]
    retries = [model.tokenizer.decode(row["prompt_ids"]) for row in rows[4:]]
    assert len(retries) == 3 and "It is \\boxed{8}" in retries[1] and not any("Privately" in text for text in retries)


def test_evaluation_reads_replies_alike(model, monkeypatch, tmp_path):
    contexts, right = [], "```python\ndef f(): return 1\n```"
    cut = model.tokenizer.encode(f"{model.opening}Privately {right}")
    replies = iter([(cut, True), (model.answering("f = 2")[:-1], False), (model.answering(right)[:-1], False)])
    monkeypatch.setattr(
        TransformersSampler, "_generate", lambda _, rows: (contexts.extend(rows), [Generated(*next(replies))])[1]
    )
    tasks = kit.tasks(1, tests=[["assert f() == 1"]], hidden_tests=[["assert f() > 0"]])
    evaluation = evaluate_model(model.path, tasks, rounds=[1, 2, 3], **OPTIONS)
    assert [score["value"] for score in evaluation.scores] == [0, 0, 1]
    last = model.tokenizer.decode(contexts[-1])
    assert "f = 2" in last and "Privately" not in last


def test_a_local_critics_reasoning_is_not_its_reply(model, monkeypatch):
    replies = [Generated(model.answering("Advice."), False), Generated(model.cut_off(), True)]
    monkeypatch.setattr(TransformersSampler, "_generate", lambda *_: replies)
    finished, cut = LocalChat(model.path)([kit.tasks(1)[0]["prompt"]] * 2)
    assert (without_reasoning(finished).strip(), without_reasoning(cut or "")) == ("Advice.", "")


@pytest.mark.parametrize("name", methods.NAMES)
def test_every_trainer_hides_unfinished_reasoning_from_the_users_own_reward(name, tmp_path):
    model, seen = Model("qwen3.5", tmp_path / "model"), []

    def own(completions, **_):
        seen.extend(message["content"] for (message,) in completions)
        return [1.0] * len(completions)

    trainer = methods.build(name, model.path, tmp_path, max_steps=1)
    trainer.reward_funcs = [own]
    kit.script(trainer, lambda _, count: model.answering("So.") if count else model.cut_off())
    trainer.train()
    assert set(seen) == {"", f"{THOUGHT}\n</think>\n\nSo."}  # a finished reply is as TRL gives it, for format rewards


def test_a_plain_prompt_that_opens_the_reasoning(maths):
    prompts, code = ["Q: 3 + 4? <think>\n"] * 2 + ["Q"], "```python\ndef f(): return 1\n```"
    assert maths(prompts, [THOUGHT, f"</think>{THOUGHT}", THOUGHT], answer=["7"] * 3) == [0, 1, 1]
    with CodeReward(workers=1) as reward:
        assert reward(prompts, [code, f"</think>{code}", code], tests=[["assert f()"]] * 3) == [0, 1, 1]


@pytest.mark.parametrize("markers", [("<answer>", "</answer>"), ("<|begin_of_box|>", "<|end_of_box|>")])
def test_answer_markers_that_are_special_tokens_reach_the_reward(maths, markers, tmp_path):
    tokenizer = kit.tokenizer()
    tokenizer.add_tokens([AddedToken(name, special=True) for name in markers], special_tokens=True)
    tokenizer.save_pretrained(tmp_path / "model")
    kit.tiny_model(vocab_size=len(tokenizer)).save_pretrained(tmp_path / "model")
    config = MurphyConfig(**kit.options(tmp_path / "run", max_turns=1))
    trainer = MurphyTrainer(str(tmp_path / "model"), maths, config, kit.tasks(2, answer=["7"] * 2))
    replies = [f"{markers[0]}{answer}{markers[1]} in {steps}" for answer, steps in ["72", "27"] * 2]
    kit.script(trainer, lambda _, count: [*tokenizer.encode(replies[count]), kit.EOS])
    trainer.train()
    assert [row["reward"] for row in read_rollouts(tmp_path / "run")][:4] == [1, 0, 1, 0]
