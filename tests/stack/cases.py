"""The runs that the tests compare. Each takes a `Setting`, and returns what its rank saw."""

import json
import os
import re
import signal
from collections import Counter
from contextlib import nullcontext, suppress
from functools import partial
from unittest.mock import patch

import requests
import torch
from transformers import AutoModelForSequenceClassification

from tests import kit
from tests.mulferl.common import by_plan, counting_pairs, planned
from tests.packing.families import UNSHARED
from tests.second_device import second_device
from tests.streams import streaming
from tests.trl_compat.test_episodes import Counter as Environment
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
)
from trl_feedback.chat import LocalChat
from trl_feedback.generation.sampler import Generated
from trl_feedback.mulferl import CriticFeedback

from .setting import fix_samples


def first_task_solved_second_never(completion_ids, number, **_):
    return [
        1.0 if n % 2 == 0 else Verdict(v / 2, v.feedback)
        for v, n in zip(kit.verifier(completion_ids), number, strict=True)
    ]


def one_failure():
    calls = iter(range(10**6))

    def reward(completion_ids, number, **_):
        """Only task 0's shortest first attempts fail, so that one rank can be left with nothing to sample or grade."""
        is_first_turn = next(calls) % 2 == 0
        return [
            0.0 if is_first_turn and n == 0 and kit.checksum(ids) % 4 == 1 else 1.0
            for ids, n in zip(completion_ids, number, strict=True)
        ]

    return reward


def one_hint_per_batch(completion_ids, number, **_):
    """So that one rank is left with a filler."""
    lowest = {n: min(ids for ids, m in zip(completion_ids, number, strict=True) if m == n) for n in number}
    pairs = zip(completion_ids, number, strict=True)
    return [Verdict(0.0, "Wrong." * (ids == lowest[n] and n % 2)) for ids, n in pairs]


def fixed(setting, **options):
    options = {"max_steps": 2, "learning_rate": 0.1, "max_tokens_per_pass": 300} | options
    return setting.train(fix_samples(setting.build(**options)))


def streamed(setting, **options):
    options = {"max_steps": 2, "learning_rate": 0.1, "max_tokens_per_pass": 300, "rows": 12} | options
    return setting.train(streaming(setting.build(**options)))


def with_saved_adapter(setting):
    """The reference policy is that adapter as it was saved, which ZeRO-3 has sharded by the time it is copied."""
    setting.model = os.path.join(os.environ["ARCHITECTURES"], "adapter")
    result = fixed(setting, beta=0.1, num_retries=2)
    assert result["logs"][0]["kl"] < 1e-9 < result["logs"][1]["kl"]
    return result


def with_reward_model(setting):
    return fixed(setting, reward=[kit.verifier, os.environ["REWARD_MODEL"]], verifier=0, num_retries=3)


def ragged_evaluation(setting):
    graded = []

    def counting(completion_ids, number, **_):
        graded.extend(number)
        return kit.verifier(completion_ids)

    evaluation = {"trainer": {"eval_dataset": kit.tasks(5, word="Test")}, "eval_strategy": "steps", "eval_steps": 1}
    return fixed(setting, reward=counting, beta=0.1, num_retries=3, **evaluation) | {"graded": Counter(graded)}


def with_streams(setting):
    """A group spans both ranks, the files are unequal, and the evaluation's last batch is not full."""
    words = {"train_dataset": "Task", "eval_dataset": "Test"}
    streams = {name: kit.tasks(3, word=word).to_iterable_dataset(num_shards=2) for name, word in words.items()}
    options = {"rows": 4, "max_steps": 4, "num_retries": 2, "eval_strategy": "steps", "eval_steps": 4}
    return fixed(setting, trainer=streams, **options)


def mulferl(plans, provider=None, **options):
    def hint(prompts, log_metric, **_):
        log_metric("feedback/groups_seen", len(prompts))
        return ["Look again!"] * len(prompts)

    arguments = {"train_dataset": planned(*plans * 6), "feedback_provider": provider or hint}
    options = {"reward": by_plan, "slot_prompt": "none"} | options
    return {"method": (MulFeRLTrainer, MulFeRLConfig), "trainer": arguments} | options


def with_local_critic(setting):
    """The critic is loaded after ZeRO-3 has been configured, and only one rank has a group to ask it about."""
    trainer = setting.build(**mulferl(["F", "C"], CriticFeedback(len), max_steps=2, max_turns=2, learning_rate=0.1))
    trainer._source.provider.chat = LocalChat(setting.model, max_tokens=4)
    return setting.train(fix_samples(trainer))


def with_pairs_on_one_rank(setting):
    trainer = setting.build(**mulferl(["FS", "C"], max_steps=2, learning_rate=0.1, max_tokens_per_pass=1000))
    with counting_pairs(trainer) as steps:
        return setting.train(fix_samples(trainer)) | {"pairs_in_first_step": steps.count(0)}


def first_rank_solves(completion_ids, number, trainer_state, **_):
    """Only the first of a step's two tasks can be solved, and in the second step neither."""
    is_solvable = [n % 2 == 0 and trainer_state.global_step != 1 for n in number]
    return [
        float(solvable and kit.checksum(ids) % 4 > 0) for ids, solvable in zip(completion_ids, is_solvable, strict=True)
    ]


def varl(discriminator=None, **options):
    arguments = {"train_dataset": kit.tasks(12, demonstration=["Dear reader."] * 12), "discriminator": discriminator}
    defaults = {"discriminator_warmup_steps": 1, "discriminator_batch_size": 6, "discriminator_accuracy_threshold": 2.0}
    return {"method": (VARLTrainer, VARLConfig), "reward": first_rank_solves, "trainer": arguments} | defaults | options


def with_discriminator_object(setting):
    """Under ZeRO-3, this one is sharded as it loads."""
    keeps_zero3_configured = setting.build()
    model = AutoModelForSequenceClassification.from_pretrained(os.environ["REWARD_MODEL"])
    assert keeps_zero3_configured and hasattr(model.score.weight, "ds_id") == (setting.backend == "zero3")
    return fixed(setting, **varl(model, max_steps=3, discriminator_lora_rank=2))


def noise(calibration_dataset=None, **options):
    def auditor(completion_ids, **_):
        return [float(kit.checksum(ids) % 8 > 2) for ids in completion_ids]

    arguments = {"auditor": auditor, "calibration_dataset": calibration_dataset}
    defaults = {"audit_share": 0.4, "reward_threshold": 0.5, "false_positive_rate": 0.0 if calibration_dataset else 0.2}
    return {"method": (NoiseCorrectedGRPOTrainer, NoiseCorrectedGRPOConfig), "trainer": arguments} | defaults | options


def with_calibration(setting):
    texts = ["x" * length for length in range(1, 42)]
    scores = kit.verifier([kit.tokenizer().encode(text) for text in texts])
    rows = [{"prompt": "Q", "completion": t, "label": s >= 0.25} for t, s in zip(texts, scores, strict=True)]
    return fixed(setting, **noise(rows, scale_rewards="none"))


def distillation(**options):
    return {"method": (SelfDistillationTrainer, SelfDistillationConfig), "teacher_update_rate": 0.3} | options


def critic(**options):
    def advise(verifier_feedback, **_):
        return [f"About {feedback}" for (feedback,) in verifier_feedback]

    return {"trainer": {"feedback_provider": advise}} | options


NOISY_TREE = {"credit": "mers", "false_positive_rate": 0.2, "false_negative_rate": 0.1}


def agent(setting, **options):
    setting.model = os.path.join(os.environ["ARCHITECTURES"], "agent")

    def reward(environments, completion_ids, number, **_):
        pairs = zip(environments, completion_ids, number, strict=True)
        return [Verdict(float(n % 2 or (one.count + kit.checksum(ids)) % 3 == 0), "Too low.") for one, ids, n in pairs]

    defaults = {"max_completion_length": 300, "num_retries": 1, "max_turns": 2, "max_tool_calling_iterations": 2}
    return {"reward": reward, "trainer": {"environment_factory": Environment}} | defaults | options


def calling_tools(trainer):
    """Samples for real, and then has even tasks call a tool, so that ranks differ in their number of calls."""
    generate, tokenizer = trainer._rollouts.sampler.generate, trainer.processing_class

    def replace(group, number, real):
        context = tokenizer.decode(group.prompt_ids)
        call = f'<tool_call>\n{{"name": "double", "arguments": {{"number": {number}}}}}\n</tool_call>'
        is_due = re.search(r"Task \d*[02468]:", context) and "<tool_response>" not in context
        ids = [*tokenizer.encode(call if is_due else f"Done {number}."), kit.EOS]
        return Generated(ids, False, real.logprobs and [-1.0] * len(ids))

    def scripted(groups, repeats):
        with patch.object(trainer.generation_config, "max_new_tokens", 4) if not trainer.use_vllm else nullcontext():
            real = generate(groups, repeats)
        first = sum(trainer.ranks.concatenate([len(groups)])[: trainer.ranks.index])
        torch.manual_seed(trainer.state.global_step)
        return list(map(replace, groups, range(first, first + len(groups)), real))

    async def streamed(group, index):
        return replace(group, index, await request(group, index))

    if trainer.use_vllm:
        request, trainer._rollouts.sampler._request = trainer._rollouts.sampler._request, streamed
    trainer._rollouts.sampler.generate = scripted
    return trainer


def with_agent(setting, **options):
    defaults = {"max_steps": 2, "learning_rate": 0.1, "max_tokens_per_pass": 2000}
    with patch.object(Environment, "reset", autospec=True, side_effect=Environment.reset) as reset:
        result = setting.train(calling_tools(setting.build(**agent(setting, **defaults | options))))
    return result | {"episodes": reset.call_count}


FAMILIES = ("gemma3_text", "gpt_oss", "qwen3_moe", "qwen3_5_text")


def with_one_rank_routing(setting):
    """Pairs have no router loss, and one rank is left with a filler, so the ranks' passes differ in every way."""
    setting.model = os.path.join(os.environ["ARCHITECTURES"], "qwen3_moe")
    return fixed(setting, **mulferl(["FS", "C"], router_aux_loss_coef=0.1, max_tokens_per_pass=5000))


def with_architecture(setting, architecture, **options):
    setting.model = os.path.join(os.environ["ARCHITECTURES"], architecture)
    trainer = setting.build(beta=0.1, max_steps=2, learning_rate=0.1, activation_checkpointing=True, **options)
    # One process trains on plain rows, so the comparison is also one of packed with plain.
    trainer.sharing.decided = setting.backend == "one"
    result = setting.train(fix_samples(trainer))
    assert trainer.sharing.packed == (architecture not in UNSHARED and setting.backend != "one")
    return result


ARCHITECTURES = ("qwen2", "qwen3", "olmo2", "gemma")

# With fixed samples, these must give the same weights on any number of ranks.
FIXED = {
    "streamed": streamed,
    "streamed_mulferl": lambda setting: streamed(setting, **mulferl(["FC", "FS", "F", "C"], rows=16)),
    "one_rank_solves_all": partial(fixed, reward=first_task_solved_second_never, beta=0.1),
    "group_spans_ranks": partial(fixed, rows=6, num_generations=6, loss_type="grpo"),
    "indivisible_rows": partial(fixed, rows=14, num_generations=7, num_retries=3, credit="mers", loss_type="bnpo"),
    "one_retry": lambda setting: fixed(setting, reward=one_failure(), num_retries=1, credit="mers"),
    "accumulation": partial(fixed, gradient_accumulation_steps=3, loss_type="dr_grpo", share_prefixes=False),
    "reuse": partial(fixed, steps_per_generation=2, num_iterations=2, max_steps=4, pruning="intra", credit="mers"),
    "lora": partial(fixed, lora=True, beta=0.1, activation_checkpointing=True),
    "saved_adapter": with_saved_adapter,
    "clipped_entropy": partial(fixed, max_grad_norm=0.5, entropy_coef=0.1, credit="trajectory"),
    "reward_model": with_reward_model,
    "stays_sharded": partial(fixed, ds3_gather_for_generation=False, num_retries=3),
    "ragged_evaluation": ragged_evaluation,
    "mulferl": lambda setting: fixed(
        setting, **mulferl(["FS", "FC", "S", "FS"], beta=0.1, gradient_accumulation_steps=2)
    ),
    "mulferl_lora": lambda setting: fixed(setting, **mulferl(["FS", "F"], lora=True)),
    "mulferl_pairs_on_one_rank": with_pairs_on_one_rank,
    "mulferl_local_critic": with_local_critic,
    "varl": lambda setting: fixed(setting, **varl(max_steps=3, weight_decay=0.1)),
    "varl_lora": lambda setting: fixed(setting, **varl(max_steps=3, lora=True)),
    "noise_lora": lambda setting: fixed(setting, **noise(lora=True)),
    "varl_object": with_discriminator_object,
    "noise": lambda setting: fixed(setting, **noise(max_steps=3, beta=0.1, stratum_column="number")),
    "noise_calibrated": with_calibration,
    "critic_in_noisy_tree": lambda setting: fixed(setting, **critic(**NOISY_TREE, num_retries=2)),
    "varl_retries": lambda setting: fixed(setting, **varl(max_turns=2, num_retries=2, max_steps=3)),
    "agent": with_agent,
    "distillation": lambda setting: fixed(setting, **distillation(beta=0.1, max_tokens_per_pass=60)),
    "distillation_routed_lora": lambda setting: fixed(
        setting, **distillation(routed=True, lora=True, activation_checkpointing=True, max_tokens_per_pass=50)
    ),
    "distillation_on_one_rank": lambda setting: fixed(setting, **distillation(reward=one_hint_per_batch, routed=True)),
    **{
        f"{name}{'_lora' * lora}": partial(with_architecture, architecture=name, lora=lora, num_retries=2)
        for name in ARCHITECTURES
        for lora in (False, True)
    },
    **{name: partial(with_architecture, architecture=name, num_retries=2) for name in FAMILIES},
    "mixture_on_one_rank": with_one_rank_routing,
    "ddp_options": partial(
        fixed, ddp_find_unused_parameters=True, ddp_bucket_cap_mb=1, ddp_broadcast_buffers=False, num_retries=2
    ),
    "streams_of_several_files": with_streams,
    "expansion_budget": partial(fixed, expansion_budget=2, max_turns=3, num_retries=2),
    "token_budget": partial(fixed, max_sampled_tokens=200, max_steps=-1, lr_scheduler_type="linear", num_retries=2),
    "narrow_and_selected": partial(fixed, credit="own", task_selection="informative", max_steps=8),
    "nothing_to_learn": partial(fixed, reward=kit.always(1.0)),
}

ON_SECOND_DEVICE = ("reuse", "ragged_evaluation", "reward_model", "mulferl", "varl", "noise_calibrated")


def on_second_device(setting, case):
    with second_device() as device:
        result = FIXED[case](setting)
        assert result["weights"].device == device
    return result


RESUMABLE = {
    "noise": lambda setting: noise(),
    "varl": lambda setting: varl(discriminator_warmup_steps=3, weight_decay=0.1),
    "murphy": lambda setting: {"num_retries": 2, "beta": 0.5, "sync_ref_model": True, "ref_model_sync_steps": 1},
    "mulferl": lambda setting: mulferl(["FS", "FC"]),
    "critic_in_noisy_tree": lambda setting: critic(**NOISY_TREE, num_retries=2),
    "varl_retries": lambda setting: varl(max_turns=2, num_retries=2),
    "distillation": lambda setting: distillation(),
    "distillation_lora": lambda setting: distillation(lora=True, routed=True),
}


def resumable(setting, method, folder):
    setting.folder = setting.folder.with_name(f"{method}-{folder}")
    options = {
        "optim": "adamw_torch",
        "shuffle_dataset": True,
        "save_strategy": "steps",
        "save_steps": 1,
        "max_steps": 4,
    }
    return setting.build(**options | RESUMABLE[method](setting))


def uninterrupted(setting, method):
    return setting.train(resumable(setting, method, "whole"))


def stopped(setting, method):
    trainer = resumable(setting, method, "parts")
    save = trainer._save_checkpoint

    def save_and_stop(*args):
        save(*args)
        trainer.control.should_training_stop = trainer.state.global_step == 2

    trainer._save_checkpoint = save_and_stop
    return setting.train(trainer)


def killed_while_saving(setting):
    """Resumes from step 2. The last rank dies when step 3's weights are on disk and its random state is not."""
    trainer = resumable(setting, "murphy", "parts")
    save = trainer._save_rng_state
    is_last = setting.rank == setting.ranks - 1
    trainer._save_rng_state = lambda folder: os.kill(os.getpid(), signal.SIGKILL) if is_last else save(folder)
    trainer.train(resume_from_checkpoint=True)


def resumed(setting, method):
    return setting.train(resumable(setting, method, "parts"), resume_from_checkpoint=True)


def failing_reward(setting, caught):
    def reward(completion_ids, **_):
        if setting.rank == 1:
            raise KeyError("the grader broke here")
        return kit.verifier(completion_ids)

    try:
        setting.build(reward).train()
    except (KeyError, RuntimeError) as error:
        if caught:
            return {"error": str(error)}
        raise


def stopped_while_streaming(setting):
    """The first rank's attempts never end, so only the other's failure can end its batch."""

    def failing(error):
        def reward(**_):
            raise error

        return reward

    def collective(completion_ids, **_):
        torch.distributed.all_reduce(torch.ones(1))
        return kit.verifier(completion_ids)

    errors = []
    for reward in (failing(KeyError("the grader broke here")), failing(KeyboardInterrupt()), collective):
        trainer = streaming(setting.build(reward), lambda place: 0 if setting.rank else None)
        try:
            trainer.train()
        except (KeyError, RuntimeError, KeyboardInterrupt) as error:
            errors.append(repr(error))
        assert all(request.done() for request in trainer._rollouts.sampler.requests.values())
    return {"errors": errors}


def sleep_by_forgetting(vllm):
    """The CPU build cannot sleep, so this stand-in discards the weights as level 2 does."""
    model = vllm.llm.llm_engine.model_executor.driver_worker.model_runner.model
    vllm.enable_sleep_mode = vllm._llm_weights_sleeping = True
    vllm.llm.sleep = lambda level: [torch.nn.init.zeros_(p) for p in model.parameters()]
    vllm.llm.wake_up = lambda tags: None


def with_vllm(setting, sleep=False, stale=False, **options):
    url = os.environ.get("VLLM_URL")
    if url:
        from . import gloo_transport
        from .launch import free_port

        gloo_transport.use_in_trainer()
        options |= {"vllm_mode": "server", "vllm_server_base_url": url, "vllm_group_port": free_port()}
    defaults = {"max_steps": 3, "learning_rate": 0.1, "generation_kwargs": None, "skip_zero_advantage": False}
    if "method" not in options:
        defaults |= {"max_turns": 3, "num_retries": 2, "credit": "mers"}
    trainer = setting.build(use_vllm=True, vllm_max_model_length=512, temperature=0.6, **defaults | options)
    vllm, events = trainer.vllm_generation, []

    def record(owner, name, call=None):
        call = call or getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: (events.append(name), call(*args, **kwargs))[1])

    record(vllm, "sync_weights", (lambda: None) if stale else None)
    generate, hit_rates = vllm.generate, []

    def watching_server(**kwargs):
        before, outputs = server_cache_counts(url), generate(**kwargs)
        hits, queries = server_cache_counts(url) - before
        hit_rates.append((hits / queries.clamp(min=1)).item())
        return outputs

    record(vllm, "generate", watching_server if url else None)
    if sleep:
        sleep_by_forgetting(vllm)
        record(vllm.llm, "sleep")
        record(vllm.llm, "wake_up")
    result = setting.train(trainer) | {"events": events, "server_hit_rates": hit_rates}
    if url and setting.rank == 0:
        vllm.vllm_client.close_communicator()
    return result


def a_step_ahead(setting):
    """The run that `test_vllm.py` takes step by step, with plain transformers."""
    options = {"max_staleness": 1, "max_turns": 2, "credit": "own", "scale_rewards": "none", "max_steps": 4}
    return with_vllm(setting, **options, learning_rate=0.5)


def on_transformers_backend(setting, architecture, **options):
    """vLLM builds its copy from transformers' own classes, which the policy and later models share."""
    setting.model = os.path.join(os.environ["ARCHITECTURES"], architecture)
    return with_vllm(setting, vllm_model_impl="transformers" if architecture == "qwen2" else "auto", **options)


def olmo2_step(setting):
    setting.model, calls = os.path.join(os.environ["ARCHITECTURES"], "olmo2"), []
    options = {"generation_kwargs": None, "learning_rate": 0.1, "vllm_importance_sampling_correction": False}
    trainer = setting.build(use_vllm=True, vllm_max_model_length=512, max_tokens_per_pass=300, **options)
    trainer.model.model.register_forward_pre_hook(lambda *_: calls.append(None))
    engine = trainer.vllm_generation.llm.llm_engine
    served_by = type(engine.model_executor.driver_worker.model_runner.model).__name__
    result = setting.train(trainer) | {"served_by": served_by, "packed": trainer.sharing.packed}
    return result | {"hook_calls": len(calls), "slots": engine.vllm_config.scheduler_config.max_num_seqs}


TRANSFORMERS_BACKEND = {
    "olmo2_step": olmo2_step,
    "olmo2_reference": partial(on_transformers_backend, architecture="olmo2", beta=0.1),
    "olmo2_adapter": partial(on_transformers_backend, architecture="olmo2", lora=True),
    "qwen2_discriminator": lambda s: on_transformers_backend(s, "qwen2", **varl(discriminator_warmup_steps=0)),
}


def with_zero(setting, stage, offload, accumulation):
    zero = {"stage": stage, "reduce_bucket_size": 1e6, "allgather_bucket_size": 1e6}
    zero |= {"offload_optimizer": {"device": "cpu"}} if offload else {}
    config = dict.fromkeys(["gradient_accumulation_steps", "gradient_clipping", "train_batch_size"], "auto")
    options = {"gradient_accumulation_steps": accumulation, "max_grad_norm": 0.5}
    config |= {"train_micro_batch_size_per_gpu": "auto", "zero_force_ds_cpu_optimizer": False}
    path = setting.folder.with_suffix(f".{setting.rank}.json")
    path.write_text(json.dumps(config | {"zero_optimization": zero}))
    with patch.dict(os.environ, ACCELERATE_DEEPSPEED_CONFIG_FILE=str(path)):
        trainer = setting.build(max_steps=2, learning_rate=0.1, max_tokens_per_pass=300, **options)
    result = setting.train(fix_samples(trainer))
    if setting.backend != "one":
        engine = trainer.model_wrapped
        assert (engine.zero_optimization_stage(), bool(engine.zero_offload_optimizer())) == (stage, offload)
    return result


ZERO = {
    f"zero{stage}{'_offload' * offload}_{accumulation}": partial(
        with_zero, stage=stage, offload=offload, accumulation=accumulation
    )
    for stage, offload, accumulation in [(1, 0, 1), (2, 0, 2), (1, 1, 1), (2, 1, 1), (2, 1, 2), (3, 1, 1)]
}


def interrupted_in_vllm(setting):
    """Ctrl-C while vLLM decodes aborts its requests."""
    trainer = setting.build(use_vllm=True, vllm_max_model_length=512, generation_kwargs=None, num_retries=1)
    engine = trainer.vllm_generation.llm.llm_engine
    with patch.object(engine, "step", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
        trainer.train()
    assert not engine.has_unfinished_requests()
    return setting.train(trainer)


def with_long_prompts(setting):
    """Each task starts with its own text, and is longer than a block of vLLM's cache, so hits are its own."""
    dataset = kit.tasks(12).map(lambda row: {"prompt": f"{row['number']:02} " * 100})
    options = {"max_turns": 2, "num_retries": 1, "max_steps": 2, "trainer": {"train_dataset": dataset}}
    options["lockstep"] = "VLLM_URL" in os.environ  # a server counts hits over all that it has in flight
    result = with_vllm(setting, reward=one_failure_per_task, **options)
    logged = [step.get(f"sampling/prefix_cache_hit_rate/turn_{t}") for step in result["logs"][:-1] for t in (1, 2)]
    return result | {"hit_rates": result["server_hit_rates"] or logged}


def with_more_prompt_than_a_step_takes(setting):
    """TRL gives vLLM 4,096 tokens a step, and these first attempts share no block of the cache."""
    dataset = kit.tasks(24).map(lambda row: {"prompt": f"{row['number']:02} " * 130})
    options = {"max_turns": 1, "max_steps": 1, "num_generations": 2, "trainer": {"train_dataset": dataset}}
    return with_vllm(setting, rows=48, **options)


def server_cache_counts(url):
    text = requests.get(f"{url}/metrics", timeout=30).text
    counts = (re.search(rf"(?m)^vllm:prefix_cache_{name}_total\S* (\S+)", text) for name in ("hits", "queries"))
    return torch.tensor([float(count[1]) for count in counts], dtype=torch.float64)


def one_failure_per_task(completion_ids, **_):
    return [float(row % 4 > 0) for row in range(len(completion_ids))]


def three_contexts_from_one_rank(completion_ids, number, **_):
    return [
        1.0 if n % 2 else Verdict(0.0, f"Hint {kit.checksum(ids)}.")
        for ids, n in zip(completion_ids, number, strict=True)
    ]


def by_plan_and_seat(completion_ids, **columns):
    """Whatever is sampled, a contrastive group is mixed, so every step has rows for GRPO's metrics."""
    return by_plan([[row % 4] for row in range(len(completion_ids))], **columns)


def own_rollouts(prompts, trainer):
    ids = [trainer._prompts.render(prompt).tolist() for prompt in prompts]
    prompt_ids, completion_ids, logprobs, *_ = trainer.vllm_generation.generate(
        prompts=ids, images=None, num_generations=1
    )
    sampled = [[token[0] for token in row] for row in logprobs]
    return {"prompt_ids": prompt_ids, "completion_ids": completion_ids, "logprobs": sampled}


VLLM = {
    "vllm": with_vllm,
    "vllm_lora": partial(with_vllm, lora=True, beta=0.1),
    "vllm_mulferl": lambda setting: with_vllm(
        setting, **mulferl(["FC", "FS", "F", "C"], rows=16, reward=by_plan_and_seat)
    ),
    "vllm_varl": lambda setting: with_vllm(setting, **varl(discriminator_warmup_steps=0)),
    "vllm_noise": lambda setting: with_vllm(setting, **noise()),
    "vllm_critic_in_noisy_tree": lambda setting: with_vllm(setting, **critic(**NOISY_TREE)),
    "vllm_varl_retries": lambda s: with_vllm(s, **varl(discriminator_warmup_steps=0, max_turns=3, num_retries=2)),
    "vllm_distillation": lambda setting: with_vllm(setting, **distillation(routed=True, lora=True)),
    "vllm_one_sided": partial(with_vllm, reward=three_contexts_from_one_rank, rows=6, num_generations=3, num_retries=1),
    "vllm_lockstep": partial(
        with_vllm, reward=three_contexts_from_one_rank, rows=6, num_generations=3, num_retries=1, lockstep=True
    ),
}

CASES = {
    **FIXED,
    **VLLM,
    **TRANSFORMERS_BACKEND,
    **ZERO,
    **{f"{case}_on_device": partial(on_second_device, case=case) for case in ON_SECOND_DEVICE},
    "vllm_agent": partial(with_agent, use_vllm=True, vllm_max_model_length=2048, generation_kwargs={"max_tokens": 4}),
    "vllm_cache": with_long_prompts,
    "vllm_crowded": with_more_prompt_than_a_step_takes,
    "vllm_sleep": partial(with_vllm, sleep=True),
    "vllm_policy_critic": lambda s: with_vllm(s, **mulferl(["F", "C"], CriticFeedback(), max_turns=2)),
    "vllm_rollout_func": partial(with_vllm, max_turns=1, trainer={"rollout_func": own_rollouts}),
    "vllm_interrupted": interrupted_in_vllm,
    "vllm_unsynchronised": partial(with_vllm, stale=True),
    "vllm_ahead": a_step_ahead,
    **{f"{run.__name__}_{m}": partial(run, method=m) for run in (uninterrupted, stopped, resumed) for m in RESUMABLE},
    "killed_while_saving": killed_while_saving,
    "stopped_while_streaming": stopped_while_streaming,
    "failing_reward": partial(failing_reward, caught=True),
    "failing_reward_uncaught": partial(failing_reward, caught=False),
}
