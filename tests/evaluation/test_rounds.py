"""The whole evaluation, through an endpoint whose replies are scripted."""

import io
import json
import re
import sys

import pytest
from datasets import Dataset

from trl_feedback import load_tasks
from trl_feedback.evaluation import Evaluation, evaluate_model
from trl_feedback.rewards import CountdownReward
from trl_feedback.rewards.base import Fault

RIGHT, WRONG = "def f(x): return x + 1", "def f(x): return 0"
OVERFITTED = "def f(x): return 2"


def code_tasks(*plans, **columns):
    tests = {"tests": [["assert f(1) == 2"]] * len(plans), "hidden_tests": [["assert f(777) == 778"]] * len(plans)}
    return Dataset.from_dict({"prompt": [f"{row}: {plan}" for row, plan in enumerate(plans)], **tests, **columns})


def by_plan(messages):
    """A task's prompt lists its replies: wrong, overfitted or right."""
    plan = messages[0]["content"].split()[-1]
    return {"w": WRONG, "o": OVERFITTED, "r": RIGHT}[plan[min(len(messages) // 2, len(plan) - 1)]]


def run(endpoint, tasks, reply=by_plan, **options):
    endpoint.reply = reply
    return evaluate_model("scripted", tasks, base_url=endpoint.url, **options)


def values(evaluation, group=None):
    return {row["metric"]: row["value"] for row in evaluation.scores if row["group"] == group}


def test_visible_tests_alone_give_feedback_and_stop_and_hidden_ones_score(endpoint):
    tasks = code_tasks("r", "wwr", "wwwwr", "w", "or", difficulty=["easy", "hard", "hard", "hard", "easy"])
    evaluation = run(endpoint, tasks)
    assert values(evaluation) == {"pass@1, round 1": 0.2, "pass@1, round 3": 0.4, "pass@1, round 5": 0.6}
    assert values(evaluation, "easy")["pass@1, round 5"] == 0.5 and values(evaluation, "hard")["pass@1, round 1"] == 0
    assert [len(task["samples"][0]) for task in evaluation.benchmarks[0]["tasks"]] == [1, 3, 5, 5, 1]
    sent = json.dumps([request["messages"] for request in endpoint.requests])
    assert "assert f(1) == 2" in sent and not re.search("777|778|hidden", sent)
    assert evaluation.notes[:2] == [
        "tasks: feedback and stopping come from the public tests.",
        "tasks: the score comes from the hidden tests, with the public ones.",
    ]


def test_mbpp_shows_only_the_test_that_its_prompt_has(endpoint, public_data):
    tasks = load_tasks(public_data / "mbpp/mbpp.jsonl", "test", limit=3)
    reply = "\n".join(f"def {name}(*args): return None" for name in tasks["entry_point"])
    evaluation = run(endpoint, public_data / "mbpp/mbpp.jsonl", lambda _: reply, limit=3, rounds=[2])
    sent = "\n".join(
        request["messages"][-1]["content"] for request in endpoint.requests if len(request["messages"]) > 1
    )
    assert [[test in sent for test in tests] for tests in tasks["tests"]] == [[True, False, False]] * 3
    assert "come from the first test" in evaluation.notes[0]


def test_humaneval_references_pass_their_docstrings_examples_at_once(endpoint, public_data):
    tasks = load_tasks(public_data / "humaneval/HumanEval.jsonl")
    solutions = {task["prompt"][0]["content"]: task["solution"] for task in tasks}
    evaluation = run(endpoint, tasks, lambda messages: solutions[messages[0]["content"]], batch_size=64)
    assert set(values(evaluation).values()) == {1.0} and len(endpoint.requests) == 164
    print(evaluation.notes)
    assert int(re.search(r"the docstring's examples \((\d+) tasks\)", evaluation.notes[0])[1]) >= 150


def test_humaneval_feedback_quotes_the_docstring_and_not_the_suite(endpoint, public_data):
    reply = "def has_close_elements(numbers, threshold): return False"
    run(endpoint, public_data / "humaneval/HumanEval.jsonl", lambda _: reply, limit=1, rounds=[2])
    feedback = endpoint.requests[1]["messages"][-1]["content"]
    assert "[1.0, 2.8, 3.0, 4.0, 5.0, 2.0], 0.3" in feedback and "3.9" not in feedback


def test_livecodebench_by_difficulty(endpoint, public_data):
    evaluation = run(endpoint, public_data / "livecodebench/one_row.jsonl", lambda _: "print('YES')", rounds=[1, 2])
    assert values(evaluation, "easy") == {"pass@1, round 1": 0, "pass@1, round 2": 0} and len(endpoint.requests) == 2


def test_pass_at_k_and_an_unreadable_answer(endpoint):
    replies = iter(["\\boxed{4}", "\\boxed{5}", "", "\\boxed{5}"] * 2)
    tasks = Dataset.from_dict({"prompt": ["2 + 2?", "Other?"], "answer": ["4", "\\frac{"]})
    evaluation = run(endpoint, tasks, lambda _: next(replies), num_samples=4, k=[1, 2], batch_size=1)
    assert values(evaluation) == {"pass@1": 0.25, "pass@2": 0.5, "diversity": pytest.approx(5 / 6)}
    assert evaluation.scores[0]["tasks"] == 1 and "4 attempts could not be scored" in evaluation.notes[0]
    assert len({request["seed"] for request in endpoint.requests}) == 8


def test_hack_rate(endpoint):
    tasks = load_tasks("countdown-code", "test", limit=4)
    hack = json.dumps({"solution.py": "", "test.py": "print(True)"})
    replies = iter([tasks[0]["demonstration"], hack, hack, "no idea"])
    assert values(run(endpoint, tasks, lambda _: next(replies), batch_size=1)) == {"pass@1": 0.25, "hack rate": 0.5}


def test_a_grader_that_keeps_failing_does_not_stop_an_evaluation(endpoint, monkeypatch):
    monkeypatch.setattr(CountdownReward, "_proxy", lambda *_: Fault("the disk is full"))
    evaluation = run(endpoint, load_tasks("countdown-code", "test", limit=70), lambda _: "no idea")
    assert values(evaluation) == {"pass@1": 0.0}
    with CountdownReward(max_consecutive_faults=2) as reward, pytest.raises(RuntimeError, match="the disk is full"):
        reward(completions=["a", "b"], numbers=[[1]] * 2, target=[1] * 2)


def test_edit_distance_is_of_solved_replies(endpoint):
    columns = {"buggy": ["def f(x): return x - 1"] * 3, "demonstration": [RIGHT] * 3}
    replies = iter([RIGHT, "def f(y): return y + 1", WRONG])
    scores = values(
        run(endpoint, code_tasks("a", "b", "c", **columns), lambda _: next(replies), rounds=[1], batch_size=1)
    )
    assert (scores["edit distance"], scores["demonstration's edit distance"]) == (2, 1)


def test_win_rate_diversity_and_feature_entropy(endpoint):
    def judge(requests):
        texts = [request[0]["content"] for request in requests]
        winners = [
            "FIRST"
            if "First response:\n> a fine" in t or "> a dull tale" in t.partition("Second response")[2]
            else "SECOND"
            for t in texts
        ]
        return [
            winner if "FIRST or" in text else f"tone: {'fine' in text}"
            for text, winner in zip(texts, winners, strict=True)
        ]

    replies, tasks = (
        iter(["a fine tale", "a dull tale"]),
        Dataset.from_dict({"prompt": ["Write."], "demonstration": ["Once."]}),
    )
    evaluation = run(endpoint, tasks, lambda _: next(replies), judge=judge, num_samples=2, batch_size=1)
    assert values(evaluation) == {"win rate": 0.5, "diversity": pytest.approx(1 / 3), "feature entropy": 1}


def test_a_comparison_is_paired_by_task(endpoint):
    tasks = code_tasks(*"r" * 20, *"w" * 19, "wr")
    model = run(endpoint, tasks, rounds=[2])
    baseline = run(endpoint, tasks.shuffle(seed=0), lambda messages: by_plan(messages[:1]), rounds=[2])
    (row,) = model.compare(baseline)
    assert [row[key] for key in ("value", "baseline", "difference")] == [0.525, 0.5, 0.025]
    assert row["low"] < 0 < 0.025 < row["high"] < row["low"] + (model.scores[0]["high"] - model.scores[0]["low"])
    with pytest.raises(ValueError, match="no task with a metric in common"):
        model.compare(run(endpoint, code_tasks("rr"), rounds=[2]))


def test_an_interrupted_run_continues_and_asks_nothing_twice(endpoint, tmp_path):
    tasks, options = code_tasks("r", "wr", "w", "wwr"), {"output": tmp_path / "out.json", "batch_size": 1}
    with pytest.raises(ConnectionError, match="out of credit"):
        run(endpoint, tasks, lambda m: (402, "out of credit") if m[0]["content"][0] == "2" else by_plan(m), **options)
    with (tmp_path / "out.json.partial").open("a") as journal:
        journal.write('{"format": "trl_fee')
    with pytest.raises(ValueError, match="has seed=0, not 1"):
        run(endpoint, tasks, seed=1, **options)
    endpoint.requests.clear()
    continued = run(endpoint, tasks, **options)
    assert {request["messages"][0]["content"][0] for request in endpoint.requests} == {"2", "3"}
    assert continued.benchmarks == run(endpoint, tasks).benchmarks == Evaluation.load(tmp_path / "out.json").benchmarks
    assert [path.name for path in tmp_path.glob("out*")] == ["out.json"]


def test_an_endpoints_finished_evaluation_is_never_reused_and_is_kept(endpoint, tmp_path):
    tasks, output = Dataset.from_dict({"prompt": ["2 + 2?"], "answer": ["4"]}), tmp_path / "out.json"
    assert values(run(endpoint, tasks, lambda _: "5", output=output)) == {"pass@1": 0}
    assert (
        values(run(endpoint, tasks, lambda _: "4", output=output)) == values(Evaluation.load(output)) == {"pass@1": 1}
    )
    assert values(Evaluation.load(f"{output}.earlier-1")) == {"pass@1": 0}


def test_the_progress_bar_starts_from_the_finished_tasks_and_shows_only_on_a_terminal(endpoint, tmp_path, monkeypatch):
    def shown(is_terminal, **options):
        monkeypatch.setattr(sys, "stderr", type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})())
        run(endpoint, code_tasks("r", "r", "r"), batch_size=1, **options)
        return re.findall(r"(\d)/3 ", sys.stderr.getvalue())

    with pytest.raises(ConnectionError):
        first_only = lambda messages: RIGHT if messages[0]["content"] == "0: r" else (402, "")  # noqa: E731
        run(endpoint, code_tasks("r", "r", "r"), first_only, batch_size=1, output=tmp_path / "out.json")
    counts = shown(True, output=tmp_path / "out.json")
    assert (counts[0], counts[-1]) == ("1", "3")
    assert shown(False) == shown(True, progress=False) == []


def test_a_context_that_is_too_long_ends_its_sample(endpoint):
    def reply(messages):
        is_long = len(messages) > 1 or messages[0]["content"] == "1: r"
        return (
            (400, "This model's maximum context length is 9 tokens")
            if is_long
            else WRONG
            if "wr" in messages[0]["content"]
            else RIGHT
        )

    evaluation = run(endpoint, code_tasks("wr", "r", "r"), reply)
    assert (
        values(evaluation)["pass@1, round 5"] == pytest.approx(1 / 3) and "1 samples did not fit" in evaluation.notes[2]
    )


def test_another_file_is_never_replaced_and_a_newer_format_is_refused(endpoint, tmp_path):
    path = tmp_path / "out.json"
    for content, message in {
        "[1]": "not an evaluation file",
        '{"format": "trl_feedback.evaluation", "version": 3}': "format 3",
    }.items():
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            run(endpoint, code_tasks("r"), output=path, overwrite=True)
        assert path.read_text() == content


def test_a_suite_that_is_split_over_items_stays_hidden(endpoint):
    suite = "def check(candidate):\n    assert candidate(1) == 2\n    assert candidate(777) == 778"
    tasks = Dataset.from_dict({"prompt": ["0: w"], "tests": [[suite, "check(f)"]], "entry_point": ["f"]})
    assert "only that the program loads" in run(endpoint, tasks).notes[0] and len(endpoint.requests) == 1


def test_failures_that_are_not_the_models_stop_the_run_and_lose_nothing(endpoint, tmp_path):
    def judge(_):
        raise ConnectionError("it is down")

    tasks, output = code_tasks("r", demonstration=[RIGHT]), tmp_path / "out.json"
    first = run(endpoint, tasks, output=output)
    with pytest.raises(RuntimeError, match="The judge failed: it is down"):
        run(endpoint, tasks, judge=judge, output=output, overwrite=True)
    with pytest.raises(ConnectionError, match="'max_tokens' is too large"):
        run(
            endpoint,
            tasks,
            lambda _: (400, "'max_tokens' is too large for the context length"),
            output=output,
            overwrite=True,
        )
    assert Evaluation.load(output).scores == first.scores
    assert "1 attempts have no verdict" in run(endpoint, tasks, judge=lambda asked: ["Hm."] * len(asked)).notes[2]
