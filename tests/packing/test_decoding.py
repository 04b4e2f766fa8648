from collections import Counter

import pytest
import scipy.stats
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests import kit
from trl_feedback import Solver, read_rollouts
from trl_feedback.packing import attention, decoding

RAGGED = ["same start, one"] * 5 + ["same start, two", "b" * 300] * 2


def model_of(architecture, **sizes):
    model = kit.tiny_model(architecture, **{"num_attention_heads": 4, "num_key_value_heads": 2} | sizes).eval()
    attention.install(model.config)
    return model


def sample(model, prompts, loop, **options):
    inputs = kit.tokenizer()(prompts, return_tensors="pt", padding=True, padding_side="left")
    torch.manual_seed(0)
    return model.generate(**inputs, **options, do_sample=True, top_k=0, custom_generate=loop).tolist()


@pytest.fixture
def nan_in_unwritten_memory():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "olmo2", "gemma"])
@pytest.mark.parametrize("prompts", [["a"], ["x", "y", "x"], RAGGED])
def test_the_decoder_draws_what_transformers_draws(architecture, prompts, nan_in_unwritten_memory):
    model = model_of(architecture)
    options = {"max_new_tokens": 30, "sequence_bias": [[[kit.EOS], 2.5]], "repetition_penalty": 1.2}
    assert sample(model, prompts, decoding.decode, **options) == sample(model, prompts, None, **options)


@pytest.mark.parametrize(
    ("weights", "autocast"), [(torch.bfloat16, False), (torch.bfloat16, True), (torch.float32, True)]
)
@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_in_bfloat16_its_scores_are_those_of_plain_rows(architecture, weights, autocast):
    model, scores = model_of(architecture).to(weights), []
    options = {"max_new_tokens": 8, "logits_processor": [lambda _, logits: (scores.append(logits), logits)[1]]}
    with torch.autocast("cpu", torch.bfloat16, autocast):
        rows = sample(model, RAGGED, decoding.decode, **options, suppress_tokens=[0, kit.EOS])
    model.float()
    for row, actual in zip(rows, torch.stack(scores, dim=1), strict=True):
        expected = model(torch.tensor([[token for token in row if token]])).logits[0, -9:-1]
        assert kit.relative_error(actual[actual.isfinite()], expected[actual.isfinite()]) < 0.05


class Operations(TorchDispatchMode):
    """Counts those that a GPU would launch a kernel for."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func] += not func.is_view and func is not torch.ops.aten._unsafe_view.default
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("prompts", [["short"] * 8, RAGGED])
def test_a_token_takes_a_layer_at_most_two_more_operations_than_in_transformers_loop(prompts):
    def per_token_and_layer(loop):
        def count(layers, tokens):
            model = model_of("qwen3", num_hidden_layers=layers)
            with Operations() as operations:
                sample(model, prompts, loop, max_new_tokens=tokens, min_new_tokens=tokens)
            return operations.counts.total()

        return count(3, 4) - count(3, 3) - (count(2, 4) - count(2, 3))

    assert 0 < per_token_and_layer(decoding.decode) <= per_token_and_layer(None) + 2


def test_sampling_runs_each_context_once_and_no_finished_row(tiny, tmp_path):
    trainer = kit.murphy(tiny, tmp_path, kit.always(0.0))
    trainer._sharing_check.decide()
    embedded = []
    trainer.model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: embedded.append(inputs[0].numel()))
    trainer.train()
    rows = read_rollouts(tmp_path)
    contexts = [{tuple(row["prompt_ids"]) for row in rows if row["turn"] == turn} for turn in (1, 2)]
    prefill = sum(len({ids[:stop] for ids in turn for stop in range(2, len(ids) + 1)}) for turn in contexts)
    assert sum(embedded[:-1]) == prefill + sum(map(len, rows["completion_ids"]))  # the last call is the filler pass


class Casts(TorchDispatchMode):
    """Counts the copies of tensors in another type, by their shapes."""

    def __init__(self):
        super().__init__()
        self.shapes = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._to_copy.default:
            self.shapes[tuple(args[0].shape)] += 1
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("shares", [True, False])
def test_sampling_casts_a_float32_weight_once_for_all_tokens_and_anew_after_a_step(tiny, tmp_path, shares):
    options = {"bf16": True, "share_prefixes": shares, "max_steps": 2, "generation_kwargs": {"min_new_tokens": 8}}
    trainer = kit.murphy(tiny, tmp_path, max_turns=1, **options)
    generate, casts = trainer._generate_single_turn, []

    def counted(*args):
        with Casts() as seen:
            generated = generate(*args)
        casts.append(seen.shapes[tuple(trainer.model.lm_head.weight.shape)])
        return generated

    trainer._generate_single_turn = counted
    trainer.train()
    assert casts == [1, 1]


def test_under_autocast_the_cache_of_keys_is_narrow_and_never_cast():
    with torch.autocast("cpu", torch.bfloat16), Casts() as casts:
        sample(model_of("qwen3"), ["twelve bytes"] * 3, decoding.decode, max_new_tokens=4, min_new_tokens=4)
    assert casts.shapes and (1, 2, 11 + 3 * 4, 32) not in casts.shapes  # the last step's keys, of three slots


def test_no_sampler_lets_cudnn_plan_for_every_token(tiny, tmp_path):
    trainer, solver = kit.murphy(tiny, tmp_path), Solver(tiny, kit.always(0.0), max_completion_length=2)
    trainer._sharing_check.decide()
    allowed = set()

    def note(*_):
        if not torch.is_grad_enabled():
            allowed.add(torch.backends.cuda.cudnn_sdp_enabled())

    for model, run in [(trainer.model, trainer.train), (solver._chains.sampler.model, lambda: solver(kit.tasks()))]:
        model.get_input_embeddings().register_forward_hook(note)
        allowed.clear()
        run()
        assert allowed == {False} and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("vocabulary", [8192, 9001])
def test_draws_from_a_large_vocabulary_follow_the_softmax(vocabulary):
    torch.manual_seed(0)
    tokens, chances = [0, 127, 128, 5000, vocabulary - 1], torch.tensor([0.1, 0.2, 0.3, 0.15, 0.25])
    scores = torch.full((2, vocabulary), -torch.inf)
    scores[1, tokens] = chances.log() + 3
    counts = decoding.draw(scores, torch.ones(4000, dtype=torch.long)).bincount(minlength=vocabulary)
    assert (
        counts[tokens].sum() == 4000
        and scipy.stats.chisquare(counts[tokens], 4000 * chances, sum_check=False)[1] > 0.01
    )


def test_evaluation_shares_prefixes_where_that_gives_the_same_replies(tiny, tmp_path):
    assert decoding.suits(kit.tiny_model()) and not decoding.suits(kit.tiny_model("mistral", sliding_window=4))
    shared = Solver(tiny, kit.always(0.0), max_completion_length=9)
    plain = Solver(kit.tiny_model(), kit.always(0.0), max_completion_length=9, processing_class=kit.tokenizer())
    assert shared._chains.sampler.shares_prefixes and shared(kit.tasks()) == plain(kit.tasks())
