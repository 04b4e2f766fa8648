"""What gives the score gives no feedback, unless the metric's name says so."""

import json
import re

import pytest
from datasets import Dataset

from trl_feedback import Verdict

from .test_rounds import run, values

QUIZ = Dataset.from_dict({"prompt": [f"Question {n}" for n in range(4)], "answer": list("ABCD")})
GUIDED = ", guided by the scorer"


def guess(messages):
    """A, B, C and D in turn."""
    return "ABCDD"[len(messages) // 2]


def is_right(completions, answer, **_):
    return [float(completion == gold) for completion, gold in zip(completions, answer, strict=True)]


def is_not(completions, letter="A", **_):
    return [Verdict(completion != letter, f"Try again, not number {ord(letter)}.") for completion in completions]


def test_a_reward_alone_scores_one_attempt(endpoint):
    evaluation = run(endpoint, QUIZ, guess, reward_funcs=is_right)
    assert values(evaluation) == {"pass@1, round 1": 0.25, "mean reward": 0.25} and len(endpoint.requests) == 4


@pytest.mark.parametrize("feedback_funcs", [None, is_right, "math"])
def test_rounds_that_the_scorer_guides_say_so_beside_independent_samples(endpoint, feedback_funcs):
    evaluation = run(endpoint, QUIZ, guess, reward_funcs=is_right, feedback_funcs=feedback_funcs, rounds=[1, 3, 5])
    assert list(values(evaluation).items()) == [
        ("pass@1, round 1", 0.25),
        (f"solved by round 3{GUIDED}", 0.75),
        ("solved by 3 independent samples", 0.25),
        (f"solved by round 5{GUIDED}", 1),
        ("solved by 5 independent samples", 0.25),
        (f"mean reward{GUIDED}", 1),
    ]


def test_independent_samples_are_varied_and_see_no_feedback(endpoint):
    letters = iter("A" + "D" + "BCD")  # the first attempt, its retry, and the fresh ones
    evaluation = run(endpoint, QUIZ.select([3]), lambda _: next(letters), reward_funcs=is_right, rounds=[3, 4, 5])
    assert [values(evaluation)[f"solved by {count} independent samples"] for count in (3, 4, 5)] == [0, 1, 1]
    fresh = endpoint.requests[2:]
    assert [(len(request["messages"]), request["temperature"]) for request in fresh] == [(1, 0.8)] * 3
    assert len({request["seed"] for request in endpoint.requests}) == 5


@pytest.mark.parametrize("reward_funcs", [is_right, None])
def test_feedback_funcs_alone_decide_on_retries(endpoint, reward_funcs):
    evaluation = run(endpoint, QUIZ, guess, reward_funcs=reward_funcs, feedback_funcs=is_not)
    assert [values(evaluation)[f"pass@1, round {count}"] for count in (1, 3, 5)] == [0.25] * 3
    assert [task["samples"][0][-1]["solved"] for task in evaluation.benchmarks[0]["tasks"]] == [0, 1, 0, 0]
    retries = [request["messages"][-1]["content"] for request in endpoint.requests if len(request["messages"]) > 1]
    assert len(retries) == 4 and all("Try again, not number 65." in text for text in retries)


def test_an_attempt_is_retried_until_every_feedback_function_passes_it(endpoint):
    async def is_not_b(completions, **_):
        return is_not(completions, "B")

    evaluation = run(endpoint, QUIZ, guess, reward_funcs=is_right, feedback_funcs=[is_not, is_not_b], limit=1)
    attempts = evaluation.benchmarks[0]["tasks"][0]["samples"][0]
    assert [attempt["feedback"] for attempt in attempts[:-1]] == [
        "Try again, not number 65.",
        "Try again, not number 66.",
    ]


def lookup_table(messages):
    quoted = re.findall(r"assert f\((\d+)\) == (\d+)", " ".join(message["content"] for message in messages[2::2]))
    return f"def f(x): return { {int(x): int(y) for x, y in quoted} }.get(x)"


@pytest.mark.parametrize(
    "options", [{}, {"reward_funcs": "code"}, {"reward_funcs": "code", "feedback_funcs": "code"}, None]
)
def test_a_table_of_the_quoted_tests_never_scores(endpoint, code_reward, options):
    tasks = Dataset.from_dict({"prompt": ["Square."], "tests": [[f"assert f({n}) == {n * n}" for n in (7, 31, 32)]]})
    evaluation = run(endpoint, tasks, lookup_table, **{"reward_funcs": code_reward} if options is None else options)
    assert [values(evaluation)[f"pass@1, round {count}"] for count in (1, 3, 5)] == [0, 0, 0]
    sent = json.dumps([request["messages"] for request in endpoint.requests])
    assert "f(7) == 49" in sent and "961" not in sent and len(endpoint.requests) == 2


def test_feedback_funcs_are_not_given_the_hidden_tests(endpoint):
    given, tasks = (
        [],
        Dataset.from_dict({"prompt": ["?"], "tests": [["assert f(1)"]], "hidden_tests": [["assert f(2)"]]}),
    )

    def lint(tests, hidden_tests, **_):
        given.append((tests, hidden_tests))
        return [1]

    run(endpoint, tasks, lambda _: "f = abs", feedback_funcs=lint)
    assert given == [([["assert f(1)"]], [None])]


def test_a_datasets_split_column_is_followed(endpoint):
    tasks = QUIZ.add_column("Split", ["test", "train", "Test", "train"])
    assert [task["prompt"] for task in run(endpoint, tasks, guess).benchmarks[0]["tasks"]] == QUIZ["prompt"][::2]
    for source, message in [(tasks, r"Its splits are \['test', 'train'\]"), (QUIZ, "no 'split' column")]:
        with pytest.raises(ValueError, match=message):
            run(endpoint, source, guess, split="validation")


def test_four_right_tasks_leave_room_for_doubt(endpoint):
    evaluation = run(endpoint, QUIZ, lambda messages: "ABCD"[int(messages[0]["content"][-1])], reward_funcs=is_right)
    for row in evaluation.scores:
        assert (row["value"], row["low"], row["high"]) == (1, pytest.approx(0.025**0.25), 1)
    assert all(row["low"] < 0 < row["high"] for row in evaluation.compare(evaluation))


@pytest.mark.parametrize("placement", ["turn", "prompt"])
@pytest.mark.parametrize(("column", "options"), [("solution", {}), ("key", {"answer_column": "key"})])
def test_a_copier_gains_nothing_from_feedback_that_has_the_answer(endpoint, tmp_path, placement, column, options):
    def blurts(completions, **columns):
        return [Verdict(0, f"Check the sum. I get {gold}.") for gold in columns[column]]

    def scores(completions, **columns):
        return [gold in completion for completion, gold in zip(completions, columns[column], strict=True)]

    trained = {"version": 1, "prompt_format": "chat", "feedback_placement": placement, "answer_column": "elsewhere"}
    (tmp_path / "trl_feedback_config.json").write_text(json.dumps(trained))
    options = options | {"reward_funcs": scores, "feedback_funcs": blurts, "settings_from": tmp_path, "rounds": [2]}
    evaluation = run(endpoint, Dataset.from_dict({"prompt": ["Sum?"], column: ["73914"]}), json.dumps, **options)
    assert values(evaluation)["pass@1, round 2"] == 0 and "Check the sum." in json.dumps(endpoint.requests[-1])
