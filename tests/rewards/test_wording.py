"""Replies as people and models write them. Each row is a reply, what it answers, and what it must not be taken for."""
# ruff: noqa: RUF001

import pytest

from trl_feedback.rewards import JudgeReward, MathReward, PairwiseJudgeReward

CHOICES = {
    "A": [
        "故选A。", "正解はAです。", "정답은 A입니다.", "The answer is therefore A.", "(A) is correct.",
        "Answer: __A__",
    ],
    "B": [
        "综上，应选 $B$.", "故选：B", "所以本题选择B项。", "【答案】: B <eoa>", "【答案】\nB. <eoa>", "答案：Ｂ",
        "答案选B", "正确答案是 **B**。", "因此正确的选项为B。", "A项错误，B项正确，C项错误。", "排除A、C、D，故选B。",
        "答：B", "选项B符合题意。", "故选B，C错误。", "若选A，则矛盾，所以选B。", "不选A，选B。", "故答案为：（B）",
        "x=2，对应选项B。", "答案是A。不对，答案是B。", "答えは(B)です。", "よって、Bが正しい。", "正解：B",
        "Aは誤りで、正解はBである。", "「B」が正解です。", "정답은 B입니다.", "따라서 답은 (B)이다.", "정답: B",
        "A는 틀렸고, B가 정답입니다.", "故選B。", "B。", "<b>B</b>", "Answer: *B*", "Answer: _B_", "Answer: `B`",
        "The answer is <strong><em>B</em></strong>.", "\\boxed{\\mathit{B}}", "\\boxed{\\underline{B}}",
        "\\boxed{\\textsf{(B)}}", "\\boxed{\\color{red}{B}}", "<|begin_of_box|>B<|end_of_box|>", "Answer: ~~A~~ B",
        "The answer is B<|im_end|>", "[ANSWER]B[/ANSWER]", "Answer: <span style=\"color:red\">B</span>",
        "<p>The answer is B</p>", "The answer is \"B\".", "Answer: [B]", "The answer is thus B.",
        "The answer, therefore, is B.", "The answer is clearly option (B).", "Ans: B",
        "The correct choice is therefore B.", "The answer would then be B.", "Answer - B", "Option B", "We pick B.",
        "It is 12, which matches option B.", "A and C fail, so B.", "That leaves B.", "This is choice (B).",
        "The answer is the letter B.", "Answer: A is wrong, so it must be B.", "It is **B) 12**, as 3 x 4 = 12.",
        "If A is correct, x < 0. So it must be B.", "Answer: B) False", "Answer: B. Not enough information",
        "Answer: B\nB is incorrect, as the question asks.", "The answer is B, not A.", "B is the only correct one.",
        "The answer is A. Wait, no, it's B.", "One might think the answer is A, but the answer is B.",
        "The answer is B. A is tempting, but A is wrong.", "B is correct because the mass is not negative.",
    ],
    "C": [
        "正しいのはCです。", "따라서 C이다.", "所以是C。", "<answer>The answer is C</answer>",
        "So we get 12 (option C).", "So statement \\boxed{C} is wrong.", "The only option left is C.",
        "Answer: C, which is not a prime.",
    ],
    None: [
        "故选B、C。", "故选BC。", "选B还是C？", "答案不是B。", "B项错误。", "排除B。", "不能选B。",
        "如果答案是B，则矛盾。", "答案是B吗？", "正解はBではありません。", "正解はBかCです。", "Bが正しいと仮定する。",
        "정답은 B가 아닙니다.", "정답은 B 또는 C입니다.", "A正确，B正确。", "We can eliminate **B**.",
        "**B** is wrong.", "**B** cannot be right.", "Suppose **B** holds.", "Is it **B**?", "Answer: B is incorrect.",
        "Answer: B doesn't fit.", "The answer is B, which is wrong.", "Neither A nor B is correct.",
        "Assume B is correct.", "B is correct only if x > 0.", "I would not choose B.",
        "I don't think the answer is B.", "The answer is B. But wait, B is wrong.",
        "The answer is B. No, that is wrong.", "It can't be B.", "Rule out:\nB", "This does not match option B.",
        "The answer is B, but it could be C.", "Both A and B are correct.", "Answer: ~~B~~",
        "A is correct. B is correct.", "\\boxed{B \\text{ is wrong}}", "It is tempting to pick B.", "The answer is B?",
        "(A) or (B) is correct.", "Angle B is right-angled.", "**B** gives 3, and C gives 4.",
        "The answer is therefore not B.", "有人误选B。", "我不认为答案是B。", "Let's test **B** first.",
        "**B** would give a negative mass.", "Answer: B ❌", "\\boxed{B} is wrong, so it must be C.",
        "It is not true that B is correct.", "Some say the answer is B.",
        "At first glance B is correct, but it fails.", "The answer is B if x > 0, otherwise C.",
    ],
}  # fmt: skip
VALUES = [
    ("一共有 24 名学生。", "24", "2"),
    ("答：3个篮子里共有24个苹果。", "24", "3"),
    ("3×8=24（个）", "24", "8"),
    ("故答案为：$\\frac{1}{2}$．", "0.5", "2"),
    ("【答案】 $2\\sqrt{3}$ <eoa>", "\\sqrt{12}", "3"),
    ("答案是２４，因为3乘8。", "24", "8"),
    ("答案是24。这个答案是正确的。", "24", "2"),
    ("所以$x=3$。", "3", "-3"),
    ("所以最小值为-3。", "-3", "3"),
    ("结果是负3。", "-3", "3"),
    ("所以 x 等于 3。", "3", "-3"),
    ("答案是正负3。", "\\pm 3", "3"),
    ("人口是3万5千人。", "35000", "5"),
    ("答案是1.2亿。", "120000000", "1.2"),
    ("答案是3分之2。", "2/3", "2"),
    ("答案是根号5。", "\\sqrt5", "5"),
    ("距离是3千米。", "3000 m", "3 m"),
    ("面积是5平方米。", "5 \\text{ m}^2", "5 \\text{ m}"),
    ("速度是5米每秒。", "5 \\text{ m/s}", "6"),
    ("所以x=1或x=2。", "1, 2", "2"),
    ("答案是 $x>1$ 且 $x<3$。", "(1, 3)", "x<3"),
    ("答えは24個です。", "24", "2"),
    ("よって、りんごは全部で24個になります。", "24", "2"),
    ("答えはマイナス3です。", "-3", "3"),
    ("따라서 사과는 모두 24개입니다.", "24", "2"),
    ("답은 3만 원입니다.", "30000", "3"),
    ("정답은 **24**입니다.", "24", "2"),
    ("\\boxed{24\\text{个苹果}}", "24", "2"),
    ("\\boxed{充分不必要}", "充分不必要", "必要不充分"),
    *(
        (reply, None, "5")
        for reply in "答案不是5。 结果大于5。 有5个以上。 是5的倍数。 需要5个半小时。 答案是4或5。 4到5个。".split()
    ),
    *(
        (reply, None, "5")
        for reply in ["答えは5ではありません。", "5未満です。", "정답은 5가 아닙니다.", "5개 이상입니다.", "打5折。"]
    ),
    ("It is <strong>24</strong>, from 3 rows.", "24", "3"),
    ("It is __24__, from 3 rows.", "24", "3"),
    ("The answer is *24*.", "24", "2"),
    ("The answer is `24`.", "24", "2"),
    ("The answer is 2<sup>5</sup>.", "32", "25"),
    ("The answer is &minus;4.", "-4", "4"),
    ("The answer is <s>5</s> 6.", "6", "5"),
    ("It is 24<|endoftext|>", "24", "2"),
    ("<final_answer>24</final_answer> in 3 steps", "24", "3"),
    ("<answer>So <|begin_of_box|>24<|end_of_box|> in 3 steps.</answer>", "24", "3"),
    ("It is 3. So <|begin_of_box|>24", None, "24"),
    ("\\boxed{1,~~2,~~3}", "1, 2, 3", "1, 3"),
    ("This holds if and only if $x = 7$.", "7", "2"),
    ("有 $\\boxed{7}$ 个不符合条件的数，所以很少。", "7", "2"),
    ("It is 10 - **7**.", "3", "7"),
    ("The answer is plus or minus four.", "\\pm 4", "4"),
    ("So $x = k\\pi$, where $k$ is odd.", None, "k\\pi"),
    ("\\boxed{x > 2, x \\in \\mathbb{N}}", None, "x > 2"),
    ("\\boxed{4 \\text{ pA}}", "4", "4 \\text{ nA}"),
    ("\\boxed{a*b*c}", "abc", "ab"),
    ("\\boxed{x_1 + x_2}", "x_2 + x_1", "x"),
    ("It falls by −**7**.", "-7", "7"),
    ("It is -<b>7</b>.", "-7", "7"),
    ("It is negative **7**.", "-7", "7"),
    ("It is - **7**.", "-7", "7"),
    ("Totals:\n- **7**", "7", "-7"),
    ("It is ±**7**.", "\\pm 7", "7"),
    ("It is **7**/2.", "3.5", "7"),
    ("It is √**7**.", "\\sqrt7", "7"),
    ("It is **7** million.", "7000000", "7"),
    ("So $x = -\\boxed{7}$.", "-7", "7"),
    ("It is -$\\boxed{7}$.", "-7", "7"),
    ("So $10 - \\boxed{7} = 3$.", "7", "-7"),
    ("Result:\n- \\boxed{7}", "7", "-7"),
    ("The answer is minus 7.", "-7", "7"),
    ("The answer is positive 7.", "7", "-7"),
    ("So x is positive or negative 7.", "\\pm 7", "-7"),
    ("So x is plus or minus **7**.", "7, -7", "-7"),
    ("\\boxed{\\text{plus or minus } 7}", "\\pm 7", "7"),
    ("The answer is therefore 7, by step 2.", "7", "2"),
    *((reply, None, "7") for reply in ["It cannot be 7.", "We rule out **7**.", "So 7 is wrong.", "More than **7**."]),
    *(
        (reply, None, "7")
        for reply in ["The answer is 7, which is impossible.", "It is 6 or **7**.", "Suppose it is 7."]
    ),
    ("\\boxed{a_n = 3n, n \\in \\mathbb{N}}", "a_n = 3n", "a_n = 2n"),
    ("\\boxed{3n \\quad (n \\geq 1)}", "a_n = 3n", "3"),
    ("\\boxed{a_n = 3n \\text{ for all } n \\in \\mathbb{Z}^+}", "3n", "n"),
    ("\\boxed{a_n = 3n\\ (n = 1, 2, 3, \\ldots)}", "3n", "n"),
    ("\\boxed{a_n = 3n}", "a_n = 3n (n \\in N^{*})", "a_n = 3n (n \\ge 2)"),
    ("\\boxed{y = 1/x \\ (x \\ne 0)}", "y = \\frac1x", "x \\ne 0"),
    ("\\boxed{y = \\ln x, x > 0}", "y = \\ln x", "x > 0"),
    ("\\boxed{y = x^2 \\ (x > 0)}", "y = x^2, x > 0", "y = x^2 (x < 0)"),
    ("\\boxed{y = x^2 \\ (x > 0)}", None, "y = x^2"),
    ("\\boxed{x > 1, x \\ne 2}", None, "x > 1"),
    ("\\boxed{2k\\pi, k \\in \\mathbb{N}}", None, "2k\\pi"),
    ("\\boxed{2n, n \\in \\mathbb{N}}", None, "2n, n \\in \\mathbb{Z}"),
    ("\\boxed{x^2 + C \\ (C \\text{ is a constant})}", "x^2 + C", "x^2"),
    ("So $x = k\\pi$, where $k$ is an integer.", "k\\pi", "k"),
    ("So \\(x = k\\pi\\) for any integer \\(k\\).", "k\\pi", "k"),
    ("Thus $a_n = 3n$ for all $n \\ge 1$.", "3n", "n \\ge 1"),
    ("The answer is $k\\pi$ for $k \\in \\mathbb{Z}$.", "k\\pi", "2k\\pi"),
    ("所以 $x = k\\pi$，其中 $k \\in \\mathbb{Z}$。", "k\\pi", "2k\\pi"),
    ("答案是 $k\\pi$（k为整数）。", "k\\pi", "2k\\pi"),
    ("So $f(x) > 0$ for $x > 2$.", "x > 2", "x > 0"),
    ("\\boxed{4\\,\\mathrm{nF}}", "4000 \\text{ pF}", "4 \\text{ pF}"),
    ("\\boxed{4\\,\\mathrm{\\mu C}}", "4 µC", "4 mC"),
    ("\\boxed{4\\,\\mu\\mathrm{H}}", "0.004 \\text{ mH}", "4 \\text{ H}"),
    ("\\boxed{4\\,\\text{k}\\Omega}", "4000\\,\\Omega", "4\\,\\text{M}\\Omega"),
    ("\\boxed{4 kΩ}", "4", "4 Ω"),
    ("\\boxed{4 \\text{ mW}}", "4 milliwatts", "4 \\text{ MW}"),
    ("\\boxed{4 \\text{ kB}}", "4", "4 \\text{ MB}"),
    ("\\boxed{4 \\text{ (mF)}}", "4", "4 μF"),
    ("The capacitance is 4 mF.", "4000 μF", "4 μF"),
    ("The capacitance is **4** microfarads.", "4 \\mu F", "4 mF"),
    ("\\boxed{4\\ \\text{N}\\cdot\\text{m}}", "4 \\text{ J}", "4 \\text{ W}"),
    ("\\boxed{4\\ \\mathrm{W/(m^2\\cdot K)}}", "4", "4 \\text{ W}"),
    ("\\boxed{4\\ \\mathrm{J\\,mol^{-1}\\,K^{-1}}}", "4\\ \\mathrm{J/(mol\\cdot K)}", "4\\ \\mathrm{kJ/(mol\\cdot K)}"),
    ("\\boxed{4\\ \\text{J}/(\\text{kg}\\cdot{}^\\circ\\text{C})}", "4", "5"),
    ("The answer is 4 J/(mol·K).", "4", "5"),
    ("\\boxed{4\\ \\frac{\\text{m}}{\\text{s}^2}}", "4", "4 \\text{ m/s}"),
    ("\\boxed{\\frac32 kT}", "1.5 k T", "1.5"),
    ("\\boxed{\\mu m g}", "m g \\mu", "m g"),
]
RULINGS = {
    0: [
        "NO\nIt answers yes, wrongly.", "No.\nThe reference answer is yes", "No, it is not correct.", "Hm.\n[[NO]]",
        "Verdict: NO\nThe response says YES", "NO, because it says yes.", "Yes, step 1 holds, but 2 fails.\nNO",
    ],
    1: [
        "YES\nNo step is wrong.", "**YES**\n\nI found no errors.", "Fine.\nVerdict: yes", "Yes, it is correct.",
        "Reasoning.\nFinal answer: YES\nThere is no slip.", "YES - no errors.", "It checks out. YES", "yes.",
        "{\"verdict\": \"YES\"}", "It holds, so YES.", "\\boxed{YES}", "Is step 1 wrong?\nNO\nGood.\nYES",
    ],
    None: [
        "There is no mistake.", "The response says yes.", "YES\nNO", "NO\nIt ends with:\nYes", "YES or NO", "YES/NO",
        "I cannot say YES.", "Yes, it starts well, but it is wrong.", "No errors found.", "Any mistakes? No.", "",
        "Not YES", "It says no. The answer is yes.", "No, wait, it is correct.", "YES, NO", "Mistakes: NO",
    ],
}  # fmt: skip


@pytest.fixture(scope="module")
def reward():
    with MathReward(workers=1) as reward:
        yield reward


@pytest.mark.parametrize(("letter", "reply"), [(key, reply) for key, replies in CHOICES.items() for reply in replies])
def test_the_letter_that_a_reply_chooses(reward, letter, reply):
    assert reward(completions=[reply] * 4, answer=list("ABCD")) == [gold == letter for gold in "ABCD"]


@pytest.mark.parametrize(("reply", "right", "wrong"), VALUES)
def test_the_value_that_a_reply_gives(reward, reply, right, wrong):
    assert reward(completions=[reply], answer=[wrong]) == [0]
    assert right is None or reward(completions=[reply], answer=[right]) == [1]


@pytest.mark.parametrize(("ruling", "said"), [(key, said) for key, replies in RULINGS.items() for said in replies])
def test_a_judges_explanation_is_not_its_ruling(ruling, said):
    assert JudgeReward(lambda _: [said])(["Task"], ["Reply"]) == [ruling]


def test_the_other_judges_read_rulings_alike():
    with MathReward(judge=lambda _: ["NO\nYes would need 5."], workers=1) as reward:
        assert reward(completions=["4"], answer=["5"]) == [0]
    for replies, share in [
        (["FIRST\nThe second is vague.", "SECOND\nThe first is vague."], 1),
        (["The second response is better.", "Winner: first"], 0),
        (["The first is worse.", "SECOND"], None),
        (["First, both are fine.", "SECOND"], None),
    ]:
        assert PairwiseJudgeReward(lambda _, said=replies: said)(["Task"], ["Mine"], ["Theirs"]) == [share]


@pytest.mark.parametrize("reply", ["2小时30分钟", "一共需要2小时30分钟。", "It takes 2 hours 30 minutes."])
def test_the_last_part_of_a_mixed_quantity_is_not_its_value(reply):
    assert MathReward()(completions=[reply, "需要30分钟。"], answer=["30", "30"]) == [0, 1]
