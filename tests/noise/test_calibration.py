import json
import random
import re

import numpy as np
import pytest
from datasets import Dataset
from transformers import AutoModelForSequenceClassification

from tests import kit
from trl_feedback import load_tasks
from trl_feedback.cli import main
from trl_feedback.noise import Calibration, FlippedVerifier, calibrate
from trl_feedback.noise.rates import Counts
from trl_feedback.rewards import JudgeReward, MathReward


def labelled(count, **columns):
    return [{"prompt": f"Q{n // 2}", "completion": str(n % 2), "label": n % 2} | columns for n in range(count)]


def truth(completions, **_):
    return list(map(float, completions))


@pytest.mark.parametrize(("fp", "fn", "size"), [(0.2, 0.3, 50), (0.02, 0.1, 120)])
def test_the_intervals_hold_their_coverage(fp, fn, size):
    rng, hits = np.random.default_rng(0), []
    for _ in range(300):
        c = Calibration(Counts(rng.binomial(size, fp), size, rng.binomial(size, fn), size), confidence=0.9)
        intervals = (c.false_positive_interval, c.false_negative_interval, c.signal_interval)
        hits.append([low <= true <= high for true, (low, high) in zip((fp, fn, 1 - fp - fn), intervals, strict=True)])
    assert np.mean(hits, axis=0).min() >= 0.9 and np.mean(hits, axis=0)[1] < 0.99


def test_flips_are_seeded_and_recovered_and_the_advice_reaches_the_precision():
    first, again = (calibrate(FlippedVerifier(truth, 0.2, 0.3, seed=1), labelled(400)) for _ in range(2))
    assert first == again != calibrate(FlippedVerifier(truth, 0.2, 0.3, seed=2), labelled(400))
    larger = calibrate(FlippedVerifier(truth, 0.2, 0.3), labelled(400 + 2 * max(first.examples_needed(0.02))))
    assert (larger.false_positive_rate, larger.false_negative_rate) == pytest.approx((0.2, 0.3), abs=0.025)
    assert 0.036 < np.ptp(larger.false_negative_interval) < 0.043


def test_the_threshold_is_chosen_on_other_prompts_than_the_rates():
    rng = random.Random(0)

    async def continuous(completions, **_):
        return [rng.gauss(2 * float(completion), 1) for completion in completions]

    result = calibrate(continuous, labelled(6000))
    assert result.threshold == pytest.approx(1, abs=0.3) and result.counts.right == result.counts.wrong == 2000
    assert result.false_positive_rate + result.false_negative_rate == pytest.approx(2 * 0.1587, abs=0.03)


def test_weak_verifiers_draw_a_warning_and_useless_ones_are_refused():
    with pytest.warns(UserWarning, match="reaches 0"):
        calibrate(truth, labelled(4))
    with pytest.raises(ValueError, match="sum to less than 1"):
        calibrate(lambda completions, **_: [1.0] * len(completions), labelled(40))
    with pytest.raises(ValueError, match="both right and wrong"):
        calibrate(truth, labelled(40, label=True))
    with pytest.raises(ValueError, match="row 0: 'label' must be true or false"):
        calibrate(truth, labelled(40, label=0.5))
    with pytest.raises(ValueError, match="row 0: 'completion' is missing"):
        calibrate(truth, labelled(40, completion=None))


def test_strata_are_shrunk_toward_the_overall_rate():
    rows = labelled(160, kind="easy") + labelled(40, kind="hard", completion="1")
    estimates = calibrate(truth, rows, stratum_column="kind")._estimates()
    assert [estimates.rates(kind)[0] for kind in ("easy", "hard", "new")] == pytest.approx([4 / 100, 24 / 40, 0.2])


def test_a_judge():
    def chat(conversations):
        return ["YES" if c[0]["content"].endswith("> 1") or "Q0\n" in c[0]["content"] else "NO" for c in conversations]

    assert calibrate(JudgeReward(chat), labelled(40)).counts == Counts(1, 20, 0, 20)


@pytest.mark.parametrize("file", ["gsm8k/test.jsonl", "math500/test.jsonl"])
def test_corrupted_answers_are_wrong(public_data, file):
    with MathReward() as reward:
        result = calibrate(reward, load_tasks(public_data / file, limit=200))
    assert result.source == "corrupted" and result.counts.false_negatives == 0 and result.counts.false_positives <= 2


def appears_anywhere(completions, answer, **_):
    texts = [c if isinstance(c, str) else c[0]["content"] for c in completions]
    return [
        float(gold in re.findall(r"\d+(?:\.\d+)?", text.replace(",", "")))
        for text, gold in zip(texts, answer, strict=True)
    ]


def test_a_real_flawed_verifier_on_gsm8k(public_data):
    tasks = load_tasks(public_data / "gsm8k" / "test.jsonl", limit=400)
    lines = (public_data / "gsm8k" / "labelled_solutions_first400.jsonl").read_text().splitlines()
    rows = [
        task | {"completion": solution["solution"], "label": solution["is_correct"]}
        for task, line in zip(tasks, lines, strict=True)
        for solution in json.loads(line).values()
        if isinstance(solution, dict)
    ]
    first, second, corrupted = (calibrate(appears_anywhere, part) for part in (rows[:800], rows[800:], tasks))
    for name, result in {"first half": first, "second half": second, "corrupted": corrupted}.items():
        print(name, result.counts, result.false_positive_rate, result.false_positive_interval)
    assert first.false_positive_interval[0] < second.false_positive_rate < first.false_positive_interval[1]
    assert first.false_negative_interval[0] <= second.false_negative_rate < first.false_negative_interval[1]
    assert corrupted.false_positive_rate < first.false_positive_interval[0]


def test_the_command_and_its_file(tmp_path, capsys):
    rows = ["7;So 7;TRUE", "7;So 8;FALSE"] * 9 + ["7;Not 7 but 8;no", "7;seven;Yes"]
    (tmp_path / "rows.csv").write_text(
        "\n".join(["Labels", "Prompt;Answer;Completion;Label", *(f"Q;{row}" for row in rows)])
    )
    output = tmp_path / "new" / "rates.json"
    arguments = ["calibrate", str(tmp_path / "rows.csv"), "--output", str(output)]
    assert main([*arguments, "--verifier", f"{__name__}:appears_anywhere"]) == 0
    assert "False-positive rate: 0.100 (95% interval 0.003 to 0.445)" in capsys.readouterr().out
    assert Calibration.load(output) == Calibration(Counts(1, 10, 1, 10))
    assert main([*arguments, "--verifier", "nonsense"]) == 2
    content = json.loads(output.read_text())
    for change, message in [
        ({"version": 2}, "format 2"),
        ({"false_positive_rate": 0.3}, "disagrees"),
        ({"counts": 1}, "not a"),
    ]:
        output.write_text(json.dumps(content | change))
        with pytest.raises(ValueError, match=message):
            Calibration.load(output)


def labelled_file(folder):
    rows = [
        {"prompt": f"Question {n}", "completion": f"{'right' if is_right else 'wrong'} {n}", "label": is_right}
        for n in range(30)
        for is_right in (True, False)
    ]
    (folder / "labelled.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "labelled.jsonl"), rows


def test_the_command_with_a_judge_at_an_endpoint(endpoint, tmp_path):
    """The judge also passes the wrong answers 2 and 20 to 29."""
    endpoint.reply = lambda messages: "YES" if re.search("> (right|wrong 2)", messages[0]["content"]) else "NO"
    judge = ["--judge_model", "judge", "--judge_base_url", endpoint.url]
    assert main(["calibrate", labelled_file(tmp_path)[0], *judge, "--output", str(tmp_path / "out.json")]) == 0
    result = Calibration.load(tmp_path / "out.json")
    assert (result.false_positive_rate, result.false_negative_rate) == (11 / 30, 0)


def test_the_command_with_a_reward_model(tiny, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=1)
    path, rows = labelled_file(tmp_path)

    def scores():
        return np.array(
            [model(**kit.tokenizer()(r["prompt"] + r["completion"], return_tensors="pt")).logits.item() for r in rows]
        )

    if np.median(scores()[::2]) < np.median(scores()[1::2]):
        model.score.weight.data *= -1
    model.save_pretrained(tmp_path / "model")
    kit.tokenizer().save_pretrained(tmp_path / "model")
    threshold, output = np.median(scores()), str(tmp_path / "out.json")
    assert (
        main(
            [
                "calibrate",
                path,
                "--reward_model",
                str(tmp_path / "model"),
                f"--threshold={threshold}",
                "--output",
                output,
            ]
        )
        == 0
    )
    assert Calibration.load(output).false_positive_rate == pytest.approx(np.mean(scores()[1::2] >= threshold))


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("prompt,response,answer,label", ("Y", "N")),
        ("Question,Model Output,Answer,Is Correct", ("right", "Wrong.")),
        ("prompt,output,answer,grade", ("PASS", "fail")),
        ("prompt,completion,answer,label", ("+1", "-1")),
    ],
)
def test_labels_are_used_under_their_usual_names(tmp_path, header, labels):
    rows = (
        [f"Q,So 7,7,{labels[0]}"] * 9 + [f"Q,So 8,7,{labels[1]}"] * 8 + [f"Q,Not 7,7,{labels[1]}", f"Q,,7,{labels[1]}"]
    )
    (tmp_path / "rows.csv").write_text("\n".join([header, *rows]))
    assert calibrate(appears_anywhere, tmp_path / "rows.csv") == Calibration(Counts(1, 10, 0, 9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt,text,answer,label\nQ,So 7,7,1", "needs 'prompt', 'completion' and 'label'"),
        ("prompt,response,answer,mark\nQ,So 7,7,1", "needs 'prompt', 'completion' and 'label'"),
        ("prompt,response,reply,label\nQ,a,b,1", "needs 'prompt', 'completion' and 'label'"),
        ("prompt,completion,label\nQ,a,0\nQ,b,-1", "line 3: 'label' has both 0 and -1"),
    ],
)
def test_labels_that_cannot_be_used_are_never_passed_over(tmp_path, text, cause):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        calibrate(appears_anywhere, tmp_path / "rows.csv")


def test_a_tables_chats_and_columns_reach_the_verifier_as_they_were_saved(tmp_path):
    def verifier(completions, tags, **_):
        assert tags == [["x", "y"]] * 20
        return [float(completion[0]["content"]) for completion in completions]

    chat = {"prompt": [{"role": "user", "content": "Q"}], "tags": ["x", "y"]}
    rows = [chat | {"completion": [{"role": "assistant", "content": str(n % 2)}], "label": n % 2} for n in range(20)]
    Dataset.from_list(rows).to_csv(tmp_path / "rows.csv")
    assert calibrate(verifier, tmp_path / "rows.csv").counts == Counts(0, 10, 0, 10)
