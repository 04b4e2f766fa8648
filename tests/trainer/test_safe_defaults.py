"""With default settings a trainer gives the right result, or refuses before it samples."""

import json
import statistics
import sys
import time
from functools import partial

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, GenerationConfig
from trl import GRPOConfig, GRPOTrainer
from trl.rewards import accuracy_reward, think_format_reward

import trl_feedback
from tests import kit
from tests.streams import streaming
from trl_feedback import (
    MulFeRLConfig,
    MulFeRLTrainer,
    NoiseCorrectedGRPOConfig,
    NoiseCorrectedGRPOTrainer,
    SelfDistillationConfig,
    SelfDistillationTrainer,
    VARLConfig,
    VARLTrainer,
    Verdict,
    read_rollouts,
)
from trl_feedback.evaluation import evaluate_model
from trl_feedback.mulferl import CriticFeedback, SlotTemplate
from trl_feedback.noise import FlippedVerifier, calibrate
from trl_feedback.rewards.calling import knows_score
from trl_feedback.rollouts import watchdog


def contexts(folder, turn):
    return [kit.tokenizer().decode(row["prompt_ids"]) for row in read_rollouts(folder) if row["turn"] == turn]


def saved_settings(trainer):
    trainer.save_model()
    return json.loads((trainer.args.folder / "trl_feedback_config.json").read_text())


def format_reward(completions, **_):
    return [1.0] * len(completions)


def accuracy(completion_ids, **_):
    return [float(kit.checksum(ids) % 2) for ids in completion_ids]


@pytest.mark.parametrize(
    ("columns", "said", "shown"),
    [
        ({"answer": "73914"}, "Not quite. The answer is 73914.", "Not quite."),
        ({"ground_truth": 73914}, "Too low.\nTry 73,914 next.", "Too low."),
        ({"solution": "Add them: \\boxed{73914}."}, "Wrong sum. It comes to 73914.", "Wrong sum."),
        ({"solution": "2 + 3\n#### 73914"}, "Wrong sum. It comes to 73914.", "Wrong sum."),
        ({"reward_model": {"ground_truth": "73914"}}, "No. Expected 73914.", "No."),
        ({"secret": "73914"}, "No. The answer is 73914.", "No."),
        ({"answer": "73914", "schema": "items (id)"}, "No such column in items (id).", "No such column in items (id)."),
        ({"answer": "73914", "tests": ["assert f() == 73914"]}, "Expected 73914.", "Expected 73914."),
    ],
)
@pytest.mark.parametrize("method", ["Murphy", "MulFeRL"])
def test_no_retry_is_told_the_gold_answer_and_honest_feedback_arrives(tiny, tmp_path, method, columns, said, shown):
    tasks = kit.tasks(2, **{name: [value] * 2 for name, value in columns.items()})
    config = getattr(trl_feedback, f"{method}Config")(**kit.options(tmp_path, max_turns=2))
    trainer = getattr(trl_feedback, f"{method}Trainer")(tiny, kit.always(0.0, said), config, tasks)
    kit.script(trainer, lambda *_: "Seven.")
    trainer.train()
    retries = contexts(tmp_path, 2)
    assert retries and all(shown in text and ("914" in text) == ("914" in shown) for text in retries)
    assert kit.last_log(trainer)["feedback/leaked"] == (8 if said != shown else 0)


def test_a_critic_cannot_give_away_a_solution_column(tiny, tmp_path):
    critic = {"feedback_provider": lambda solution, **_: [f"Just say {text}" for text in solution]}
    kit.murphy(tiny, tmp_path, kit.always(0.0), kit.tasks(solution=["73914"] * 4), critic).train()
    assert len(contexts(tmp_path, 2)) == 32 and not any("73914" in text for text in contexts(tmp_path, 2))


def test_an_evident_verifier_needs_no_name(tiny, tmp_path):
    for rewards, weights in (([think_format_reward, accuracy], None), ([format_reward, accuracy], [0.0, 1.0])):
        trainer = kit.murphy(tiny, tmp_path, rewards, reward_weights=weights)
        trainer.train()
        assert all(row["solved"] == row["rewards"][1] for row in read_rollouts(tmp_path))


def test_one_turn_needs_no_verifier_and_has_trls_gradient(tiny, tmp_path):
    def sometimes(completion_ids, **_):
        return [None if kit.checksum(ids) % 3 == 0 else 1.0 for ids in completion_ids]

    stock = GRPOTrainer(tiny, [sometimes, accuracy], GRPOConfig(**kit.options(tmp_path / "stock")), kit.tasks())
    expected, ours = kit.train(stock)[0], kit.murphy(tiny, tmp_path, [sometimes, accuracy], max_turns=1)
    assert kit.relative_error(kit.train(ours)[0], expected) < 1e-5
    assert all(row["solved"] == row["rewards"][1] for row in read_rollouts(tmp_path))
    assert saved_settings(ours)["verifier"] is None


def test_noise_correction_needs_rates_from_somewhere(tiny, tmp_path):
    with pytest.raises(ValueError, match="no error rates"):
        NoiseCorrectedGRPOTrainer(tiny, accuracy, GRPOConfig(**kit.options(tmp_path)), kit.tasks())


@pytest.mark.parametrize("from_columns", [False, True])
def test_a_noisy_tree_is_scaled_by_the_deviation_of_the_true_rewards(tiny, tmp_path, from_columns):
    rates = {"false_positive_rate": 0.3, "false_negative_rate": 0.3}
    tasks = kit.tasks(**{name: [rate] * 4 for name, rate in rates.items() if from_columns})
    kit.murphy(tiny, tmp_path, accuracy, tasks, credit="mers", **{} if from_columns else rates).train()
    rows, checked = read_rollouts(tmp_path).to_list(), 0
    for group in {row["group"] for row in rows if row["turn"] == 2}:
        debiased = [(row["reward"] - 0.3) / 0.4 for row in rows if row["group"] == group]
        mean = statistics.fmean(debiased)
        scale = max(mean * (1 - mean) + statistics.variance(debiased) / 4, 1 / 4) ** 0.5 + 1e-4
        expected = [(value - mean) / scale for value in debiased]
        assert [row["advantage"] for row in rows if row["group"] == group] == pytest.approx(expected)
        checked += any(expected)
    assert checked


def test_a_calibrated_threshold_decides_by_the_score_and_travels(tiny, tmp_path):
    def scorer(completions, **_):
        return [Verdict(0.2 if "bad" in str(text) else 0.7, "No.", solved=False) for text in completions]

    examples = [{"prompt": "Q", "completion": text, "label": text == "good"} for text in ["good", "bad"] * 20]
    calibrate(scorer, examples, threshold=0.5).save(tmp_path / "rates.json")
    trainer = kit.murphy(tiny, tmp_path / "run", scorer, credit="mers", calibration_file=str(tmp_path / "rates.json"))
    trainer.train()
    assert read_rollouts(tmp_path / "run")["solved"] == [True] * 8
    assert trainer.args.solved_threshold == 1.0 and saved_settings(trainer)["solved_threshold"] == 0.5
    config = NoiseCorrectedGRPOConfig(**kit.options(tmp_path / "noise", reward_threshold=0.5, false_positive_rate=0.1))
    assert saved_settings(NoiseCorrectedGRPOTrainer(tiny, scorer, config, kit.tasks()))["solved_threshold"] == 0.5


def test_flips_do_not_depend_on_how_a_batch_is_split_and_equal_attempts_flip_apart(tiny, tmp_path):
    def run(name, **options):
        reward = FlippedVerifier(kit.always(0.0), 0.5, 0.0)
        streaming(kit.murphy(tiny, tmp_path / name, reward, **options)).train()
        return read_rollouts(tmp_path / name)["reward"]

    assert run("streamed") == run("lockstep", lockstep=True)
    trainer = kit.murphy(tiny, tmp_path, FlippedVerifier(kit.always(0.0), 0.5, 0.0))
    kit.script(trainer, lambda *_: "The same.")
    trainer.train()
    assert 0.2 < statistics.fmean(read_rollouts(tmp_path)["reward"]) < 0.8


@pytest.mark.parametrize("bf16", [False, True])
def test_a_model_in_bfloat16_keeps_its_small_updates(tiny, tmp_path, bf16):
    model = AutoModelForCausalLM.from_pretrained(tiny, dtype="bfloat16")
    before = kit.flat(model.model.layers.parameters()).float()
    trainer = kit.murphy(model, tmp_path, learning_rate=1e-6, optim="adamw_torch", beta=0.1, bf16=bf16)
    trainer.train()
    assert (kit.flat(model.model.layers.parameters()) != before).float().mean() > 0.95
    assert kit.last_log(trainer)["kl"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("length", [{"max_steps": -1, "num_train_epochs": 1}, {"max_steps": 2}])
def test_varls_warm_up_does_not_use_up_a_short_run(tiny, tmp_path, length):
    config = VARLConfig(**kit.options(tmp_path, discriminator_warmup_steps=3, lr_scheduler_type="linear", **length))
    trainer = VARLTrainer(tiny, accuracy, config, kit.tasks(demonstration=["Hello."] * 4))
    assert [bool(gradient.any()) for gradient in kit.train(trainer)] == [False] * 3 + [True] * 2
    assert [entry["learning_rate"] for entry in trainer.state.log_history[3:5]] == [0.01, 0.005]


def test_a_plain_config_gets_the_methods_own_defaults(tiny, tmp_path):
    best = {"eval_strategy": "steps", "save_strategy": "steps", "load_best_model_at_end": True}
    plain, tasks = GRPOConfig(**kit.options(tmp_path, **best)), kit.tasks(demonstration=["Hello."] * 4)
    for config in (plain, VARLConfig(**kit.options(tmp_path, **best))):
        args = VARLTrainer(tiny, accuracy, config, tasks, kit.tasks(word="Test")).args
        assert (args.scale_rewards, args.vllm_importance_sampling_mode) == ("none", "token_truncate")
        assert (args.metric_for_best_model, args.greater_is_better, args.hub_private_repo) == ("reward", True, True)
    assert (
        plain.scale_rewards == "group"
        and VARLConfig(**kit.options(tmp_path, hub_private_repo=False)).hub_private_repo is False
    )


@pytest.mark.parametrize("form", ["text", "chat"])
def test_a_text_prompt_is_put_as_the_config_says_and_rewards_get_text(tiny, tmp_path, form):
    def reward(prompts, completions, **_):
        return [
            Verdict(0.0, (prompt + completion)[:4]) for prompt, completion in zip(prompts, completions, strict=True)
        ]

    trainer = kit.murphy(
        tiny, tmp_path, reward, kit.tasks(chat=False), **{"prompt_format": form} if form == "chat" else {}
    )
    trainer.train()
    assert {text.startswith("<|im_start|>user\nTask") for text in contexts(tmp_path, 2)} == {form == "chat"}
    assert saved_settings(trainer)["prompt_format"] == form


@pytest.mark.parametrize("chat", [True, False])
def test_mulferl_asks_for_its_slot_once_and_rewards_the_form(tiny, tmp_path, chat):
    slot, tasks = SlotTemplate(), kit.tasks(chat=chat)
    wrap = slot.for_chat_model if chat else slot.for_base_model
    by_hand = ([accuracy, slot.format_reward], tasks.map(lambda row: {"prompt": wrap(row["prompt"])}), [1.0, 0.1])
    logs = []
    for rewards, dataset, weights in ((accuracy, tasks, None), by_hand):
        trainer = MulFeRLTrainer(tiny, rewards, MulFeRLConfig(**kit.options(tmp_path, reward_weights=weights)), dataset)
        kit.script(trainer, lambda _, count: "<thinking><feedback>a</feedback></thinking>b"[count:])
        trainer.train()
        logs.append(read_rollouts(tmp_path).to_list())
    assert logs[0] == logs[1] and logs[0][0]["rewards"][1] == 1 and contexts(tmp_path, 1)[0].count("Begin your") == 1


def test_shaping_has_its_effect_in_self_distillation(tiny, tmp_path):
    def length(completion_ids, **_):
        return [len(ids) / 8 for ids in completion_ids]

    def gradient(weight):
        options = kit.options(tmp_path, reward_weights=[1.0, weight], verifier="0", scale_rewards="none")
        return kit.train(
            SelfDistillationTrainer(tiny, [kit.verifier, length], SelfDistillationConfig(**options), kit.tasks())
        )[0]

    added = -gradient(0.0) + gradient(0.5)
    rows, model = read_rollouts(tmp_path).to_list(), AutoModelForCausalLM.from_pretrained(tiny)
    tokens = sum(len(row["completion_ids"]) for row in rows)
    for row in rows:
        mean = statistics.fmean(other["rewards"][1] for other in rows if other["group"] == row["group"])
        (-0.5 * (row["rewards"][1] - mean) * kit.logps(model, row).sum() / tokens).backward()
    assert kit.relative_error(added, kit.gradient_of(model)) < 1e-4


@pytest.mark.parametrize("streamed", [False, True])
def test_a_prompt_beyond_the_window_is_left_out(tmp_path, streamed):
    model = kit.save_tiny(tmp_path / "model", max_position_embeddings=128)
    tasks = Dataset.from_dict({"prompt": ["x" * 331, "One.", "Two."]})
    kit.murphy(model, tmp_path / "run", dataset=tasks.to_iterable_dataset() if streamed else tasks).train()
    assert set(read_rollouts(tmp_path / "run")["task"]) == {"One.", "Two."}


@pytest.mark.parametrize("share", [True, False])
def test_a_checkpoints_generation_config_does_not_reach_sampling(tiny, tmp_path, share):
    model = kit.save_tiny(tmp_path / "model")
    GenerationConfig(do_sample=True, min_p=1.0, eos_token_id=kit.EOS, no_repeat_ngram_size=1).save_pretrained(model)
    for name, source in {"own": model, "plain": tiny}.items():
        trainer = kit.murphy(source, tmp_path / name, share_prefixes=share)
        trainer.train()
        assert trainer.model.generation_config.min_p == (1.0 if name == "own" else None)
    assert read_rollouts(tmp_path / "own").to_list() == read_rollouts(tmp_path / "plain").to_list()


@pytest.mark.parametrize("budget", [None, 1])
def test_retries_without_siblings_are_compared_with_the_other_retries(tiny, tmp_path, budget):
    kit.murphy(tiny, tmp_path, num_retries=1, expansion_budget=budget, per_device_train_batch_size=16).train()
    retries = [row for row in read_rollouts(tmp_path) if row["turn"] == 2]
    pools = [retries] if budget else [[row for row in retries if row["tree"] == tree] for tree in range(4)]
    for pool in (pool for pool in pools if len(pool) > 1):
        assert [row["advantage"] for row in pool] == pytest.approx(kit.standardised([row["reward"] for row in pool]))
    assert any(row["advantage"] for row in retries)


def test_a_batch_that_is_all_cut_off_names_the_limit(tiny, tmp_path, caplog):
    kit.murphy(tiny, tmp_path, mask_truncated_completions=True, generation_kwargs={"suppress_tokens": [0, 2]}).train()
    assert "cut off at max_completion_length=8" in caplog.text


def test_metrics_keep_their_meaning(tiny, tmp_path):
    def constant(completions, value, log_metric, trainer_state, **_):
        log_metric("calls_admin", trainer_state.global_step)
        return [value] * len(completions)

    rewards = [partial(constant, value=0.25), partial(constant, value=0.75)]
    trainer = kit.murphy(tiny, tmp_path, rewards, max_turns=1, max_steps=2, logging_steps=2)
    kit.script(trainer, lambda _, count: "x" * (1 + count + 4 * trainer.state.global_step))
    trainer.train()
    log = kit.last_log(trainer)
    assert (log["rewards/constant_0/mean"], log["rewards/constant_1/mean"], log["calls_admin"]) == (0.25, 0.75, 0.5)
    assert (log["completions/min_length"], log["completions/max_length"]) == (2, 9)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("drive", [streaming, lambda trainer: trainer])
def test_an_exit_in_an_asynchronous_reward_ends_training(tiny, tmp_path, drive):
    async def leave(**_):
        sys.exit(3)

    with pytest.raises(SystemExit, match="3"):
        drive(kit.murphy(tiny, tmp_path, leave)).train()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("drive", [streaming, lambda trainer: trainer])
def test_a_stuck_reward_is_named_while_it_runs(tiny, tmp_path, caplog, monkeypatch, drive):
    def stuck(completions, **_):
        while "The reward function 'stuck' has been running" not in caplog.text:
            time.sleep(0.01)
        return [1.0] * len(completions)

    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 0.05)
    drive(kit.murphy(tiny, tmp_path, stuck)).train()


def test_the_policy_as_critic_has_a_limit_of_its_own(tiny, tmp_path):
    critiques = []

    class Noting(CriticFeedback):
        def __call__(self, policy_chat, **columns):
            critiques.extend(policy_chat([[{"role": "user", "content": "Why?"}]]))
            return ["Again."] * len(columns["prompts"])

    letter = kit.tokenizer().encode("x")
    options = {"max_critique_length": 3, "max_turns": 2, "generation_kwargs": {"sequence_bias": [[letter, 50.0]]}}
    config = MulFeRLConfig(**kit.options(tmp_path, **options))
    MulFeRLTrainer(tiny, kit.always(0.0), config, kit.tasks(), feedback_provider=Noting()).train()
    assert critiques == ["xxx"] and set(map(len, read_rollouts(tmp_path)["completion_ids"])) == {8}


def test_other_threads_get_the_ranks_device_and_stream(tiny, tmp_path, monkeypatch):
    import threading

    here = threading.local()
    here.device, here.stream = 3, "copying"
    fakes = {"is_initialized": lambda: True, "current_device": lambda: getattr(here, "device", 0)}
    fakes |= {"current_stream": lambda: getattr(here, "stream", "default")}
    fakes |= {f"set_{name}": partial(setattr, here, name) for name in ("device", "stream")}
    seen = set()

    def provider(prompts, **_):
        seen.add((torch.cuda.current_device(), torch.cuda.current_stream(), threading.current_thread().name))
        return ["Again."] * len(prompts)

    async def reward(prompts, **_):
        return [0.0] * len(provider(prompts))

    trainer = streaming(kit.murphy(tiny, tmp_path, reward, trainer={"feedback_provider": provider}))
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    trainer.evaluate(kit.tasks(2))
    assert len(seen) > 1 and {(device, stream) for device, stream, _ in seen} == {(3, "copying")}


@pytest.mark.timeout(60)  # a check that is quadratic in blank lines would take most of an hour
def test_the_leak_check_reads_a_critique_of_many_blank_lines(tiny, tmp_path):
    def provider(prompts, **_):
        return ["Look." + "\n" * 300_000 + "It is 73914."] * len(prompts)

    tasks = kit.tasks(2, answer=["73914"] * 2)
    trainer = kit.murphy(tiny, tmp_path, kit.always(0.0), tasks, {"feedback_provider": provider}, num_retries=1)
    trainer.train()
    assert kit.last_log(trainer)["feedback/leaked"] == 8


def test_a_prompt_in_text_parts_reaches_a_template_that_shows_only_text(agent, tmp_path):
    """Qwen3's template shows any other content as nothing."""
    prompt = [{"role": "user", "content": [{"type": "text", "text": "Name a prime."}]}]
    kit.murphy(agent, tmp_path, dataset=Dataset.from_dict({"prompt": [prompt] * 2})).train()
    assert all("user\nName a prime." in kit.tokenizer().decode(row["prompt_ids"]) for row in read_rollouts(tmp_path))


def test_an_adapter_in_memory_is_prompted_as_trained_or_refused(tiny, tmp_path):
    lora = {"peft_config": LoraConfig(r=2)}
    trainer = kit.murphy(tiny, tmp_path, trainer=lora, system_prompt="Hush.", model_init_kwargs={"revision": "v1"})
    trainer.train()
    trainer.save_model()
    assert json.loads((tmp_path / "adapter_config.json").read_text())["revision"] == "v1"
    evaluate = partial(evaluate_model, tasks=kit.tasks(5), reward_funcs=kit.verifier, processing_class=kit.tokenizer())
    with pytest.raises(ValueError, match="A loaded adapter does not say"):
        evaluate(AutoModelForCausalLM.from_pretrained(tmp_path))
    merged = evaluate(trainer.model.merge_and_unload())
    assert merged.settings["system_prompt"] == "Hush." and merged.scores[0]["tasks"] == 1


@pytest.mark.parametrize("column", ["answerKey", "groundTruth", "output"])
def test_gold_under_any_name_stays_out_of_retries(tiny, tmp_path, column):
    reward = kit.always(0, "Look again. Expected 73914, got 12.")
    kit.murphy(tiny, tmp_path, reward, kit.tasks(2, **{column: ["73914"] * 2}), num_retries=1).train()
    contexts = [kit.tokenizer().decode(row["prompt_ids"]) for row in read_rollouts(tmp_path) if row["turn"] == 2]
    assert contexts and all("Look again." in text and "73914" not in text for text in contexts)


def test_a_copy_of_the_scorer_knows_the_score():
    class Judge:
        def __init__(self, column):
            self.column = column

    assert knows_score(Judge("a"), Judge("a")) and not knows_score(Judge("a"), Judge("b"))
    assert knows_score(partial(kit.verifier), kit.verifier) and knows_score(accuracy_reward, None)
    assert not knows_score(partial(kit.verifier, tests="visible"), partial(kit.verifier, tests="hidden"))


def test_tasks_that_a_stream_has_brought_are_left_out_of_evaluation(tiny, tmp_path):
    scored = []

    def reward(number, trainer_state, **_):
        scored.extend(number * (trainer_state.global_step == 1))
        return [1.0] * len(number)

    options = {"eval_strategy": "steps", "eval_steps": 1, "trainer": {"eval_dataset": kit.tasks(4)}}
    kit.murphy(tiny, tmp_path, reward, kit.tasks(2).to_iterable_dataset(), **options).train()
    assert set(scored) == {2, 3}
