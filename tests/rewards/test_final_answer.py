"""Which text of a reply is its final answer."""

import pytest

from trl_feedback.rewards.answers.choices import chosen_letter
from trl_feedback.rewards.answers.finding import final_answer
from trl_feedback.rewards.answers.markup import plain


def found(reply):
    answer = final_answer(plain(reply))
    return answer and answer.text.replace("$", "")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"We get $\boxed{\frac{1}{\sqrt{2}}}$, as 3 > 2.", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{\boxed{8}}", "8"),
        (r"So \boxed {8}", "8"),
        (r"So $\boxed 8$ in 3 steps", "8"),
        (r"It is \fbox{31}, from 5 cases.", "31"),
        ("<answer>\n 7/2 \n</answer> took 3 steps", "7/2"),
        (r"<answer>So \boxed{7}</answer>", "7"),
        (r"Put it in \boxed{}. I get \boxed{6}. That is why I used \boxed{...}", "6"),
        (r"\boxed{6} and again \boxed{6}", "6"),
        (r"The radius is \boxed{2}. Squaring it and multiplying by pi, the area comes to \boxed{4\pi}.", r"4\pi"),
        (r"So \boxed{14}. To check that the answer is right, note that 2 * 7 = 14 and 3 < 4.", "14"),
        (r"So \boxed{0.5}. The answer is one half of the 2 litres.", "0.5"),
        (r"So \boxed{14}. Some get 15, but that is wrong.", "14"),
    ],
)
def test_boxes(reply, answer):
    assert found(reply) == answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"\boxed{3}. Wait, I dropped a sign: \boxed{-3}", "-3"),
        (r"\boxed{3}, or rather \boxed{-3}", "-3"),
        (r"\boxed{3}. Actually 2 + 2 is 4, so the answer is 4.", "4"),
        ("\\boxed{3}\n\n**Final answer:** 4", "4"),
        (r"\boxed{3}. No, that is wrong. It should be 4.", "4"),
        ("The answer is 3. Wait, no, it's 4.", "4"),
        ("The answer is 3. On reflection, the answer is 4.", "4"),
        (r"The answer is 3, so $\boxed{4}$ with the one more.", "4"),
        (r"\boxed{3}. That was a mistake, and I cannot see how to go on from here.", None),
        (r"\boxed{3}. The final answer is \boxed{4", None),
        (r"\boxed{3}. The final answer is \boxed{\frac{4}{5}", None),
        (r"\boxed{3}. The final answer is \boxed", None),
        (r"<answer>3</answer> Hmm. <answer>4", None),
        (r"\boxed{3 Let me start again. \boxed{4}", "4"),
    ],
)
def test_the_last_word_counts(reply, answer):
    assert found(reply) == answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"Answer: 3\pi", r"3\pi"),
        ("The answer is 4√5.", "4√5"),
        ("The answer is 2.5. It took 3 steps.", "2.5"),
        ("The answer is 12 because 3 * 4 = 12 > 5.", "12"),
        ("The answer is 5!", "5!"),
        ("The answer is: \n\n$$x^2 +\n 1$$\n\nas 2 is even.", "x^2 +\n 1"),
        ("**Answer:** 17 metres\nChecked 2 times", "17 metres"),
        ("### Final Answer\n\n17\n\nChecked 2 times", "17"),
        ("The answer is 9. If the answer is 8, then 1 = 0.", "9"),
        ("The answer is 9. So the answer is not 8.", "9"),
        ("The answer is not 8.", "not 8"),
        ("2 + 3 = 5\n#### 5", "5"),
        ("答案是 42。", "42"),
        ("**Step 1:** add. The total is **24**, after 2 steps.", "24"),
        ("It is not **24**.", "not 24"),
        ("**12 eggs** a box, so 12 * 3 = 36", "36"),
        ("Adding them gives 3 + 2√2 in all.", "3 + 2√2"),
        ("She pays $5 and then $1,200.", "1,200"),
        (r"So we have \(y = 2x + 1\).", r"\(y = 2x + 1\)"),
        ("That makes 3 million people.", "3 million"),
        ("It is more than 7.", "than 7"),
        ("I cannot work this out at all.", None),
    ],
)
def test_running_text(reply, answer):
    assert found(reply) == answer


@pytest.mark.parametrize(
    "reply",
    [
        r"\boxed{1} or \boxed{2}",
        r"$\boxed{1}$, $\boxed{2}$",
        "\\boxed{1}\n\n\\boxed{2}",
        r"It could be \boxed{1}. Or it might be \boxed{2}.",
        r"$x = \boxed{1}$ and $x = \boxed{2}$",
        r"$\boxed{1}$ or maybe $2$.",
        r"The answer is 1 or \boxed{2}",
        "<answer>1</answer><answer>2</answer>",
        "The answer is 1 or 2.",
        "It is 1 or perhaps 2.",
        "It is **1** or **2**.",
    ],
)
def test_alternatives_stay_together(reply):
    assert sorted(filter(str.isdigit, found(reply))) == ["1", "2"]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        (r"\boxed{D - the pressure halves}", "D"),
        (r"\boxed{\textbf{(A)}\ 31}", "A"),
        (r"\boxed{A\ 31}", "A"),
        ("With $\\boxed{p V = n R T}$ we are done.\n\n**Answer: D**", "D"),
        ("Answer: D, since \\boxed{x = 4}", "D"),
        ("The right answer is **D**.\n\nA likely wrong option is A.", "D"),
        ("Answer: D\n\nAs for the other choice: A is too small.", "D"),
        ("Choice D is correct.", "D"),
        ("The correct option is (D).", "D"),
        ("I would choose D.", "D"),
        ("answer: d", "D"),
        ("The answer is (d) the pressure halves.", "D"),
        ("<answer>D</answer>", "D"),
        ("The answer is D. Vitamin C is not needed.", "D"),
        (r"\boxed{A}. Oops, I misread it, and the answer is D.", "D"),
        (r"\boxed{A} or perhaps \boxed{D}", None),
        (r"\boxed{(A) 3 or (D) 4}", None),
        ("Answer: (a) or (d)", None),
        ("A or D is correct.", None),
        ("The answer is not D.", None),
        ("The answer is a prime.", None),
        (r"\boxed{D = 4}", None),
        (r"Answer: D. The final answer is \boxed{", None),
    ],
)
def test_choices(reply, letter):
    assert chosen_letter(reply) == letter
