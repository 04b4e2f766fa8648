"""The report of several arms with several seeds, in headless Chromium."""

import json
import shutil

import numpy as np
import pytest

from tests import kit
from tests.cli.report.browsing import opened, texts
from trl_feedback import read_rollouts
from trl_feedback.cli.report.runs import read_runs
from trl_feedback.evaluation import evaluate_model
from trl_feedback.rollouts import history

ARMS = {"murphy": {"num_retries": 2}, "one-turn": {"max_turns": 1}}
SEEDS = (2, 10)


def rewrite(folder, counted_from=1, **settings):
    """Give the entries from step `counted_from` on, and no others, the total of sampled tokens."""
    path, rows = folder / history.NAME, list(read_rollouts(folder))
    entries = [json.loads(line) for line in path.read_text().splitlines() if line]
    for entry in entries:
        metrics = entry.get("metrics", {})
        metrics.pop("sampled_tokens", None)
        if "reward" in metrics and entry["step"] >= counted_from:
            metrics["sampled_tokens"] = sum(len(row["completion_ids"]) for row in rows if row["step"] <= entry["step"])
        if "settings" in entry:
            entry["settings"] = {name: value for name, value in (entry["settings"] | settings).items() if value}
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


@pytest.fixture(scope="module")
def compared(tiny, tmp_path_factory):
    """Each run evaluates at steps 0 and 3. The second seed of MURPHY was resumed at step 2, and evaluated there too."""
    folder = tmp_path_factory.mktemp("compared")
    options = {"max_steps": 3, "eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps", "save_steps": 2}
    options |= {"eval_on_start": True, "per_device_eval_batch_size": 4}
    scores = folder / "_untrained/own.json"
    evaluate_model(tiny, kit.tasks(2), reward_funcs=kit.always(1), rounds=[1], max_completion_length=2, output=scores)
    for arm, own in ARMS.items():
        for seed in SEEDS:
            run, given = (
                folder / f"{arm}-seed{seed}",
                {"trainer": {"eval_dataset": kit.tasks(1, word="Test")}, "seed": seed},
            )
            if is_resumed := (arm, seed) == ("murphy", 10):
                kit.stop_at(kit.murphy(tiny, run, **given | options | own), 2).train()
            kit.murphy(tiny, run, **given | options | own).train(is_resumed)
            rewrite(run, model="org/tiny", dataset="<b>sums</b>.jsonl", max_sampled_tokens="1000")
            shutil.copytree(scores.parent, run / "_evaluations")
    shutil.copytree(run, folder / "_trial")
    (folder / "notes").mkdir()
    return folder


@pytest.fixture(scope="module")
def shared_page(browser, compared):
    with opened(browser, compared / "report.html", compared, has_touch=True) as page:
        yield page


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.mouse.move(0, 0)
    shared_page.evaluate("history.replaceState(null, '')")
    shared_page.reload()


def curve(folder, name, against="sampled_tokens"):
    """(xs, values), from the run's own file."""
    entries = history.read(folder)[1]
    places = {0: 0} | {entry["step"]: entry[against] for entry in entries if against in entry}
    return np.array([(places[entry["step"]], entry[name]) for entry in entries if name in entry]).T


def chart_of(page, name):
    return page.locator(f'.chart:has([aria-label="{name}"])')


def points(shape):
    return np.array([point.split(",") for point in shape.get_attribute("points").split()], float)


@pytest.mark.parametrize(("axis", "against"), [("tokens", "sampled_tokens"), ("steps", "step")])
def test_seeds_share_their_mean_and_their_range(page, compared, axis, against):
    assert texts(page, "#legend b") == list(ARMS) and page.input_value("#axis") == "tokens"
    assert texts(page, "#run option") == [f"{arm}-seed{seed}" for arm in ARMS for seed in SEEDS]
    page.select_option("#axis", axis)
    chart = chart_of(page, "reward")
    curves = {arm: [curve(compared / f"{arm}-seed{seed}", "reward", against) for seed in SEEDS] for arm in ARMS}
    places = sorted({x for seeds in curves.values() for xs, _ in seeds for x in xs})
    ticks = [float(text) for text in texts(chart, ".tick")]
    for index, seeds in enumerate(curves.values()):
        own = np.unique([xs for xs, _ in seeds])
        assert len(own) > 3 or axis == "steps"
        own = own[(own >= max(xs[0] for xs, _ in seeds)) & (own <= min(xs[-1] for xs, _ in seeds))]
        values = np.array([np.interp(own, *seed) for seed in seeds])
        left, right = np.interp(own, [places[0], places[-1]], [36, 272]), slice(None, None, -1)
        low, middle, high = np.interp([values.min(0), values.mean(0), values.max(0)], [ticks[0], ticks[-1]], [102, 8])
        assert points(chart.locator(".bold").nth(index)) == pytest.approx(np.c_[left, middle], abs=0.06)
        band = np.r_[np.c_[left, low], np.c_[left, high][right]]
        assert points(chart.locator(".band").nth(index)) == pytest.approx(band, abs=0.06)
        for key in ["Home", *["ArrowRight"] * places.index(own[1])]:
            chart.locator(".plot").press(key)
        shown, spread = texts(chart, ".logged")[index], texts(chart, ".detail")[index]
        assert shown.startswith("≈") == any(own[1] not in xs for xs, _ in seeds)
        assert float(shown.lstrip("≈")) == pytest.approx(values[:, 1].mean(), abs=1e-3)
        assert list(map(float, spread.split(" to "))) == pytest.approx(sorted(values[:, 1]), abs=1e-3)


def test_an_evaluation_takes_the_count_of_its_step_and_the_main_charts_say_what_was_solved(page, compared):
    counts = sorted({count for run in compared.glob("*-seed*") for count in curve(run, "eval_reward")[0]})
    chart = chart_of(page, "eval_reward")
    for index, count in enumerate(counts):
        chart.locator(".plot").press("ArrowRight" if index else "Home")
        assert texts(chart, ".position") == [f"{count:.0f} tokens"]
    assert sorted(texts(chart, ".detail")) == ["", "1 of 2 seeds"]
    wanted = {"solved_within/turn_1", "solved_within/turn_2", "eval_solved_within/turn_2"}
    assert wanted | {"completions/clipped_ratio cut off"} <= set(texts(page, "figcaption"))


def test_arms_differ_by_more_than_colour_and_any_run_can_be_hidden(page, compared):
    chart = chart_of(page, "reward")

    def looks():
        read = "all => all.map((line) => [line.getAttribute('stroke'), line.getAttribute('stroke-dasharray')])"
        return chart.locator(".bold").evaluate_all(read)

    first, second = looks()
    assert first[0] != second[0] and first[1] != second[1] and len(texts(page, "#evaluations h3")) == 4
    page.locator("#legend b").first.click()
    assert looks() == [second] and texts(chart, ".name") == ["one-turn"]
    page.get_by_title("one-turn-seed2").click()
    last = curve(compared / "one-turn-seed10", "reward")[1][-1]
    assert float(texts(chart, ".logged")[0]) == pytest.approx(last, abs=1e-3) and not chart.locator(".band").count()
    assert texts(page, "#evaluations h3") == ["one-turn-seed10: own.json"]
    page.get_by_title("one-turn-seed10").click()
    assert page.inner_text("#curves") == "Every run is hidden."
    page.locator("#legend b").first.click()
    assert looks() == [first]


def test_reading_moves_nothing_and_a_finger_can_read(page):
    def layout():
        return page.locator(".plot, #trees").evaluate_all("all => all.map((one) => one.getBoundingClientRect().y)")

    chart, before = chart_of(page, "reward"), layout()
    box = chart.locator(".plot").bounding_box()
    for share in (0.1, 0.3, 0.5, 0.95):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + 30)
        assert layout() == before
    page.mouse.move(0, 0)
    page.select_option("#axis", "steps")
    chart.locator(".plot").tap()
    assert texts(chart, ".position") == ["step 2"]


def test_settings_lead_with_the_model_and_the_dataset_and_mark_what_differs(page):
    page.click("summary")
    assert texts(page, "#settings td:visible")[:12] == [
        *["method", "MURPHY", "MURPHY", "model", "org/tiny", "org/tiny"],
        *["dataset", "<b>sums</b>.jsonl", "<b>sums</b>.jsonl", "max_turns differs", "2", "1"],
    ]
    assert page.text_content("summary") == "Settings differ in max_turns, num_retries"
    assert texts(page, "#settings tr:has(td:text-is('seed')) td") == ["seed", "2, 10", "2, 10"]


def test_a_run_that_did_not_count_tokens_from_its_start_is_never_drawn_against_them(browser, compared, tmp_path):
    for name, counted_from in {"old": 4, "upgraded": 3}.items():
        rewrite(shutil.copytree(compared / "murphy-seed10", tmp_path / name), counted_from, model=None, dataset=None)
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        assert page.locator("[value=tokens]").is_disabled() and "steps only" in page.inner_text("#curves-note")
        assert texts(page, "#settings td")[3:6] == ["model", "not recorded", "not recorded"]
    with opened(browser, tmp_path / "report.html", tmp_path, compared / "one-turn-seed2") as page:
        assert page.input_value("#axis") == "steps" and len(texts(chart_of(page, "reward"), ".name")) == 3
        page.select_option("#axis", "tokens")
        assert set(texts(page, ".name")) == {"one-turn-seed2"} and "old, upgraded." in page.inner_text("#curves-note")


def test_a_value_at_a_step_with_no_count_is_left_out_and_the_page_says_so(browser, tmp_path):
    history.append(tmp_path, 2, metrics={"reward": 0.5, "sampled_tokens": 100})
    for step in (2, 3):
        history.append(tmp_path, step, metrics={"eval_reward": step / 10})
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        page.select_option("#axis", "tokens")
        assert texts(chart_of(page, "eval_reward"), ".position, .logged") == ["100 tokens", "0.2"]
        assert "left out" in page.inner_text("#curves-note")


def test_steps_need_only_meet_one_run(compared, tmp_path):
    short = shutil.copytree(compared / "murphy-seed2", tmp_path / "short", ignore=shutil.ignore_patterns("*000003-*"))
    assert [len(run["trees"]) for run in read_runs([short, compared / "murphy-seed10"], range(3, 4))] == [0, 2]
    with pytest.raises(ValueError, match="only for steps 1 to 2"):
        read_runs([short], range(3, 4))


@pytest.mark.parametrize(
    ("runs", "arms"),
    [
        ("a-seed10:10 a-seed11:11 b-seed10:10:0.1", "a a b-seed10"),
        ("lr1e-5_s1:1 lr1e-5_s2:2 runs1:1:0.1 runs2:2:0.1", "lr1e-5 lr1e-5 runs runs"),
        ("1/mine:1 2/mine:2", "mine mine"),
        ("first:1 second:2", "MURPHY MURPHY"),
        ("lora-seed1:1 lora-seed2:2 full-seed1:1 full-seed2:2", "lora lora full full"),  # the settings do not tell
        ("try1:1 try2:1", "try1 try2"),
        ("x1:1 x2:2 x3:1:0.1 x4:2:0.1", "x1,x2 x1,x2 x3,x4 x3,x4"),
    ],
)
def test_arms_and_their_names(tmp_path, runs, arms):
    """A run is its folder, its seed, and perhaps its beta."""
    folders = []
    for name, seed, *beta in (run.split(":") for run in runs.split()):
        folders.append(tmp_path / name)
        history.append(folders[-1], 0, method="MURPHY", settings={"seed": seed, "beta": "".join(beta)})
    assert [run["arm"].replace(" ", "") for run in read_runs(folders)] == arms.split()
