from collections import Counter

import pytest
import torch
from peft import LoraConfig
from trl.trainer import utils

from tests import kit
from trl_feedback import read_rollouts
from trl_feedback.packing import tree_attention as packing
from trl_feedback.trl_compat import patching


def run(model, folder, share, lora=False, **options):
    torch.manual_seed(0)
    peft = {"peft_config": LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)} if lora else {}
    settings = {"max_turns": 3, "num_retries": 2, "beta": 0.1, "max_tokens_per_pass": 900} | options
    trainer = kit.murphy(model, folder, trainer=peft, share_prefixes=share, **settings)
    kit.script(trainer, lambda context, count: f"{kit.checksum(context.encode()) % 10**count}ab")
    return trainer, kit.train(trainer if lora else kit.move_reference(trainer))[0]


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "olmo2", "gemma"])
def test_the_gradient_is_the_same(tmp_path, architecture, lora):
    model = kit.save_tiny(tmp_path / "model", architecture)
    trainer, packed = run(model, tmp_path, True, lora, activation_checkpointing=True)
    assert trainer.sharing.packed
    assert kit.relative_error(packed, run(model, tmp_path, False, lora)[1]) < 1e-4


def ignore_positions(model, monkeypatch):
    forward = model.model.rotary_emb.forward
    model.model.rotary_emb.forward = lambda x, position_ids: forward(x, torch.arange(x.size(1))[None])


def see_other_branches(model, monkeypatch):
    plain = packing.sdpa_attention_forward
    monkeypatch.setattr(
        packing, "sdpa_attention_forward", lambda *a, **k: plain(*a[:4], torch.ones_like(a[4]).tril(), **k)
    )


def miss_the_first_token(model, monkeypatch):
    def attend(module, query, key, value, mask, **options):
        mask[..., 1:, 0] = False
        return plain(module, query, key, value, mask, **options)

    plain = packing.sdpa_attention_forward
    monkeypatch.setattr(packing, "sdpa_attention_forward", attend)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", [None, ignore_positions, see_other_branches, miss_the_first_token])
def test_the_start_up_check_catches_wrong_positions_and_masks(tmp_path, caplog, monkeypatch, fault, dtype):
    """With weights this small, none of the faults moves a log-probability by as much as 0.25."""
    model = kit.tiny_model(initializer_range=0.02).to(getattr(torch, dtype))
    trainer = kit.murphy(model, tmp_path, trainer={"processing_class": kit.tokenizer()})
    if fault:
        fault(model, monkeypatch)
    trainer._sharing_check.decide()
    assert trainer.sharing.packed == (fault is None) == ("packed and plain attention" not in caplog.text)


@pytest.mark.parametrize(("extra", "shares"), [({"temperature_bias": 0.0}, False), ({"temperature_bias": None}, True)])
def test_an_unknown_argument_of_attention_switches_sharing_off(tiny, tmp_path, caplog, extra, shares):
    trainer = kit.murphy(tiny, tmp_path)
    attention = trainer.model.model.layers[1].self_attn
    attention.register_forward_pre_hook(lambda _, args, kwargs: (args, kwargs | extra), with_kwargs=True)
    assert kit.train(trainer)[0].norm() > 0
    assert trainer.sharing.packed == shares == ("its attention takes temperature_bias" not in caplog.text)


@pytest.mark.parametrize("beta", [0.0, 0.1])
@pytest.mark.parametrize("share", [True, False])
def test_pruned_rows_are_never_run_and_rows_with_no_advantage_only_for_a_kl_term(tiny, tmp_path, share, beta):
    """Each retry is a token that no context holds, by which the passes that ran it are counted."""

    def reward(completion_ids, **_):
        return [0.5 * (ids[0] % 8 == 0) for ids in completion_ids]

    options = {"pruning": "inter", "pruning_budget": 2, "num_retries": 2, "steps_per_generation": 2}
    trainer = kit.murphy(tiny, tmp_path, reward, share_prefixes=share, beta=beta, max_steps=2, **options)
    trainer._sharing_check.decide()
    marks, seen = iter(range(130, 250)), {"policy": Counter(), "reference": Counter()}
    kit.script(trainer, lambda context, count: [next(marks), kit.EOS] if context.count("assistant") > 1 else str(count))
    for name, model in (("policy", trainer.model), ("reference", trainer.ref_model)):
        if model is not None:
            model.get_input_embeddings().register_forward_hook(
                lambda _, inputs, __, name=name: seen[name].update(inputs[0].flatten().tolist())
            )
    trainer.train()
    retries = [row for row in read_rollouts(tmp_path) if row["turn"] == 2]
    kept = [row for row in retries if row["objective"] == "grpo"]
    needed = [row for row in kept if beta or row["advantage"] != 0]
    assert 0 < sum(row["advantage"] != 0 for row in kept) < len(kept) < len(retries)
    for row in retries:
        mark = row["completion_ids"][0]
        assert seen["policy"][mark] == 2 * (row in needed)  # as the old policy, and to train
        assert seen["reference"][mark] == (row in needed and beta > 0)


def test_trls_head_gets_small_tiles_on_a_cpu_and_keeps_its_own_elsewhere(tiny, tmp_path, monkeypatch):
    usual, tiles, score = utils._CHUNKED_LOGPROB_CHUNK_SIZE, set(), utils._ChunkedLogProbFunction.apply
    monkeypatch.setattr(utils._ChunkedLogProbFunction, "apply", lambda *args: (tiles.add(args[5]), score(*args))[1])
    kit.murphy(tiny, tmp_path).train()
    with patching.head_tiles_for(torch.device("cuda")):
        assert tiles == {patching._CPU_TILE} != {usual} == {utils._CHUNKED_LOGPROB_CHUNK_SIZE}
