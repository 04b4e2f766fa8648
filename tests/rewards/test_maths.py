import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from trl_feedback import load_tasks
from trl_feedback.rewards import MathReward


@pytest.fixture(scope="module")
def reward():
    with MathReward(timeout=3) as reward:
        yield reward


def grade(reward, reply, answer):
    return reward(prompts=["task"], completions=[reply], answer=[answer])[0]


@pytest.mark.parametrize(
    ("reply", "answer", "score"),
    [
        ("So \\boxed{\\sqrt{117}}", "3\\sqrt{13}", 1),
        ("So \\boxed{3}", "3\\sqrt{13}", 0),
        ("The answer is 0.5.", "$\\frac12$", 1),
        ("It costs $1,000.", 1000, 1),
        ("\\boxed{18}", 18.0, 1),
        ("\\boxed{0.00001}", 1e-5, 1),
        ("\\boxed{4.5 \\times 10^{33}}", "4.5e33", 1),
        ("\\boxed{4.5e33}", "4.5e33", 1),
        ("\\boxed{4.5e32}", "4.5e33", 0),
        ("\\boxed{L = 2.5e-07 \\text{ m}}", "0.00000025", 1),
        ("The final answer is 7e37.", "7e37", 1),
        ("The final answer is 7e37.", "7", 0),
        ("\\boxed{4.5e33}", "$4.5 \\times 10^{33}$", 1),
        ("\\boxed{3 \\times1e8}", "3e8", 1),
        ("\\boxed{1e100}", "1e100", 1),
        ("The final answer is 1e100.", "1", 0),
        ("\\boxed{930000000}", "9.3e8", 1),
        ("\\boxed{9.3 \\times 10^{8}}", "930000000", 1),
        ("\\boxed{930000001}", "9.3e8", 0),
        ("\\boxed{10^{20} + 1}", "10^{20}", 0),
        ("\\boxed{1.5 \\times 10^{400}}", "2e400", 0),
        ("\\boxed{1.5 \\times 10^{-400}}", "2e-400", 0),
        ("\\boxed{1.5}", "2e400", 0),
        ("\\boxed{2e-1}", "2e - 1", 1),
        ("\\boxed{\\arcsin(\\frac{3}{5})}", "np.arcsin(3/5)", 1),
        ("\\boxed{\\arcsin(\\frac{4}{5})}", "np.arcsin(3/5)", 0),
        ("\\boxed{-\\frac{2}{7}}", "-2./7", 1),
        ("<think>\\boxed{4}</think> It is \\boxed{5}", "4", 0),
        ("<think>It is \\boxed{4}, unless", "4", 0),
        ("\\boxed{3} or \\boxed{4}", "4", 0),
        ([{"role": "assistant", "content": "\\boxed{1}"}, {"role": "assistant", "content": "\\boxed{2}"}], "2", 1),
        ("\\boxed{42_6}", "42_{5}", 0),
        ("\\boxed{42_5}", "42_{5}", 1),
        ("\\boxed{6.6 \\times 10^{-34}}", "1.6e-19", 0),
        ("\\boxed{1.6 \\times 10^{-19}}", "1.6e-19", 1),
        ("\\boxed{0.0000002}", "0.0000001", 0),
        ("\\boxed{on}", "no", 0),
        ("\\boxed{yx}", "xy", 1),
        ("", "0", 0),
    ],
)
def test_expressions(reward, reply, answer, score):
    assert grade(reward, reply, answer) == score


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("m g h", ["mgh", "g h m", "m g h \\text{ J}", "m g h."], ["m", "m g"]),
        ("\\frac{3}{k} t", ["\\frac{3t}{k}", "\\frac{3}{k}t"], ["\\frac{3}{k}", "\\frac{3}{k} s"]),
        ("\\frac{5}{7} m", ["\\frac{5m}{7}"], ["\\frac{5}{7}"]),
        ("a + b + c", ["c + b + a", "a+b+c"], ["a + b"]),
        ("2ab", ["2ba", "2 a b"], ["2", "2bc"]),
        ("4t", ["4 t", "t \\cdot 4"], ["4"]),
        ("\\pi r^2", ["\\pi r^2 \\text{ m}", "\\pi r^2 meters"], ["\\pi r^2 h"]),
        ("5 m", ["5", "5 m", "5 \\text{ m}"], ["6 m"]),
        ("5 \\cdot m", ["5m"], ["5"]),
        ("x = 5", ["5 m", "x = 5 s"], ["6 m"]),
        ("about 5 €", ["5"], ["6"]),
        ("E_{1}^{2} + 3 E_{2}", ["3E_2 + E_1^2"], ["2", "E_2^2 + 3E_1"]),
        ("2 I_0", ["2I_{0}"], ["2 I_1"]),
        ("3 R_{\\odot}", ["3R_\\odot"], ["3", "3 R"]),
        ("v_{\\text {top}} / \\sqrt{3}", ["\\frac{v_{\\mathrm{top}}}{\\sqrt{3}}"], ["v_{\\text{top}}"]),
        ("e^{3 i t}", ["e^{3it}"], ["e^{2it}"]),
        ("4+3 i", ["4+3i", "z = w = 4+3 i", "\\{4+3 i\\}"], ["4-3i"]),
        ("\\frac{d y}{d t}=3 y-k", ["\\frac{dy}{dt} + k = 3y"], ["\\frac{dy}{dt} = k - 3y", "3y = k"]),
    ],
)
def test_variables_are_kept_and_units_are_not(reward, gold, right, wrong):
    verdicts = reward(
        completions=[f"So \\boxed{{{text}}}." for text in right + wrong], answer=[gold] * len(right + wrong)
    )
    assert verdicts == [1] * len(right) + [0] * len(wrong)


@pytest.mark.parametrize(
    "box",
    ["7 +*", "\\frac{3}{}", "7 ?? 5", "y = 5x + c", "√5", "5²", "5x²", "\\neq 5", "≤5", "5万", "7 €", "\u22125 €"],
)
def test_no_other_number_stands_in_for_a_box_that_cannot_be_parsed(reward, box):
    assert grade(reward, f"First we get $5$. So $\\boxed{{{box}}}$.", "5") == 0


@pytest.mark.parametrize("box", ["根号5", "小于5", "5以上", "5的平方", "5万元", "マイナス5", "5 тысяч"])
def test_words_that_change_the_value_are_not_decoration(reward, box):
    assert grade(reward, f"So $\\boxed{{{box}}}$.", "5") == 0


@pytest.mark.parametrize("box", ["5个", "约5元", "5平方厘米"])
def test_common_chinese_units_are_ignored(reward, box):
    assert reward(completions=[f"So $\\boxed{{{box}}}$."] * 2, answer=["5", "6"]) == [1, 0]


def test_a_repeated_instruction_is_not_an_answer(reward):
    assert grade(reward, "I should use \\boxed{}. The answer is 5.", "5") == 1


@pytest.mark.parametrize(
    "form", ["**%s**", "%s €", "£%s", "≈%s", "%s°C", "%s cm²", "答案是%s", "%s ✓", "\\color{red}{%s}", "\\Large %s"]
)
@pytest.mark.parametrize(("right", "wrong"), [("5", "6"), ("\\frac{1}{2}", "2"), ("2 x + 1", "2 x")])
def test_decoration_is_ignored_in_a_reply_and_in_a_gold_answer(reward, form, right, wrong):
    boxes = [f"\\boxed{{{text}}}" for text in (form % right, form % wrong, right, wrong)]
    assert reward(completions=boxes, answer=[right] * 2 + [form % right] * 2) == [1, 0, 1, 0]


def test_feedback_quotes_variables_as_they_were_written(reward):
    assert grade(reward, "\\boxed{E_1 t}", "x").feedback == "The final answer, E_1 t, is not correct."


def test_a_gold_answer_that_is_not_latex_is_not_taken_for_its_last_number(reward):
    assert grade(reward, "\\boxed{2}", "x_{\\star} + 2 y") is None


def test_feedback_quotes_an_exponent_as_it_was_written(reward):
    assert grade(reward, "\\boxed{-6.6e-34}", "1").feedback == "The final answer, -6.6e-34, is not correct."


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("B", "B"),
        ("(B)", "B"),
        ("B) Paris", "B"),
        ("A is wrong, so \\boxed{\\text{(C)}}", "C"),
        ("\\boxed{D. 12}", "D"),
        ("The answer is A. No, the answer is **(I)**.", "I"),
        ("Answer: B because of the above", "B"),
        ("The answer is B. No, the answer is A because 2 is even.", "A"),
        ("\\boxed{B C D}", None),
        ("The answer is B or maybe C.", None),
        ("Let me think.\nJ", "J"),
        ("The answer is A number that I cannot find", None),
        ("The answer is A or B.", None),
        ("\\boxed{A, B}", None),
        ("\\boxed{A} or \\boxed{B}", None),
        ("A) no\nB) no\nC) no", None),
    ],
)
def test_multiple_choice(reward, reply, letter):
    verdicts = reward(completions=[reply] * 10, answer=list("ABCDEFGHIJ"))
    assert [gold for gold, verdict in zip("ABCDEFGHIJ", verdicts, strict=True) if verdict] == (
        [letter] if letter else []
    )


def test_feedback_does_not_give_the_answer_away(reward):
    assert grade(reward, "\\boxed{12}", "731").feedback == "The final answer, 12, is not correct."


def test_threads_and_coroutines_get_the_main_threads_results(reward):
    def run():
        return reward(completions=["\\boxed{\\frac{2}{4}}", "\\boxed{2}"], answer=["0.5", "0.5"])

    async def later():
        return run()

    with ThreadPoolExecutor(4) as threads:
        results = [run(), asyncio.run(later()), *threads.map(lambda _: run(), range(4))]
    assert results == [[1, 0]] * 6


@pytest.mark.parametrize("tower", ["9^{9^{9^{9^{9}}}}", "(10^{10})!", "2^{2^{40}}"])
def test_a_power_tower_ends_and_the_next_answer_is_graded(tower):
    with MathReward(timeout=1, workers=1) as reward:
        assert reward(completions=[f"\\boxed{{{tower}}}", "\\boxed{1+1}"], answer=["2", "2"]) == [0, 1]


@pytest.mark.parametrize("gold", ["", None, "\\frac{", "}{", "\\frac{1}{}^^"])
def test_unreadable_gold_is_reported_and_never_rewarded(reward, caplog, gold):
    with caplog.at_level(logging.WARNING):
        assert grade(reward, f"\\boxed{{{gold}}}", gold) is None
    assert "cannot be read" in caplog.text


def test_all_of_math_500_verifies(public_data):
    tasks = load_tasks(public_data / "math500" / "test.jsonl")
    with MathReward() as reward:
        assert reward(completions=tasks["solution"], answer=tasks["answer"]) == [1] * 500
        assert reward(completions=[f"\\boxed{{{a}}}" for a in tasks["answer"]], answer=tasks["answer"]) == [1] * 500


def test_every_gsm8k_label_is_matched(reward, public_data):
    rows = map(json.loads, (public_data / "gsm8k" / "labelled_solutions_first400.jsonl").read_text().splitlines())
    answers = load_tasks(public_data / "gsm8k" / "test.jsonl", limit=400)["answer"]
    cases = [(s, a) for row, a in zip(rows, answers, strict=True) for s in row.values() if isinstance(s, dict)]
    verdicts = reward(completions=[s["solution"] for s, _ in cases], answer=[answer for _, answer in cases])
    assert len(cases) == 1600 and verdicts == [solution["is_correct"] for solution, _ in cases]


def test_a_question_in_parts_may_get_a_box_for_each(reward):
    reply = (
        "Adding the two equations gives \\boxed{4}. %s putting that into the first one, we are left with \\boxed{9}."
    )
    replies = [reply % "Then,", reply % "That was a slip, and"]
    assert reward(completions=replies * 2, answer=["4, 9", "4, 9", "9", "9"]) == [1, 0, 1, 1]


def test_the_judge_is_asked_only_about_answers_that_the_rules_cannot_show_equal():
    asked, logged = [], {}

    def judge(conversations):
        asked.extend(conversation[0]["content"] for conversation in conversations)
        return [f"It is a half.\n{'YES' if '> half of one' in each[0]['content'] else 'NO'}" for each in conversations]

    replies = ["\\boxed{0.5}", "I cannot work this out at all.", "\\boxed{half of one}", "\\boxed{3}", "\\boxed{3}"]
    with MathReward(judge=judge, workers=1) as reward:
        verdicts = reward(["How much?"] * 5, replies, answer=["1/2"] * 5, log_metric=logged.__setitem__)
        assert verdicts == [1, 0, 1, 0, 0]
        assert len(asked) == 2 and all("> How much?" in request and "> 1/2" in request for request in asked)
        assert verdicts[3].feedback == "The final answer, 3, is not correct."
        assert logged["rewards/MathReward/judge_rate"] == 3 / 5
        assert logged["rewards/MathReward/overrule_rate"] == 1 / 5
        assert reward(completions=["B", replies[2], replies[1]], answer=["C", "1 ?? 2", "1 ?? 2"]) == [0, 1, 0]
        assert len(asked) == 3


def test_a_judge_that_gives_no_ruling_is_a_fault():
    with MathReward(judge=lambda conversations: ["Hmm."] * len(conversations), workers=1) as reward:
        assert reward(completions=["\\boxed{1}", "\\boxed{2}"], answer=["1", "1"]) == [1, None]
