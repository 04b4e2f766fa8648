"""Finding and reading attempts in the report, in headless Chromium."""

import re

import pytest

from tests import kit
from tests.cli.report.browsing import facts, is_in_sight, opened, texts
from trl_feedback import Verdict

LONG = "".join(f"line {number}\n" for number in range(70))
# For each task, the rewards of its two first attempts, and of any retry.
PLANS = {"mixed": (1, 0, 1), "repaired": (0, 0, 1), "hopeless": (0.004, 0, 0), "broken": (None, None, None)}


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    """Only the feedback on a failure has "IndexError". One task's replies are long, and its repairs change a word."""

    def reply(context, count):
        task, place = re.search(r"Task (\w+)", context)[1], 2 if "IndexError" in context else count
        body = LONG.replace("line 60", "line sixty" if place == 2 else "line 60") if task == "repaired" else ""
        return f"{body}{task} {place}"

    def reward(completions, **_):
        plans = (completion[0]["content"].split()[-2:] for completion in completions)
        values = [PLANS[task][int(place)] for task, place in plans]
        return [None if value is None else Verdict(value, "Fine." if value == 1 else "IndexError") for value in values]

    folder = tmp_path_factory.mktemp("run")
    tasks = kit.tasks().map(lambda row: {"prompt": [{"role": "user", "content": f"Task {[*PLANS][row['number']]}"}]})
    trainer = kit.murphy(tiny, folder, reward, tasks, num_generations=2, num_retries=1, max_completion_length=700)
    kit.script(trainer, reply)
    trainer.train()
    return folder


@pytest.fixture(scope="module")
def shared_page(browser, run):
    with opened(browser, run / "report.html", run, viewport={"width": 380, "height": 700}) as page:
        yield page


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.evaluate("history.replaceState(null, '')")
    shared_page.reload()


def test_a_repair_is_found_by_the_feedback_that_it_answered(page):
    page.select_option("#outcome", "solved after feedback")
    page.fill("#search", "indexerror")
    assert page.text_content("#count") == "2 of 4 trees"
    assert texts(page, ".given mark, .feedback") == ["IndexError", "Fine."]


def test_no_filter_closes_the_tree_that_was_opened(page):
    page.locator(".entry").nth(2).click()
    page.locator(".node").last.click()
    chosen = texts(page, "#explorer h3")
    for field, text, count in [("#search", "task", 4), ("#search", "mixed", 1), ("#first-step", "9", 0)]:
        page.fill(field, text)
        assert page.text_content("#count") == f"{count} of 4 trees" and texts(page, "#explorer h3") == chosen
        assert page.locator("#left-open").count() == (count < 4)
    page.fill("#first-step", "")
    page.press("#search", "Tab")
    page.keyboard.press("Enter")
    assert page.text_content("#tree pre") == "Task mixed"


def test_tags_agree_with_the_filter(page):
    for outcome, tags in {
        "solved after feedback": ["1 solved after feedback", "2 solved after feedback"],
        "failed": ["1 failed", "2 failed", "4 failed"],
        "never solved": ["never solved"],
        "unscorable": ["2 unscorable"],
        "any": ["solved at once", "solved after feedback", "never solved", "unscorable"],
    }.items():
        page.select_option("#outcome", outcome)
        assert texts(page, ".entry .tag") == tags
    page.locator(".entry").nth(3).click()
    assert facts(page, "attempt")["Reward"] == "none"


def test_a_small_reward_is_not_shown_as_zero(page):
    page.locator(".entry").nth(2).click()
    assert page.locator(".node").first.evaluate("node => node.firstChild.data") == "0.004"


def test_the_change_in_a_long_reply_and_what_was_searched_for_are_in_sight(page):
    page.locator(".entry").nth(1).click()
    page.locator(".diff").evaluate("pane => pane.scrollIntoView()")
    assert texts(page, "del, ins") == ["60", "sixty", "0", "2"]
    assert all(is_in_sight(change) for change in page.locator("del, ins").all())
    page.locator(".fold").first.click()
    assert page.text_content(".diff").startswith(LONG[: LONG.index("60")])
    page.fill("#search", "line sixty")
    page.locator(".reply").evaluate("pane => pane.scrollIntoView()")
    assert is_in_sight(page.locator(".reply mark"))


@pytest.mark.parametrize("separator", ["\n", ". "])
def test_changes_far_apart_in_a_very_long_reply_are_found_to_the_word(shared_page, separator):
    before = separator.join(f"step {number} is 😀 done" for number in range(900))
    after = before.replace("step 3 is", "step 3 was").replace("step 890 is", "step 890 was")
    pieces = shared_page.evaluate(
        "([a, b]) => diff(a, b).map((piece) => [piece.localName, piece.textContent])", [before, after]
    )
    assert [piece for piece in pieces if piece[0] != "span"] == [["del", "is"], ["ins", "was"]] * 2
    assert sum(len(text) for _, text in pieces) < 600


def test_in_a_narrow_window_keys_and_clicks_reach_the_attempt(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.locator(".node").first.focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.text_content("#attempt h3") == "Attempt 1, turn 1" and is_in_sight(page.locator("#attempt h3"))
    page.keyboard.press("Tab")
    assert page.locator(".reply:focus").count() == 1
    page.keyboard.press("Escape")
    assert page.get_attribute(":focus", "title") == "Attempt 1: failed"
    page.locator(".node").last.evaluate("node => node.scrollIntoView(false)")
    page.locator(".node").last.click()
    assert is_in_sight(page.locator("#attempt h3"))
