"""Whether an answer equals the gold answer."""
# ruff: noqa: RUF001

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trl_feedback.rewards.answers.comparing import Reference

# Each row: ways to write one answer, then answers that differ from it. Rows are split at " ; ".
ALIKE = [
    (
        r"(2, \infty) ; x > 2 ; 2 < x ; \{x \mid x > 2\} ; x \in (2, +\infty) ; (2,∞)",
        r"[2, \infty) ; x < 2 ; 2 ; x ≥ 2",
    ),
    (
        r"[-1, 3) ; -1 \le t < 3 ; \{t : -1 \leqslant t < 3\} ; t \ge -1 \text{ and } t < 3",
        r"(-1, 3) ; (-1, 3] ; -1, 3",
    ),
    (
        r"(-\infty, 0) \cup (0, \infty) ; x \ne 0 ; \mathbb{R} \setminus \{0\} ; x < 0 \text{ or } x > 0 ; ℝ - \{0\}",
        r"\mathbb{R} ; x > 0 ; x = 0 ; (-\infty, 0) \cap (0, \infty)",
    ),
    (r"\{1\} \cup [4, \infty) ; a = 1 \text{ or } a \ge 4 ; [4, ∞) ∪ \{1\}", r"[4, \infty) ; [1, \infty) ; 1, 4"),
    (r"(-\infty, \infty) ; \mathbb{R} ; \text{all real numbers}", r"\emptyset ; \mathbb{Z}"),
    (r"\emptyset ; \{\} ; \text{no solution}", r"0 ; \{0\}"),
    (
        r"(1, 2, 3) ; (x, y, z) = (1, 2, 3) ; x = 1, y = 2, z = 3 ; z=3,\ y=2,\ x=1",
        r"(1, 3, 2) ; x=2, y=1, z=3 ; (1, 2)",
    ),
    (r"(4, 4, 4) ; x = y = z = 4", r"(4, 4) ; x = y = z = 5"),
    (r"(4, -1) ; \begin{pmatrix} 4 \\ -1 \end{pmatrix} ; \langle 4, -1 \rangle", r"(-1, 4) ; \{4, -1\} ; 4"),
    (r"\{2, 7\} ; 7, 2 ; x = 2 \text{ or } x = 7 ; x_1 = 7, x_2 = 2 ; $2$ and $7$", r"2 ; 2, 7, 9 ; 2, 2 ; [2, 7]"),
    (r"(1, 2), (3, 4) ; (3,4) \text{ or } (1,2) ; \{(1,2), (3,4)\}", r"(1, 2) ; (2, 1), (3, 4) ; (1, 4), (3, 2)"),
    (r"(1, 4), (2, 3) ; (a, b) = (2, 3), (1, 4)", r"(1, 4) ; (1, 3), (2, 4)"),
    (r"3 \pm \sqrt{2} ; 3 - \sqrt2, 3 + \sqrt2 ; x = 3 ± √2", r"3 + \sqrt{2} ; 3 ; 3 \pm 2"),
    (r"6 \text{ cats}, 2 \text{ dogs} ; 2 dogs and 6 cats", r"2 \text{ cats}, 6 \text{ dogs} ; 6 cats"),
    (r"\max = 4, \min = 1 ; \text{min} = 1, \text{max} = 4 ; max: 4, min: 1", r"\max = 1, \min = 4"),
    (r"y = 2x + 3 ; 2x - y + 3 = 0 ; y - 3 = 2x ; 4x + 6 = 2y ; x = \frac{y - 3}{2}", r"y = 2x - 3 ; 3 ; y > 2x + 3"),
    (r"x^2 + y^2 = 25 ; \frac{x^2}{25} + \frac{y^2}{25} = 1 ; y² = 25 - x²", r"25 ; x^2 + y^2 = 5 ; x + y = 5 ; 0 = 0"),
    (r"y = \frac{1}{x} ; xy = 1", r"y = x ; x y = 2"),
    (r"x + y \le 4 ; 4 - x \ge y ; -2x - 2y \geq -8", r"x + y \ge 4 ; x + y < 4"),
    (r"f(x) = x^2 - 1 ; f(t) = (t-1)(t+1) ; x^2 - 1 ; f(x) = x^2 - 1 \text{ for all } x", r"f(x) = x^2 + 1 ; 1"),
    (r"x = 5 ; 5 ; 5 = x ; x = 2 + 3 = 5 ; \text{only } x = 5 ; five", r"y = 5 ; x = 2 + 2 = 5 ; x + 1 = 5 ; x \ne 5"),
    (r"\frac{\pi}{3} ; 60^\circ ; 60 \text{ degrees} ; π/3 ; \arccos \frac12", r"\pi ; 30^{\circ} ; 1"),
    (r"\frac{5}{8} ; 0.625 ; 62.5\% ; 5 : 8 ; \dfrac{10}{16} ; ⅝", r"0.62 ; 8 : 5 ; 0.625001 ; 5"),
    (r"\frac{1}{3} ; 0.\overline{3} ; 0.3333333 ; \frac13 \approx 0.33", r"0.3 ; 0.33 ; 0.333343"),
    (r"3\frac{1}{2} ; 3.5 ; 3 1/2 ; 3½ ; \frac72", r"\frac{3}{2} ; 3"),
    (r"2 - \frac{1}{\mathrm{e}} ; 2 - e^{-1} ; 2 - \exp(-1)", r"2 - e ; 2"),
    (r"12500 ; 12\,500 ; 12{,}500 ; 12,500 ; 1.25e4 ; 12.5 \text{ thousand} ; \$12,500", r"512 ; 12.5 ; 500"),
    (r"3 ; 3rd ; 3^{\text{rd}} ; \textbf{(B) } 3 ; \text{Day } 3 ; 3 \text{ apples}", r"3 \text{ or less} ; 3! ; 3x"),
    (r"250 \text{ cm} ; 2.5 \text{ m} ; 250cm ; 2500\,\mathrm{mm}", r"250 \text{ m} ; 250 \text{ cm}^2 ; 250 kg"),
    (r"9 \text{ cm}^2 ; 9 square centimetres ; 9 cm² ; 9", r"9 \text{ cm}^3 ; 9 \text{ squared} ; 81"),
    (r"36 \text{ km/h} ; 10 \text{ m/s} ; 36 kilometres per hour", r"36 \text{ m/s} ; 36 \text{ mph}"),
    (r"4:30 \text{ p.m.} ; 4:30 pm ; 4:30", r"2:15 ; 4:35"),
    (r"\frac{\ln 2}{2} ; \ln 2 / 2 ; \ln\sqrt{2} ; \frac12 \log_e 2", r"0 ; \ln 2"),
    (r"\sin 2x ; 2 \sin x \cos x ; \text{sin}(2x)", r"2 \sin x ; \sin^2 x"),
    (r"|x| ; \sqrt{x^2} ; \left| -x \right|", r"x ; -x"),
    (r"\lfloor n/2 \rfloor ; \left\lceil \frac{n-1}{2} \right\rceil", r"n/2 ; \lceil n/2 \rceil"),
    (r"\binom{n}{2} ; \frac{n(n-1)}{2} ; {n \choose 2} ; \sum_{k=1}^{n-1} k", r"\frac{n(n+1)}{2}"),
    (r"\frac{\pi}{4} + k\pi ; x = n\pi + \frac{\pi}{4}, n \in \mathbb{Z}", r"\frac{\pi}{4} + 2k\pi ; \frac{\pi}{4}"),
    (r"6 ; 2(3) ; \sqrt[3]{216} ; -\sqrt[3]{-216} ; 3!", r"5 ; 2 3 ; 6 i"),
    (
        r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} ; [[1, 2], [3, 4]]",
        r"\begin{bmatrix} 1 & 3 \\ 2 & 4 \end{bmatrix}",
    ),
    (r"\text{ellipse} ; Ellipse ; an ellipse", r"\text{not an ellipse} ; ellipse or circle ; \text{spillee}"),
    (r"(1, 2^{-70}) ; (1, \frac{1}{2^{70}})", r"(1, 2^{-71}) ; (1, 0)"),
    (r"y = 0.0000002 x ; y = 2 \times 10^{-7} x", r"y = 0.0000003 x ; y = 0"),
    (r"10^{30} \pi + 1 ; 1 + \pi 10^{30}", r"10^{30} \pi"),
    (r"0 ; \sin^2 x + \cos^2 x - 1 ; \ln 6 - \ln 2 - \ln 3", r"10^{-40} ; x^2 - 5x + 6 = 0 ; \frac{0}{0}"),
]


@pytest.mark.parametrize(("alike", "others"), ALIKE)
def test_the_first_form_equals_the_others_either_way_round(alike, others):
    first, *forms = alike.split(" ; ")
    assert [form for form in [first, *forms] if not Reference(first).equals(form)] == []
    assert [form for form in forms if not Reference(form).equals(first)] == []
    assert [other for other in others.split(" ; ") if Reference(first).equals(other)] == []


@pytest.mark.parametrize(
    ("gold", "answer", "is_equal"),
    [
        ("1.41", r"\sqrt{2}", True),
        ("1.42", r"\sqrt{2}", False),
        ("1.4", r"\sqrt{2}", False),
        ("1.41", "1.414", False),
        (r"\sqrt{2}", "1.41", False),
        (r"\sqrt{2}", "1.414214", True),
        ("123456.7", "123456.74", False),
    ],
)
def test_rounding(gold, answer, is_equal):
    assert Reference(gold).equals(answer) is is_equal


def latex(number, style):
    """A fraction in one of several notations."""
    sign, top, bottom = "-" * (number < 0), abs(number.numerator), number.denominator
    plain = [
        rf"{sign}\frac{{{top}}}{{{bottom}}}",
        f"{sign}{top}/{bottom}",
        rf"\dfrac{{{sign}{3 * top}}}{{{3 * bottom}}}",
    ]
    if 10**12 % bottom:
        return plain[style % 3]
    digits = top * 10**12 // bottom
    decimal = f"{sign}{digits // 10**12}.{digits % 10**12:012d}".rstrip("0").rstrip(".")
    return [*plain, decimal, rf"{sign}{digits} \times 10^{{-12}}", f"{sign}{digits}e-12"][style]


# Ways to write one answer about the numbers A < B.
FAMILIES = [
    ["A", "x = A", r"A \text{ cm}", "**A**", r"\textbf{(C)}\ A", r"\left( A \right)", r"\text{Area: } A", r"\,A\,."],
    [r"(A) \pi", r"\pi \cdot (A)", "(A)π"],
    [r"(A) \mathrm{e} + \sqrt{2}", "√2 + e * (A)"],
    ["[A, B)", r"A \le x < B", r"\{x \mid A \leq x < B\}", r"x \in \left[A, B\right)", r"B > x \geqslant A"],
    [
        r"(-\infty, A) \cup [B, \infty)",
        r"x < A \text{ or } x \ge B",
        "[B, +∞) ∪ (-∞, A)",
        r"\mathbb{R} \setminus [A, B)",
    ],
    ["(B, A)", "(x, y) = (B, A)", "x = B, y = A", r"y = A \text{ and } x = B", r"(B \text{ m}, A \text{ m})"],
    ["A, B", r"\{B, A\}", r"x = B \text{ or } x = A", r"x_1 = A;\ x_2 = B", "$B$ and $A$"],
    ["y = (A) x + (B)", "y - (B) = x * (A)", "2y - 2(A)x - 2(B) = 0"],
    ["f(x) = (A) x^2 + (B)", r"f(t) = (B) + t \cdot t \cdot (A)", "f(x) = x² (A) + (B)"],
]
numbers = st.builds(
    Fraction,
    st.integers(-999, 999).filter(bool),
    st.sampled_from([1, 2, 3, 7, 40, 10**7, 10**9]),
)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[0])
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(pair=st.lists(numbers, min_size=2, max_size=2, unique=True), data=st.data())
def test_a_value_in_any_form_equals_itself_and_not_its_perturbation(family, pair, data):
    def written(a, b):
        form, style = data.draw(st.sampled_from(family)), data.draw(st.integers(0, 5))
        return form.replace("Area", "area").replace("A", latex(a, style)).replace("B", latex(b, style))

    a, b = sorted(pair)
    reference = Reference(written(a, b))
    assert reference.equals(written(a, b))
    assert not reference.equals(written(a - abs(a) * data.draw(st.sampled_from([Fraction(1, 50), 2])), b))
