"""The report, in headless Chromium."""

import numpy as np
import pytest
from transformers import TrainerCallback

from tests import kit, methods
from tests.cli.report.browsing import facts, opened, texts
from tests.trl_compat.test_agents import OPTIONS, play, reaches
from tests.trl_compat.test_episodes import Counter
from trl_feedback import Verdict, read_rollouts
from trl_feedback.cli.report.runs import read_runs
from trl_feedback.evaluation import evaluate_model
from trl_feedback.rollouts import history
from trl_feedback.rollouts.log import RolloutWriter
from trl_feedback.rollouts.tree import Attempt, Grade, Group, Sample

MARKUP = '</script><img src=x onerror="window.ran=1"><!-- $data ${style} <b>bold</b>'


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name in methods.NAMES:
        methods.build(
            name, tiny, folder / name, **{"murphy": {"pruning": "inter", "pruning_budget": 1}}.get(name, {})
        ).train()
    return folder


def test_curves_come_first_with_runs_overlaid(browser, runs, tmp_path):
    with opened(browser, tmp_path / "report.html", *(runs / name for name in methods.NAMES)) as page:
        first = page.locator(".chart").first
        assert first.locator("figcaption").text_content() == "reward"
        assert first.locator("polyline.bold").count() == len(methods.NAMES)
        last = np.mean([row["reward"] for row in read_rollouts(runs / "murphy") if row["step"] == 2])
        assert float(first.locator(".logged").first.text_content()) == pytest.approx(last, abs=1e-3)
        assert first.bounding_box()["y"] < page.locator("#tree").bounding_box()["y"]
        assert "seconds/sampling" not in page.locator("figcaption").all_text_contents()
        page.check("#all-metrics")
        assert {"seconds/sampling", "noise/false_positive_rate"} <= set(page.locator("figcaption").all_text_contents())


def test_every_attempt_of_a_tree_shows_what_the_log_holds(browser, runs, tmp_path):
    rows = {row["id"]: row for row in read_rollouts(runs / "murphy") if (row["step"], row["tree"]) == (1, 0)}
    with opened(browser, tmp_path / "report.html", runs / "murphy") as page:
        assert page.locator(".node.pruned").count() == sum(row["objective"] is None for row in rows.values()) > 0
        for row in rows.values():
            node = page.locator(f'.node[title^="Attempt {row["id"]}:"]')
            node.dispatch_event("click")
            shown = facts(page, "attempt")
            assert (
                page.text_content(".reply") == row["completion"] and page.text_content(".feedback") == row["feedback"]
            )
            assert shown["Objective"] == ("GRPO" if row["objective"] else "pruned")
            for name in ("reward", "credit", "advantage") if row["objective"] else ("reward",):
                assert float(shown[name.title()]) == pytest.approx(row[name], rel=0.01, abs=1e-3)
            if row["parent"] is not None:
                before, after = (
                    "".join(page.locator(f".diff > :not({tag})").all_text_contents()) for tag in ("ins", "del")
                )
                assert (before, after) == (rows[row["parent"]]["completion"], row["completion"])
                assert node.evaluate("n => n.closest('.branch').firstChild.title").startswith(
                    f"Attempt {row['parent']}:"
                )


def test_each_methods_own_view(browser, runs, tmp_path):
    with opened(browser, tmp_path / "report.html", runs / "mulferl", runs / "varl", runs / "noise") as page:
        assert page.locator(".stage .tag").all_text_contents() == ["failed", "contrastive"]
        row = next(row for row in read_rollouts(runs / "mulferl") if row["objective"] == "fco" and row["solved"])
        page.locator(".entry").nth(row["tree"]).click()
        assert set(texts(page, ".node small")) == {"FCO"} and texts(page, ".stage .tag") == ["failed", "solved"]
        assert facts(page, "attempt")["Objective"] == "FCO" and "Advantage" not in facts(page, "attempt")
        page.select_option("#run", "varl")
        page.select_option("#outcome", "solved at once")
        solved = next(row for row in read_rollouts(runs / "varl") if row["solved"])
        assert float(facts(page, "attempt")["Discriminator's score"]) == pytest.approx(solved["credit"], rel=0.01)
        page.select_option("#run", "noise")
        assert facts(page, "tree") == {"False-positive rate": "0.2", "False-negative rate": "0.1"}


def select_retry(page, folder, solved):
    """Click a retry in the first tree, and return its row in the log."""
    first_tree = (row for row in read_rollouts(folder) if (row["step"], row["tree"]) == (1, 0))
    row = next(row for row in first_tree if row["turn"] == 2 and row["solved"] == solved)
    page.locator(f'.node[title^="Attempt {row["id"]}:"]').dispatch_event("click")
    return row


def test_a_noisy_tree_shows_its_rates_its_debiased_credit_and_the_critique(browser, tiny, tmp_path):
    noise = {"false_positive_rate": 0.2, "false_negative_rate": 0.3, "scale_rewards": "none", "credit": "mers"}
    critic = {"feedback_provider": lambda prompts, **_: ["Look again!"] * len(prompts)}
    kit.murphy(tiny, tmp_path, kit.always(0), trainer=critic, num_retries=2, **noise).train()
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        select_retry(page, tmp_path, solved=False)
        assert page.text_content(".given") == "Wrong.\n\nLook again!"
        assert facts(page, "tree") == {"False-positive rate": "0.2", "False-negative rate": "0.3"}
        assert float(facts(page, "attempt")["Credit"]) == pytest.approx(-0.2 / (1 - 0.2 - 0.3))


def test_a_repair_shows_the_discriminators_score(browser, tiny, tmp_path):
    trainer = methods.build("varl", tiny, tmp_path, max_turns=2, num_retries=8)
    trainer._discriminator.score = lambda examples: [0.25] * len(examples)
    trainer.train()
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        select_retry(page, tmp_path, solved=True)
        assert facts(page, "attempt")["Discriminator's score"] == "0.25"


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_an_episode_shows_its_calls_and_their_results(browser, agent, tmp_path):
    trainer = kit.murphy(agent, tmp_path, reaches(12), trainer={"environment_factory": Counter}, **OPTIONS)
    kit.script(trainer, play)
    trainer.train()
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        row = select_retry(page, tmp_path, solved=True)
        number = int(row["feedback"].split()[-1].rstrip("."))
        call, result, reply = page.text_content(".reply").splitlines()
        assert (call, result) == (f'Call: double({{"number": {number}}})', f"Result: {2 * number}")
        assert reply.rstrip("!") == "Done"


def test_self_distillation_shows_its_objective_and_the_feedback(browser, runs, tmp_path):
    row = next(row for row in read_rollouts(runs / "distillation") if not row["solved"])
    with opened(browser, tmp_path / "report.html", runs / "distillation") as page:
        page.locator(f'.node[title^="Attempt {row["id"]}:"]').dispatch_event("click")
        assert page.text_content(".feedback") == row["feedback"] != ""
        assert facts(page, "attempt")["Objective"] == "DISTILLATION"


def test_text_stays_text(browser, tiny, tmp_path):
    tasks = kit.tasks(2).map(lambda _: {"prompt": [{"role": "user", "content": MARKUP}]})
    trainer = kit.murphy(
        tiny,
        tmp_path / "<i>run",
        lambda completions, **_: [Verdict(0, MARKUP)] * len(completions),
        tasks,
        num_retries=1,
    )
    kit.script(trainer, lambda *_: MARKUP)
    trainer.train()
    with opened(browser, tmp_path / "report.html", tmp_path / "<i>run") as page:
        assert page.locator("#tree pre, .reply, .feedback").all_text_contents() == [MARKUP] * 3
        page.fill("#search", MARKUP)
        assert texts(page, "#tree mark, .reply mark, .feedback mark") == [MARKUP] * 3
        assert page.locator("img, i, pre b").count() == 0 and page.evaluate("window.ran") is None


def write_large_log(folder, steps=14, characters=1500):
    """Full 8x8 trees, ten a step. Only the last attempt of each step is solved."""
    writer, ids = RolloutWriter(folder, -1), np.zeros(1, np.int32)

    def group(task, parent=None):
        made = Group({}, task, ids, parent)
        for index in range(8):
            attempt = Attempt(made, Sample(ids, f"reply {index} ".ljust(characters, "x")), Grade((0.0,), False, "No."))
            attempt.retry = None if parent else group(task, attempt)
            made.attempts.append(attempt)
        return made

    for step in range(1, steps + 1):
        trees = [group(f"task {step}-{tree};") for tree in range(10)]
        trees[-1].attempts[-1].children[-1].grade = Grade((1.0,), True, f"Needle {step}.")
        writer.write(step, trees)


def test_filters_at_10000_attempts_draw_only_a_page(browser, tmp_path):
    write_large_log(tmp_path)
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        assert page.text_content("#count") == "140 of 140 trees" and page.locator("*").count() < 1000
        for field, value, count in [("#first-step", "3", 120), ("#last-step", "5", 30), ("#search", "NEEDLE", 3)]:
            page.fill(field, value)
            assert page.text_content("#count") == f"{count} of 140 trees"
        assert page.text_content(".feedback") == "Needle 3." and page.locator(".node:not(.dimmed)").count() == 1
        page.fill("#search", "")
        for outcome, count in {"solved after feedback": 3, "never solved": 27, "solved at once": 0}.items():
            page.select_option("#outcome", outcome)
            assert page.text_content("#count") == f"{count} of 140 trees"
        page.select_option("#outcome", "any")
        for field in ("#first-step", "#last-step"):
            page.fill(field, "")
        page.click("#more")
        assert page.locator(".entry:not(#more)").count() == 100
        page.fill("#search", "task")  # the list starts again at the page with the open tree
        assert page.text_content("#tree h3") == "Step 6, tree 0" and page.locator(".entry").count() == 52
        page.click("#earlier")
        assert page.text_content("#tree h3") == "Step 5, tree 9" and page.locator(".entry").count() == 101


def test_a_run_in_progress_a_resumed_one_and_one_with_no_history(tiny, tmp_path):
    seen = []

    def steps():
        (run,) = read_runs([tmp_path])
        return [step for step, _ in run["curves"].get("reward", [])], sorted({tree["step"] for tree in run["trees"]})

    class Watch(TrainerCallback):
        def on_step_begin(self, *_, **__):
            seen.append(steps())

    options = {"max_steps": 3, "save_strategy": "steps", "save_steps": 1, "max_turns": 1}
    kit.murphy(tiny, tmp_path, trainer={"callbacks": [Watch()]}, **options).train()
    assert seen == [([], []), ([1], [1]), ([1, 2], [1, 2])]
    with (tmp_path / "_metrics.jsonl").open("a") as file:
        file.write('{"version": 1, "st')
    kit.murphy(tiny, tmp_path, **options).train(tmp_path / "checkpoint-1")
    assert steps() == ([1, 2, 3], [1, 2, 3])
    (tmp_path / "_metrics.jsonl").unlink()
    assert steps() == ([1, 2, 3], [1, 2, 3]) and read_runs([tmp_path])[0]["method"] == "MURPHY"


def write_history(folder, values):
    folder.mkdir()
    history.append(folder, 0, method="MURPHY", settings={"max_turns": len(values)})
    for step, value in values.items():
        history.append(folder, step, metrics={"reward": value})
    return folder


def test_smoothing_keeps_trends_and_short_curves_and_the_readout_gives_what_was_logged(browser, tmp_path):
    long = write_history(tmp_path / "long", {step: step % 2 for step in range(1, 61)})
    short = write_history(tmp_path / "short", {10: 0.25, 20: 0.5, 30: 0.125})
    trend = write_history(tmp_path / "trend", {step: step / 100 for step in range(1, 61)})
    with opened(browser, tmp_path / "report.html", long, short, trend) as page:

        def reading():
            return texts(page, ".position, .logged, .detail:not(:empty)")

        page.focus(".chart svg")
        page.keyboard.press("End")
        assert reading()[-3:] == ["not logged", "smoothed 0.6", "0.6"]
        box = page.locator(".plot").bounding_box()
        page.mouse.move(box["x"] + box["width"] * (36 + 236 * 19 / 59) / 280, box["y"] + 20)
        assert reading() == ["step 20", "smoothed 0.571", "0", "0.5", "smoothed 0.2", "0.2"]  # 4 of the 7 around it
        page.fill("#smoothing", "0")
        page.mouse.move(0, 0)
        assert reading() == ["latest values", "0", "0.125", "0.6"]
        page.focus(".plot")
        for key in ("Home", "PageDown", "ArrowLeft"):
            page.keyboard.press(key)
        assert reading() == ["step 10", "0", "0.25", "0.1"]


def test_rounding_hides_no_small_value_and_no_near_miss(browser, tmp_path):
    with opened(browser, tmp_path / "report.html", write_history(tmp_path / "run", {1: 0.9991, 2: 0.9998})) as page:
        assert texts(page, ".logged") == ["0.9998"]
        assert texts(page, ".tick") == ["0.999", "0.9992", "0.9994", "0.9996", "0.9998"]
        shown = page.evaluate("[1.234e-5, 0.0123456, 0, 999.7, 12345, 1234567, 0.99999999].map((x) => number(x))")
        assert shown == ["1.23e-5", "0.0123", "0", "1,000", "12,345", "1.23M", "1"]
        shown = page.evaluate("[-0.001, 0.00004, -0.3, 0.999, 1.274, -1e-17].map(signed)")
        assert shown == ["-0.001", "+4e-5", "-0.3", "+0.999", "+1.27", "0"]


@pytest.mark.parametrize("way", ["back", "reload"])
def test_controls_and_content_agree_on_returning(browser, runs, tmp_path, way):
    with opened(browser, tmp_path / "report.html", runs / "varl", runs / "murphy") as page:

        def state():
            controls = page.locator("input, select").evaluate_all("all => all.map(c => [c.value, c.checked])")
            return controls, page.inner_text("body")

        fresh = state()
        page.select_option("#run", "murphy")
        page.select_option("#outcome", "failed")
        page.fill("#first-step", "2")
        page.check("#all-metrics")
        page.locator("#legend input").first.uncheck()
        page.locator(".entry").last.click()
        page.locator(".node").last.click()
        chosen = state()
        if way == "back":
            page.goto("about:blank")
        page.go_back() if way == "back" else page.reload()
        assert state() == chosen != fresh


def test_any_attempt_is_a_few_keys_away_and_is_scrolled_into_view(browser, tmp_path):
    write_large_log(tmp_path, steps=6, characters=10)
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        page.set_viewport_size({"width": 1050, "height": 700})
        for key in ("Tab", "Enter", "End", "End", "Tab", "Tab", "End"):
            page.keyboard.press(key)
        assert page.text_content(".feedback") == "Needle 6."
        page.fill("#search", "  needle 2. ")
        assert page.text_content("#count") == "1 of 60 trees"
        assert page.locator(".entry .tag").all_text_contents() == ["solved after feedback"]
        page.click(".entry")
        node, pane = (page.locator(name).bounding_box() for name in (".node[aria-current=true]", ".drawing"))
        assert pane["x"] < node["x"] < node["x"] + node["width"] <= pane["x"] + pane["width"]
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            style = page.locator(".dimmed").first.evaluate("node => ({...getComputedStyle(node)})")
            dark, light = sorted(luminance(style[name]) + 0.05 for name in ("color", "backgroundColor"))
            assert style["opacity"] == "1" and light / dark >= 4.5


def luminance(colour):
    """As WCAG defines it."""
    channels = np.array(colour[4:-1].split(","), float) / 255
    return np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4) @ [
        0.2126,
        0.7152,
        0.0722,
    ]


def test_saved_evaluations_are_shown(browser, tiny, tmp_path):
    run = write_history(tmp_path / "run", {1: 0.5})
    output = run / "_evaluations/checkpoint-1/own.json"
    evaluate_model(tiny, kit.tasks(2), reward_funcs=kit.always(1), rounds=[1], max_completion_length=2, output=output)
    (run / "_evaluations/torn.json").write_text("{")
    with opened(browser, tmp_path / "report.html", run) as page:
        assert page.locator("#evaluations td").all_text_contents()[1:4] == ["pass@1, round 1", "2", "100.0%"]
        assert "checkpoint-1/own.json" in page.inner_text("#evaluations") and "cut short" in page.inner_text(
            "#evaluations"
        )


def test_a_long_log_is_thinned_evenly_and_the_page_says_so(browser, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("trl_feedback.cli.report.runs.MAX_TREE_BYTES", 10**6)
    write_large_log(tmp_path, steps=10, characters=500)  # 100 trees of 50 kB
    with opened(browser, tmp_path / "report.html", tmp_path) as page:
        shown = page.evaluate("RUNS[0].trees.map((tree) => 10 * (tree.step - 1) + tree.tree)")
        assert shown == [*range(0, 100, 8), 99] and (tmp_path / "report.html").stat().st_size < 10**6
        assert "14 of this run's 100 logged trees" in page.inner_text("#capped")
        assert page.evaluate("RUNS[0].curves['logged trees with a solution']") == [[n, 0.1] for n in range(1, 11)]
    assert "14 of the 100" in capsys.readouterr().out
    with opened(browser, tmp_path / "report.html", tmp_path, "--steps", 4, 4) as page:
        assert page.evaluate("RUNS[0].trees.map((tree) => tree.step)") == [4] * 10
