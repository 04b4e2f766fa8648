import random
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from tests import kit
from trl_feedback import VARLConfig, VARLTrainer, read_rollouts
from trl_feedback.trl_compat.ranks import TorchRanks
from trl_feedback.varl import raw_text
from trl_feedback.varl.discriminator import Discriminator
from trl_feedback.varl.replay import Example, Replay, Reservoir

DEMONSTRATIONS = ["<think>private</think>Dear reader.", None, "Kind regards.", "Yours."]


def varl(model, folder, reward=kit.verifier, dataset=None, trainer=None, **options):
    config = VARLConfig(
        **kit.options(folder, **{"discriminator_warmup_steps": 0, "discriminator_batch_size": 8} | options)
    )
    return VARLTrainer(model, reward, config, dataset or kit.tasks(demonstration=DEMONSTRATIONS), **trainer or {})


def weights(model):
    return kit.flat(model.parameters())


def says_good(completions, **_):
    return [None if "skip" in c[0]["content"] else float("good" in c[0]["content"]) for c in completions]


def scripted(trainer):
    kit.script(trainer, lambda _, count: ["<think>private</think>good", "bad", "good too", "skip"][count])
    return trainer


@pytest.mark.parametrize("mode", ["gated", "additive", "discriminator_only"])
def test_the_gradient_uses_scores_from_before_the_discriminators_update(tiny, tmp_path, mode):
    trainer = scripted(varl(tiny, tmp_path, says_good, reward_mode=mode, discriminator_learning_rate=0.01))
    critic = AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=1)
    critic.load_state_dict(trainer.discriminator.state_dict())
    (actual,) = kit.train(trainer)
    assert not weights(critic).equal(weights(trainer.discriminator))

    model, rows = AutoModelForCausalLM.from_pretrained(tiny), list(read_rollouts(tmp_path))
    for group in (rows[:3], rows[4:7]):
        credits = []
        for row in group:
            text = f"{row['task'] if row['tree'] == 0 else ''}\n\n{row['completion'].rpartition('>')[2]}"
            score = critic(**kit.tokenizer()(text, return_tensors="pt")).logits.sigmoid().item()
            credits.append({"gated": row["solved"] * score, "additive": row["solved"] + score}.get(mode, score))
        assert [row["credit"] for row in group] == pytest.approx(credits, abs=1e-6)
        for row, credit in zip(group, credits, strict=True):
            tokens = sum(len(other["completion_ids"]) for other in rows)
            (-(credit - sum(credits) / 3) * kit.logps(model, row).sum() / tokens).backward()
    assert kit.relative_error(actual, kit.gradient_of(model)) < 1e-4
    assert (rows[3]["credit"], rows[3]["advantage"]) == (None, 0) and (rows[1]["credit"] == 0) == (mode == "gated")


@pytest.mark.parametrize("feature_map", [None, raw_text, lambda text, number: f"{text} {number}"])
def test_only_solved_outputs_and_demonstrations_are_trained_on_through_one_map(tiny, tmp_path, feature_map):
    trainer = scripted(
        varl(tiny, tmp_path, says_good, trainer={"feature_map": feature_map}, discriminator_accuracy_threshold=2.0)
    )
    batches, update = [], trainer._discriminator.update
    trainer._discriminator.update = lambda *batch: (batches.append(batch), update(*batch))[1]
    trainer.train()
    ((human, policy),) = batches
    assert len(human) == len(policy) == 4 and all("good" in e.features for e in policy)
    expected = DEMONSTRATIONS[0] if feature_map is raw_text else "Dear reader." + " 0" * bool(feature_map)
    assert {example.features for example in human} == {expected}
    assert any("private" in output.features for output, _ in trainer._gate.replay.recent) == (feature_map is raw_text)


def test_the_threshold_stops_updates_and_evaluation_trains_nothing(tiny, tmp_path):
    trainer = scripted(
        varl(tiny, tmp_path, says_good, max_steps=30, discriminator_learning_rate=0.003, learning_rate=0.0)
    )
    history, train = [], trainer._gate.learn
    trainer._gate.learn = lambda *a: (train(*a), history.append(weights(trainer.discriminator)))
    before = weights(trainer.discriminator)
    trainer.train()
    moved = [not old.equal(new) for old, new in zip([before, *history], history, strict=False)]
    assert moved == [log["discriminator/accuracy"] < 0.8 for log in trainer.state.log_history[:-1]]
    assert any(moved) and not any(moved[-4:])
    state, trainer.args.discriminator_accuracy_threshold = repr(trainer._gate.replay.state()), 2.0
    kit.script(trainer, lambda *_: "good")
    assert trainer.evaluate(trainer.train_dataset)["eval_pass_rate"] == 1
    assert weights(trainer.discriminator).equal(history[-1]) and repr(trainer._gate.replay.state()) == state


def test_the_policy_does_not_move_in_the_warm_up(tiny, tmp_path):
    options = {
        "optim": "adamw_torch",
        "weight_decay": 0.5,
        "entropy_coef": 0.1,
        "save_strategy": "steps",
        "save_steps": 2,
    }
    trainer = scripted(varl(tiny, tmp_path, says_good, max_steps=3, discriminator_warmup_steps=2, **options))
    start, critic = weights(trainer.model), weights(trainer.discriminator)
    trainer.train()
    assert weights(AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2")).equal(start)
    assert not weights(trainer.model).equal(start) and not weights(trainer.discriminator).equal(critic)
    assert trainer.optimizer.param_groups[0]["weight_decay"] == 0.5


@pytest.mark.parametrize(
    "options", [{}, {"discriminator_lora_rank": 2, "discriminator_warmup_steps": 3, "weight_decay": 0.1}]
)
def test_four_steps_equal_two_and_two(tiny, tmp_path, options):
    options = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2, "optim": "adamw_torch"} | options
    options |= {"replay_reservoir_size": 2, "discriminator_accuracy_threshold": 2.0}
    whole, resumed = varl(tiny, tmp_path, **options), varl(tiny, tmp_path, **options)
    whole.train()
    log = read_rollouts(tmp_path).to_list()
    resumed.train(tmp_path / "checkpoint-2")
    assert weights(resumed.model).equal(weights(whole.model)) and read_rollouts(tmp_path).to_list() == log
    assert weights(resumed.discriminator).equal(weights(whole.discriminator))
    assert resumed._gate.replay.state() == whole._gate.replay.state() and whole._gate.replay.reservoir.seen > 2
    (tmp_path / "checkpoint-2" / "discriminator.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="no discriminator"):
        resumed.train(tmp_path / "checkpoint-2")


def test_a_separate_dataset_of_chat_demonstrations_is_mapped_once(tiny, tmp_path):
    seen = Counter()

    def summarise(completions, **_):
        seen.update(completions)
        return completions

    separate = Dataset.from_dict({"prompt": ["Q"], "demonstration": [[{"role": "assistant", "content": "Human."}]]})
    critic = AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=2)
    arguments = {"demonstrations": separate, "feature_map": summarise, "discriminator": critic}
    trainer = scripted(varl(tiny, tmp_path, says_good, kit.tasks(), arguments, max_steps=3))
    trainer.train()
    assert {example.prompt for examples in trainer._gate.replay.draw(4) for example in examples} == {""}
    assert seen == {"Human.": 1, "good": 6, "good too": 6} and trainer.discriminator is critic


def test_bad_set_ups(tiny, tmp_path):
    for arguments, message in [
        ({"dataset": kit.tasks()}, "no 'demonstration' column"),
        ({"dataset": kit.tasks(demonstration=[None] * 4)}, "empty in every row"),
        ({"trainer": {"feature_map": lambda text, buggy: text}}, "needs the column 'buggy'"),
        ({"trainer": {"discriminator": kit.tiny_model()}}, "needs a head"),
    ]:
        with pytest.raises(ValueError, match=message):
            varl(tiny, tmp_path, **arguments)
    with pytest.warns(UserWarning, match="scale_rewards='none'"):
        varl(tiny, tmp_path, scale_rewards="group")


def discriminator(tiny, **options):
    defaults = {name: field.default for name, field in VARLConfig.__dataclass_fields__.items()}
    return Discriminator(
        tiny, kit.tokenizer(), SimpleNamespace(**defaults | options, device=torch.device("cpu")), TorchRanks(0, 1)
    )


def test_it_converges_to_the_density_ratio(tiny):
    critic = discriminator(tiny, discriminator_learning_rate=5e-4, discriminator_micro_batch_size=30)
    human, policy = ([Example("Q", letter) for letter in text] for text in ("xxxxxxyyyz", "xxxxyyyyyyzzzzzzzzzz"))
    for _ in range(200):
        critic.update(human, policy)
    assert critic.score([Example("Q", letter) for letter in "xyz"]) == pytest.approx(
        [0.6 / 0.8, 0.5, 0.1 / 0.6], abs=0.02
    )


def test_truncation_cuts_the_prompt_first(tiny):
    critic = discriminator(tiny, discriminator_max_length=64)
    text = critic.text(Example("p" * 5000, "f" * 40))
    assert text.endswith("\n\n" + "f" * 40) and text.startswith("p") and len(text) <= 64
    assert "p" not in critic.text(Example("p" * 5000, "f" * 5000))


def test_the_reservoir_is_uniform_and_gives_half_of_each_batch():
    rng, kept = random.Random(0), Counter()
    for _ in range(4000):
        reservoir = Reservoir(5)
        for item in range(20):
            reservoir.add(item, rng)
        kept.update(reservoir.items)
    assert all(abs(kept[item] - 1000) < 110 for item in range(20))  # four standard deviations
    replay = Replay(recent_size=1, reservoir_size=1000, seed=0)
    replay.add([(Example("", str(n)), Example("", f"own {n}")) for n in range(1000)], [])
    human, policy = replay.draw(8)
    assert [e.features for e in policy].count("999") == 4 and [e.features for e in human] == [
        f"own {e.features}" for e in policy
    ]


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("multimodal", [False, True])
def test_the_discriminator_starts_from_a_gemma_4_checkpoint(tmp_path, multimodal, rank):
    policy = kit.tiny_gemma4(multimodal)
    policy.save_pretrained(tmp_path / "model")
    kit.tokenizer().save_pretrained(tmp_path / "model")
    options = {
        "discriminator_warmup_steps": 0,
        "discriminator_accuracy_threshold": 2.0,
        "discriminator_lora_rank": rank,
    }
    config, tasks = VARLConfig(**kit.options(tmp_path, **options)), kit.tasks(demonstration=["Hello."] * 4)
    trainer = VARLTrainer(str(tmp_path / "model"), kit.verifier, config, tasks, processing_class=kit.tokenizer())
    assert trainer.discriminator.get_input_embeddings().weight.equal(policy.get_input_embeddings().weight)
    before = weights(trainer.discriminator)
    assert kit.train(trainer)[0].norm() > 0 and not weights(trainer.discriminator).equal(before)
