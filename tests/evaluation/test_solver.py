"""`Solver` and evaluation with a reward of the user's own, and the settings that travel with a model."""

import json
import re
import threading

import pytest
import torch
from datasets import Dataset

from tests import kit, methods
from tests.evaluation.test_models import script
from trl_feedback import Solver, Verdict
from trl_feedback.cli import main
from trl_feedback.evaluation import evaluate_model

TRAINED = {"system_prompt": "Be brief.", "feedback_template": "Fix: {feedback}", "max_completion_length": 5}


def counts_up(completions, goal, **_):
    said = [int(reply if isinstance(reply, str) else reply[-1]["content"]) for reply in completions]
    return [Verdict(n == wanted, f"Not {n}.") for n, wanted in zip(said, goal, strict=True)]


def goals(*values):
    return [{"prompt": [{"role": "user", "content": f"Task {n}"}], "goal": n} for n in values]


@pytest.fixture
def counter(endpoint):
    """Says which turn it is."""
    endpoint.reply = lambda messages: str(sum(message["role"] == "user" for message in messages))
    return endpoint


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    trainer = kit.murphy(tiny, tmp_path_factory.mktemp("trained"), num_retries=2, max_turns=2, **TRAINED)
    trainer.train()
    trainer.save_model()
    return trainer


def test_each_row_is_retried_until_it_is_solved_or_out_of_turns(counter):
    results = Solver("m", counts_up, base_url=counter.url, max_turns=3)(goals(2, 9, 1))
    assert [(result.completion, result.solved) for result in results] == [("2", True), ("3", False), ("1", True)]
    assert [(one.reward, one.feedback) for one in results[0].attempts] == [(0, "Not 1."), (1, "Not 2.")]
    assert len(counter.requests) == 6


@pytest.mark.parametrize("caller", ["Solver", "evaluate_model"])
def test_a_retry_does_not_wait_for_another_tasks_first_attempt(counter, caller):
    count, retried, released = counter.reply, threading.Event(), []

    def reply(messages):
        if len(messages) > 1:
            retried.set()
        elif messages[0]["content"] == "Task 1":
            released.append(retried.wait(30))
        return count(messages)

    counter.reply = reply
    if caller == "Solver":
        Solver("m", counts_up, base_url=counter.url, max_turns=2)(goals(2, 1))
    else:
        evaluate_model("m", Dataset.from_list(goals(2, 1)), reward_funcs=counts_up, base_url=counter.url, rounds=[2])
    assert released == [True]


def test_the_example_on_the_model_card_runs(trained, monkeypatch):
    trained.create_model_card()
    section = (trained.args.folder / "README.md").read_text().partition("## Use it with feedback")[2]
    monkeypatch.chdir(trained.args.folder.parent)
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], example := {})
    assert [attempt.feedback for attempt in example["result"].attempts] == ["That is not 6 times 7."] * 2


def test_a_local_model_is_prompted_as_it_was_trained(trained):
    tokenizer, model = trained.processing_class, trained.model.eval()

    def greedy(text):
        ids = torch.tensor([tokenizer.encode(text)])
        return model.generate(ids, do_sample=False, max_new_tokens=5)[0, ids.shape[1] :].tolist()

    opening = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nTask 1<|im_end|>\n<|im_start|>assistant\n"
    first = tokenizer.decode(greedy(opening), skip_special_tokens=True)
    retry = f"{opening}{first}<|im_end|>\n<|im_start|>user\nFix: Wrong.<|im_end|>\n<|im_start|>assistant\n"
    expected = [first, tokenizer.decode(greedy(retry), skip_special_tokens=True)]
    for source, options in [(trained.args.output_dir, {}), (model, {"processing_class": tokenizer})]:
        (result,) = Solver(source, kit.always(0), **options)(goals(1))
        assert [attempt.completion for attempt in result.attempts] == expected


@pytest.mark.parametrize("stored", ["trl_feedback_config.json", "training_args.bin"])
def test_evaluation_takes_the_trained_settings_unless_they_are_given(trained, counter, tmp_path, stored):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / stored).write_bytes((trained.args.folder / stored).read_bytes())
    options = {"reward_funcs": counts_up, "base_url": counter.url, "settings_from": tmp_path / "model", "rounds": [2]}
    for given, wording in [({}, "Fix: Not 1."), ({"feedback_template": "Oh. {feedback}"}, "Oh. Not 1.")]:
        evaluate_model("m", Dataset.from_list(goals(2)), **options, **given)
        request = next(request for request in reversed(counter.requests) if len(request["messages"]) > 2)
        assert [message["content"] for message in request["messages"]] == ["Be brief.", "Task 2", "1", wording]
        assert request["max_tokens"] == 5


def test_reading_a_pickled_config_runs_none_of_it(trained, counter, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    torch.save([trained.args, Trap()], tmp_path / "training_args.bin")
    with pytest.raises(FileNotFoundError, match="settings_from"):
        Solver("m", counts_up, base_url=counter.url, settings_from=tmp_path)
    assert not (tmp_path / "opened").exists()


def test_a_mulferl_model_gets_its_feedback_in_the_slot(tiny, counter, tmp_path, monkeypatch):
    trainer = methods.build("mulferl", tiny, tmp_path)
    trainer.save_model()
    contexts = script(monkeypatch, lambda _: "No.")
    Solver(tmp_path, kit.always(0), max_turns=2)(goals(1))
    assert "<thinking><feedback>Wrong.</feedback>" in contexts[-1].replace("\n", "")
    with pytest.raises(ValueError, match="an endpoint cannot be given"):
        Solver("m", kit.always(0), base_url=counter.url, settings_from=tmp_path, max_turns=2)


def test_the_command_scores_rounds_with_a_named_reward(counter, tmp_path, capsys):
    (tmp_path / "tasks.jsonl").write_text(
        "".join(json.dumps(row | {"answer": "SELECT 1"}) + "\n" for row in goals(1, 2, 3, 4))
    )
    flags = ["--tasks", tmp_path / "tasks.jsonl", "--reward_funcs", f"{__name__}:counts_up", "--rounds", 1, 3]
    assert main(["eval", "m", "--base_url", counter.url, *map(str, flags), "--output", str(tmp_path / "out.json")]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert any("round 1 4 25.0%" in line for line in lines) and any(
        "round 3, guided by the scorer 4 75.0%" in line for line in lines
    )


@pytest.mark.parametrize(
    "rows, error, message",
    [
        (goals(1)[0], TypeError, "list of one"),
        ([{"question": "?"}], ValueError, "Row 1: it has no 'prompt'"),
        (["Only a prompt"], ValueError, "goal"),
    ],
)
def test_bad_rows_are_refused_before_any_sampling(counter, rows, error, message):
    with pytest.raises(error, match=message):
        Solver("m", counts_up, base_url=counter.url)(rows)
    assert counter.requests == []


def test_a_later_format_is_refused(counter, tmp_path):
    (tmp_path / "trl_feedback_config.json").write_text('{"version": 2}')
    with pytest.raises(ValueError, match="Upgrade"):
        Solver("m", counts_up, base_url=counter.url, settings_from=tmp_path)


@pytest.mark.parametrize(("rewards", "best"), [([0.9, 0.2, 0.1], "1"), ([0.1, 0.5, None], "2"), ([0, 0, 0], "3")])
def test_the_result_is_the_best_attempt(counter, rewards, best):
    def reward(completions, **_):
        return [rewards[int(completion[-1]["content"]) - 1] for completion in completions]

    (result,) = Solver("m", reward, base_url=counter.url)(goals(1))
    assert (result.completion, result.solved, len(result.attempts)) == (best, False, 3)


def format_reward(completions, **_):
    return [1.0] * len(completions)


def test_several_rewards_need_a_verifier_unless_training_chose_one(counter, tmp_path):
    rewards, tasks, url = [format_reward, counts_up], Dataset.from_list(goals(9)), {"base_url": counter.url}
    unasked = {"version": 1, "verifier": "format_reward"}  # as earlier releases saved it
    (tmp_path / "trl_feedback_config.json").write_text(json.dumps(unasked))
    for options in (url, url | {"settings_from": tmp_path}):
        with pytest.raises(ValueError, match="--verifier counts_up"):
            Solver("m", rewards, **options)
        with pytest.raises(ValueError, match="--verifier counts_up"):
            evaluate_model("m", tasks, reward_funcs=rewards, **options)
    assert counter.requests == []
    (tmp_path / "trl_feedback_config.json").write_text(json.dumps(unasked | {"verifier": "counts_up"}))
    for options in (url | {"verifier": 1}, url | {"settings_from": tmp_path}):
        assert not Solver("m", rewards, **options)(tasks)[0].solved
        assert evaluate_model("m", tasks, reward_funcs=rewards, **options).scores[0]["value"] == 0


@pytest.mark.parametrize(
    "refusal", [(400, 'Unknown name "seed": Cannot find field.'), (422, "body.seed: Extra inputs are not permitted")]
)
def test_a_server_that_refuses_a_seed_is_asked_without_one(counter, refusal):
    count = counter.reply
    counter.reply = lambda messages: refusal if "seed" in counter.requests[-1] else count(messages)
    assert Solver("m", counts_up, base_url=counter.url)(goals(3))[0].solved and len(counter.requests) == 4


def test_an_endpoints_reply_has_all_its_room_and_its_key_is_named(counter, monkeypatch):
    def reply(_):
        limit = counter.requests[-1].get("max_tokens")
        return (400, "max_tokens is too large for this model") if limit and limit > window else "1"

    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("MINE", "for-this-one")
    counter.reply, window = reply, 10**6
    Solver("m", counts_up, base_url=counter.url)(goals(1))
    assert counter.requests[-1]["max_tokens"] > 30_000 and "for-" not in counter.last_headers["Authorization"]
    window = 8192
    assert Solver("m", counts_up, base_url=counter.url, api_key_env="MINE")(goals(1))[0].solved
    assert "max_tokens" not in counter.requests[-1] and counter.last_headers["Authorization"] == "Bearer for-this-one"
    assert Solver("m", counts_up, base_url=counter.url, prompt_format="text")([{"prompt": "?", "goal": 1}])[0].solved
    assert 0.75 * window <= counter.requests[-1]["max_tokens"] <= window
