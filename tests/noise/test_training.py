import pytest
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from tests.trl_compat.test_episodes import binary
from trl_feedback import NoiseCorrectedGRPOConfig, NoiseCorrectedGRPOTrainer, Verdict, read_rollouts
from trl_feedback.noise import Calibration, FlippedVerifier, calibrate


def corrected(model, folder, reward=binary, dataset=None, trainer=None, **options):
    config = NoiseCorrectedGRPOConfig(**kit.options(folder, **{"false_positive_rate": 0.0} | options))
    return NoiseCorrectedGRPOTrainer(model, reward, config, dataset or kit.tasks(), **trainer or {})


@pytest.mark.parametrize("scale", ["group", "none"])
@pytest.mark.parametrize("rewards", [[binary], [binary, kit.verifier], [kit.always(1.0), kit.verifier]], ids=len)
def test_with_both_rates_zero_the_gradient_is_stock(tiny, tmp_path, scale, rewards):
    options = {"scale_rewards": scale, "reward_weights": [2.0, 0.3][: len(rewards)]}
    (expected,) = kit.train(
        GRPOTrainer(tiny, list(rewards), GRPOConfig(**kit.options(tmp_path, **options)), kit.tasks())
    )
    assert (
        kit.relative_error(kit.train(corrected(tiny, tmp_path, rewards, verifier="0", **options))[0], expected) < 1e-5
    )


@pytest.mark.parametrize("scale", ["group", "none"])
def test_the_gradient_with_per_task_rates_and_a_threshold(tiny, tmp_path, scale):
    rates = {"false_positive_rate": 0.2, "false_negative_rate": 0.3, "reward_threshold": 0.5, "scale_rewards": scale}
    dataset = kit.tasks(false_positive_rate=[None, 0.05, 0.6, 0.0])
    trainer = corrected(tiny, tmp_path, kit.verifier, dataset, per_device_train_batch_size=16, **rates)
    (actual,) = kit.train(trainer)
    model, rows, floored = AutoModelForCausalLM.from_pretrained(tiny), list(read_rollouts(tmp_path)), 0
    for tree, fp in enumerate([0.2, 0.05, 0.6, 0.0]):
        group = rows[4 * tree : 4 * tree + 4]
        credits = [((row["reward"] >= 0.5) - fp) / (1 - fp - 0.3) for row in group]
        assert [row["credit"] for row in group] == pytest.approx(credits)
        m = sum(credits) / 4
        z = m * (1 - m) + sum((credit - m) ** 2 for credit in credits) / 3 / 4
        floored += scale == "group" and z < 1 / 4 and len(set(credits)) > 1
        for row, credit in zip(group, credits, strict=True):
            advantage = (credit - m) / (1 if scale == "none" else max(z, 1 / 4) ** 0.5 + 1e-4)
            (-advantage * kit.logps(model, row).sum() / sum(len(r["completion_ids"]) for r in rows)).backward()
    assert kit.relative_error(actual, kit.gradient_of(model)) < 1e-5
    log = kit.last_log(trainer)
    assert (log["noise/false_positive_rate"], log["noise/floor_share"]) == pytest.approx((0.85 / 4, floored / 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"false_positive_rate": 0.5, "false_negative_rate": 0.5}, "sum to less than 1"),
        ({"dataset": kit.tasks(false_negative_rate=[0, 0, 1.0, 0])}, "Dataset row 2"),
        ({"scale_rewards": "batch"}, "cancels the correction"),
        ({"stratum_column": "number"}, "needs counts"),
        ({"false_positive_rate": 0.1, "calibration_file": "x"}, "only one of"),
        ({"reward": kit.always(0.4)}, "gave 0.4. Set reward_threshold"),
    ],
)
def test_refusals(tiny, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        corrected(tiny, tmp_path, **options).train()


@pytest.mark.filterwarnings("ignore:The interval")
def test_a_reward_model_needs_a_threshold_which_calibration_chooses(tiny, tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=1)
    with pytest.raises(ValueError, match="is a reward model"):
        corrected(tiny, tmp_path, model)
    rows = [{"prompt": [{"role": "user", "content": f"Q{n}"}], "completion": "abcdefg"[n % 7] * n} for n in range(60)]
    texts = [
        f"<|im_start|>user\nQ{n}<|im_end|>\n<|im_start|>assistant\n{row['completion']}<|im_end|>\n"
        for n, row in enumerate(rows)
    ]
    scores = [model(**kit.tokenizer()(text, return_tensors="pt")).logits.item() for text in texts]
    rows = [row | {"label": score > sorted(scores)[30]} for row, score in zip(rows, scores, strict=True)]
    trainer = corrected(tiny, tmp_path, model, trainer={"calibration_dataset": rows})
    outside, saved = calibrate(model, rows, seed=42), Calibration.load(tmp_path / "calibration.json")
    assert saved == trainer.calibration and saved.counts == outside.counts
    assert saved.threshold == pytest.approx(outside.threshold, abs=1e-5) and saved.false_positive_rate < 0.2
    corrected(tiny, tmp_path, model, calibration_file=str(tmp_path / "calibration.json")).train()
    assert all(row["solved"] == (row["reward"] >= saved.threshold) for row in read_rollouts(tmp_path))


def test_an_audit_changes_only_later_batches(tiny, tmp_path):
    options = {"audit_share": 1.0, "audit_decay": 0.5, "max_steps": 3, "trainer": {"auditor": kit.always(0.0)}}
    trainer = corrected(tiny, tmp_path, kit.always(1.0), **options)
    trainer.train()
    assert [log["noise/false_positive_rate"] for log in trainer.state.log_history[:3]] == pytest.approx(
        [0, 8 / 28, 12 / 32]
    )
    assert read_rollouts(tmp_path)["credit"][:8] == [1.0] * 8


def test_audited_strata_and_flips_are_resumed(tiny, tmp_path):
    def build():
        options = {
            "max_steps": 4,
            "save_strategy": "steps",
            "save_steps": 2,
            "audit_share": 0.5,
            "stratum_column": "number",
        }
        return corrected(tiny, tmp_path, FlippedVerifier(binary, 0.2, 0.3), trainer={"auditor": binary}, **options)

    whole, resumed = build(), build()
    whole.train()
    log = read_rollouts(tmp_path).to_list()
    resumed.train(tmp_path / "checkpoint-2")
    assert read_rollouts(tmp_path).to_list() == log and resumed._debiasing.estimates == whole._debiasing.estimates
    assert kit.flat(resumed.model.parameters()).equal(kit.flat(whole.model.parameters()))
    assert (
        any(whole._debiasing.estimates.rates())
        and 6 < sum(log.get("noise/audited", 0) for log in whole.state.log_history) < 26
    )


def test_with_a_calibration_the_score_decides_as_it_did_when_the_rates_were_measured(tiny, tmp_path):
    def verifier(completions, **_):
        return [Verdict(len(str(completion)) % 2, solved=False) for completion in completions]

    rows = [{"prompt": "Q", "completion": "x" * length, "label": length % 2 == 1} for length in range(1, 30)]
    config = NoiseCorrectedGRPOConfig(**kit.options(tmp_path))
    NoiseCorrectedGRPOTrainer(tiny, verifier, config, kit.tasks(), calibration_dataset=rows).train()
    assert {(row["reward"], row["credit"]) for row in read_rollouts(tmp_path)} == {(0, 0), (1, 1)}
