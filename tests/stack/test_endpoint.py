"""Critiques and evaluation through a real vLLM server, whose weights no trainer has replaced."""

import pytest
from transformers import AutoTokenizer

from tests import kit
from tests.evaluation.test_models import EXAM, greedy, replies
from trl_feedback.chat import ChatEndpoint
from trl_feedback.evaluation import evaluate_model
from trl_feedback.mulferl import CriticFeedback


def test_the_endpoint_provider_against_a_real_server(tiny, vllm_server, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    settings = {"base_url": f"{vllm_server}/v1", "api_key": "EMPTY", "max_tokens": 8, "cache_dir": tmp_path}
    with pytest.raises(ConnectionError, match="cut off"):
        ChatEndpoint(tiny, **settings)([[{"role": "user", "content": "Go on."}]])
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    bias = {tokenizer.eos_token_id: 100, tokenizer.encode("a", add_special_tokens=False)[0]: 50}
    chat, metrics = ChatEndpoint(tiny, **settings, extra_body={"min_tokens": 3, "logit_bias": bias}), {}
    groups = {"prompts": ["1 + 1?", "2 + 2?"], "completions": [list("3456"), list("5678")]}
    feedback = CriticFeedback(chat)(**groups, log_metric=metrics.__setitem__)
    assert (
        feedback == ["aaa"] * 2 and metrics["feedback/completion_tokens"] == 6 * 4 < metrics["feedback/prompt_tokens"]
    )
    assert CriticFeedback(chat)(**groups, log_metric=metrics.__setitem__) == feedback
    assert (metrics["feedback/cache_hits"], metrics["feedback/prompt_tokens"]) == (6, 0)


def test_a_vllm_server_as_the_endpoint(tiny, vllm_server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    tasks = EXAM.add_item({"prompt": [{"role": "user", "content": "x" * 3000}], "answer": "A", "number": 3})
    evaluation = evaluate_model(tiny, tasks, base_url=f"{vllm_server}/v1", max_completion_length=3)
    assert evaluation.benchmarks[0]["tasks"].pop()["samples"] == [[]]
    whole_characters = [text.rstrip("\ufffd") for text in greedy(kit.tiny_model(), 3)]  # the server holds back the rest
    assert [text.rstrip("\ufffd") for text in replies(evaluation)] == whole_characters


def test_plain_text_with_all_the_room_that_the_server_has(tiny, vllm_server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    tokenizer, tasks = kit.tokenizer(), kit.tasks(1, chat=False, answer=["A"])
    ids = tokenizer(tasks[0]["prompt"], return_tensors="pt")["input_ids"]
    expected = tokenizer.decode(kit.tiny_model().generate(ids, max_new_tokens=24)[0, ids.size(1) :], True)
    (reply,) = replies(evaluate_model(tiny, tasks, base_url=f"{vllm_server}/v1", prompt_format="text"))
    assert reply.replace("\ufffd", "").startswith(expected.replace("\ufffd", "")) and len(reply) > 24
