"""Which reward decides, whose feedback is shown, and the warnings when the method is left with nothing to do."""

import asyncio

import pytest
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM
from trl import GRPOConfig

import trl_feedback
from tests import kit, methods
from trl_feedback import MulFeRLConfig, MulFeRLTrainer, MurphyTrainer, VARLConfig, Verdict, read_rollouts
from trl_feedback.config import FeedbackConfig
from trl_feedback.noise import FlippedVerifier, calibrate

CLASSES = {"murphy": "Murphy", "mulferl": "MulFeRL", "varl": "VARL", "noise": "NoiseCorrectedGRPO"}
CLASSES["distillation"] = "SelfDistillation"
TASKS = kit.tasks(demonstration=["Hello."] * 4)


def build(name, model, folder, rewards, trainer=None, **options):
    own = {"murphy": {"num_retries": 1}, "varl": {"discriminator_warmup_steps": 0}}
    own = (own | {"noise": {"false_positive_rate": 0.0}, "mulferl": {"slot_prompt": "none"}}).get(name, {})
    config = getattr(trl_feedback, f"{CLASSES[name]}Config")(**kit.options(folder, **own | options))
    return getattr(trl_feedback, f"{CLASSES[name]}Trainer")(model, rewards, config, TASKS, **trainer or {})


def format_reward(completions, **_):
    return [1.0] * len(completions)


def length(completion_ids, **_):
    return [len(ids) / 8 for ids in completion_ids]


def accuracy(completion_ids, **_):
    return [Verdict(kit.checksum(ids) % 2, "Wrong sum.") for ids in completion_ids]


def out_of_ten(completion_ids, **_):
    return [Verdict(kit.checksum(ids) % 3 * 5, "Low.") for ids in completion_ids]


def part_marks(completion_ids, **_):
    return [Verdict(0.4 * (kit.checksum(ids) % 3), "Partly.") for ids in completion_ids]


def silent(completion_ids, **_):
    return list(map(float, accuracy(completion_ids)))


@pytest.mark.parametrize("choice", ["accuracy", "1"])
@pytest.mark.parametrize("name", methods.NAMES)
def test_a_named_verifier_acts_as_it_would_in_first_place(tiny, tmp_path, name, choice):
    first = build(name, tiny, tmp_path / "first", [accuracy, length], reward_weights=[2.0, 0.5], verifier="0")
    expected = kit.train(first)[0]
    named = build(name, tiny, tmp_path / "named", [length, accuracy], reward_weights=[0.5, 2.0], verifier=choice)
    assert kit.relative_error(kit.train(named)[0], expected) < 1e-6
    logs = [read_rollouts(tmp_path / folder).to_dict() for folder in ("first", "named")]
    assert logs[0].pop("rewards") == [pair[::-1] for pair in logs[1].pop("rewards")] and logs[0] == logs[1]
    for metric in ("rewards/length/mean", "rewards/accuracy/mean", "reward"):
        assert kit.last_log(named)[metric] == kit.last_log(first)[metric]


def test_a_verifier_that_names_no_function_is_refused(tiny, tmp_path):
    with pytest.raises(ValueError, match=r"verifier='acc' must name .*\['length', 'accuracy'\]"):
        build("murphy", tiny, tmp_path, [length, accuracy], verifier="acc")


@pytest.mark.parametrize("name", methods.NAMES)
def test_several_rewards_need_a_verifier(tiny, tmp_path, name):
    with pytest.raises(ValueError, match="verifier='accuracy'"):
        build(name, tiny, tmp_path, [format_reward, accuracy])


IDLE = [
    *[
        (name, [format_reward, accuracy], ("'format_reward' counts 100%", "verifier='accuracy'"))
        for name in methods.NAMES
    ],
    *[(name, [out_of_ten], ("'out_of_ten'", "from 0 to 10", "solved_threshold")) for name in methods.NAMES[:3]],
    *[(name, [part_marks], ("'part_marks' has never", "to 0.8", "solved_threshold")) for name in methods.NAMES[:3]],
    ("noise", [kit.always(0.0)], ("'constant' has never", "reward_threshold")),
    ("murphy", [kit.always(None)], ("'constant' gave None",)),
    ("murphy", [silent], ("'silent' gave no feedback", "Verdict(")),
    ("mulferl", [silent], ("'silent' gave no feedback", "feedback_provider")),
]


@pytest.mark.parametrize(("name", "rewards", "parts"), IDLE, ids=lambda value: value if isinstance(value, str) else "")
def test_an_idle_method_is_reported_once_within_ten_steps(tiny, tmp_path, caplog, name, rewards, parts):
    trainer = build(name, tiny, tmp_path, rewards, max_steps=1000, max_completion_length=3, verifier="0")
    kit.stop_at(trainer, 7).train()
    (warning,) = [message for message in caplog.messages if message.startswith("The verifier")]
    assert all(part in warning for part in parts), warning


@pytest.mark.parametrize("name", methods.NAMES)
def test_a_method_at_work_draws_no_warning(tiny, tmp_path, caplog, name):
    build(name, tiny, tmp_path, [format_reward, accuracy], verifier="accuracy", max_steps=2).train()
    assert "The verifier" not in caplog.text


@pytest.mark.parametrize("name", ["murphy", "mulferl"])
def test_every_functions_feedback_reaches_the_retry(tiny, tmp_path, name):
    rewards = [kit.always(1.0, "Style first."), kit.always(0.0, "Wrong sum."), length, kit.always(0.0, "Wrong sum.")]
    trainer = build(name, tiny, tmp_path, rewards, verifier="1")
    trainer.train()
    context = trainer.processing_class.decode(read_rollouts(tmp_path)[-1]["prompt_ids"])
    assert "Wrong sum.\n\nStyle first." in context and context.count("Wrong sum.") == 1


@pytest.mark.parametrize("container", [dict.fromkeys, set])
def test_a_dict_or_a_set_of_rewards_is_refused_everywhere(tiny, tmp_path, container):
    def by_row(completions, **_):
        return container(range(len(completions)))

    labelled = [{"prompt": "Q", "completion": "A", "label": label} for label in (0, 1)]
    for use in (
        build("murphy", tiny, tmp_path, by_row).train,
        build("noise", tiny, tmp_path, FlippedVerifier(by_row, 0.1, 0.1)).train,
        build("noise", tiny, tmp_path, accuracy, {"auditor": by_row}, audit_share=1.0).train,
        lambda: calibrate(by_row, labelled),
    ):
        with pytest.raises(TypeError, match=r"'by_row' must return a list .* gave the (dict|set)"):
            use()


@pytest.mark.parametrize("name", methods.NAMES)
def test_a_frozen_adapter_is_refused_and_a_trainable_one_trains_and_resumes(tiny, tmp_path, name):
    lora = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(kit.tiny_model(), lora).save_pretrained(tmp_path / "adapter")

    def trainer(is_trainable):
        model = PeftModel.from_pretrained(
            AutoModelForCausalLM.from_pretrained(tiny), tmp_path / "adapter", is_trainable=is_trainable
        )
        return build(name, model, tmp_path, accuracy, beta=0.1, max_steps=2, save_strategy="steps", save_steps=1)

    def adapter(model, name):
        return kit.flat(weights for key, weights in model.named_parameters() if f".{name}." in key)

    with pytest.raises(ValueError, match=r"nothing to train.*is_trainable=True"):
        trainer(False)
    whole, resumed = trainer(True), trainer(True)
    before = adapter(whole.model, "default")
    whole.train()
    assert not adapter(whole.model, "default").equal(before) and adapter(whole.model, "ref").equal(before)
    resumed.train(str(tmp_path / "checkpoint-1"))
    assert kit.flat(resumed.model.parameters()).equal(kit.flat(whole.model.parameters()))


def test_an_optimizer_of_other_weights_is_refused(tiny, tmp_path):
    optimizer = kit.torch.optim.SGD(kit.tiny_model().parameters())
    with pytest.raises(ValueError, match="optimizer has nothing to train"):
        build("murphy", tiny, tmp_path, accuracy, {"optimizers": (optimizer, None)})


def test_another_methods_config_is_refused_and_plain_ones_work(tiny, tmp_path):
    class Own(GRPOConfig):
        pass

    for trainer, config in ((MurphyTrainer, VARLConfig), (MurphyTrainer, MulFeRLConfig), (MulFeRLTrainer, VARLConfig)):
        with pytest.raises(ValueError, match=f"{config.__name__}, which is another method's config"):
            trainer(tiny, accuracy, config(**kit.options(tmp_path)), TASKS)
    for config in (GRPOConfig, FeedbackConfig, Own):
        assert MurphyTrainer(tiny, accuracy, config(**kit.options(tmp_path)), TASKS).args.max_turns == 2


def test_all_asynchronous_functions_share_one_event_loop(tiny, tmp_path):
    loops = {}

    def noting(role, result):
        async def function(completions, **_):
            loops.setdefault(role, set()).add(asyncio.get_running_loop())
            return [result] * len(completions)

        return function

    reward = noting("reward", 0.0)
    build("mulferl", tiny, tmp_path, reward, {"feedback_provider": noting("provider", "Again.")}).train()
    build("noise", tiny, tmp_path, reward, {"auditor": noting("auditor", 0.0)}, audit_share=1.0).train()
    build("varl", tiny, tmp_path, lambda **kwargs: reward(**kwargs), {"feature_map": noting("features", "a")}).train()
    assert len(loops) == 4 and len(set.union(*loops.values())) == 1
