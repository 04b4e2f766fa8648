"""Attention over long tries: its memory, its recomputed blocks, and the FlexAttention that GPUs use."""

import logging
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention

from tests import kit
from trl_feedback.packing import flex
from trl_feedback.packing.attention import Options
from trl_feedback.packing.tree_attention import TrieAttention
from trl_feedback.packing.trie import Trie

CPU = torch.device("cpu")
LAYER = type("Layer", (), {"num_key_value_groups": 2})


def forked(stem, branch):
    """Three branches on one stem, the last of which forks again."""
    rows = [[*range(stem), *[leaf] * branch] for leaf in range(3)]
    return Trie.of([np.array(row, np.int32) for row in [*rows, [*rows[2][: -branch // 2], 7, 7, 7]]])


def ancestors(trie):
    mask = torch.zeros(len(trie.ends), len(trie.ends), dtype=torch.bool)
    for path in map(torch.tensor, trie.paths):
        mask[path[:, None], path] = torch.ones(len(path), len(path), dtype=torch.bool).tril()
    return mask


def inputs(trie, grad=True):
    torch.manual_seed(0)
    return [torch.randn(1, heads, len(trie.ends), 16, requires_grad=grad) for heads in (2, 1, 1)]


def dense(trie, parts):
    return scaled_dot_product_attention(*parts, ancestors(trie), scale=0.3, enable_gqa=True).transpose(1, 2)


def test_recomputed_blocks_give_the_dense_gradient():
    trie = forked(1400, 200)
    parts = inputs(trie)
    outputs = TrieAttention(trie, CPU).attend(LAYER, *parts, Options(scaling=0.3)), dense(trie, parts)
    actual, expected = (kit.flat([out, *torch.autograd.grad(out.square().sum(), parts)]) for out in outputs)
    assert kit.relative_error(actual, expected) < 1e-5


def test_what_is_kept_for_the_backward_pass_grows_no_faster_than_the_context():
    def kept_bytes(context):
        trie, sizes = forked(context, 100), {}

        def keep(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            output = TrieAttention(trie, CPU).attend(LAYER, *inputs(trie), Options(scaling=0.3))
        assert output.requires_grad
        return sum(sizes.values())

    assert kept_bytes(10_000) < 4 * kept_bytes(2_500)


def test_a_10000_token_context_trains_as_plain_rows_do(tiny, tmp_path):
    dataset = kit.tasks(1).map(lambda _: {"prompt": [{"role": "user", "content": "0123456789" * 1000}]})
    options = {"num_generations": 2, "per_device_train_batch_size": 2, "max_turns": 1}
    gradients = []
    for share in (True, False):
        trainer = kit.murphy(tiny, tmp_path, lambda **_: [0.0, 1.0], dataset, share_prefixes=share, **options)
        kit.script(trainer, lambda context, count: f"Reply {count}")
        gradients += kit.train(trainer)
    assert kit.relative_error(*gradients) < 1e-4


def test_the_block_mask_lists_exactly_the_blocks_that_hold_an_ancestor():
    trie = forked(500, 300)
    attention, size = flex.FlexTrieAttention(trie, CPU), len(trie.ends)
    expected = torch.eye(size + -size % 128, dtype=torch.bool)
    expected[:size, :size] = ancestors(trie)
    blocks = expected.view(len(expected) // 128, 128, -1, 128).transpose(1, 2).flatten(2)
    mask = attention.mask(None)
    assert mask.to_dense()[0, 0].bool().equal(blocks.any(2)) and not blocks.any(2)[-1].all()
    for row, (count, listed) in enumerate(zip(mask.full_kv_num_blocks[0, 0], mask.full_kv_indices[0, 0], strict=True)):
        assert listed[:count].tolist() == blocks[row].all(1).nonzero()[:, 0].tolist()


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_gives_the_dense_output(monkeypatch):
    monkeypatch.setattr(flex, "_kernel", lambda: flex_attention)
    trie = forked(150, 100)
    parts = inputs(trie, grad=False)
    output = flex.FlexTrieAttention(trie, CPU).attend(LAYER, *parts, Options(scaling=0.3))
    assert kit.relative_error(output, dense(trie, parts)) < 1e-5


@pytest.mark.parametrize("fault", [None, "gradient", "error"])
def test_a_kernel_is_used_only_if_it_passes_its_check(tiny, tmp_path, monkeypatch, caplog, fault):
    """A CPU has no backward pass for FlexAttention, so dense attention under the same mask stands in for it."""

    def kernel(query, key, value, score_mod, block_mask, scale, enable_gqa):
        if fault == "error":
            raise RuntimeError("no compiler")
        nodes = torch.arange(query.size(2))
        mask = block_mask.mask_mod(0, 0, nodes[:, None], nodes[None])
        key = (key + key.detach()) / 2 if fault else key
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=enable_gqa)

    monkeypatch.setattr(flex, "_kernel", lambda: kernel)
    trainer = kit.murphy(tiny, tmp_path, activation_checkpointing=True)
    with caplog.at_level(logging.WARNING):
        trainer._sharing_check.try_flex([flex.Variant(2, 1, 32)])
    assert (trainer.sharing.kind is flex.FlexTrieAttention) == (fault is None) == ("Flex" not in caplog.text)
    assert kit.relative_error(kit.train(trainer)[0], kit.train(kit.murphy(tiny, tmp_path))[0]) < 1e-4


def test_the_kernel_is_not_compiled_for_each_size_and_is_never_left_uncompiled(monkeypatch):
    """Uncompiled, it would hold a score for every pair of nodes."""
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(flex, "_kernel", cache(flex._kernel.__wrapped__))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch.compiler.reset()
    kinds = list(product([torch.float32, torch.bfloat16, torch.float16], [True, False], [True, False]))[:9]
    for (dtype, grad, autocast), trie in product(kinds, [forked(3, 4), forked(150, 100), forked(500, 20)]):
        with torch.set_grad_enabled(grad), torch.autocast("cpu", enabled=autocast):
            parts = [part.to(dtype) for part in inputs(trie, grad=False)]
            flex.FlexTrieAttention(trie, CPU).attend(LAYER, *parts, Options(scaling=0.3))
    assert torch._dynamo.config.recompile_limit < len(kinds) <= len(graphs) < 2 * len(kinds)


@pytest.mark.parametrize("softcap", [None, 2.0])
def test_the_kernel_and_its_backward_pass_are_traced_whole(monkeypatch, softcap):
    """A GPU compiles this trace. A CPU can run it too, once PyTorch's refusal of the device is lifted."""
    monkeypatch.setattr("torch.nn.attention.flex_attention._validate_device", lambda *_: None)
    monkeypatch.setattr(flex, "_kernel", cache(flex._kernel.__wrapped__))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    torch.compiler.reset()
    assert flex.obstacle(flex.Variant(2, 1, 16, True, softcap, True), torch.float32, CPU) is None
