"""vLLM is not asked for text that nobody reads."""

import asyncio
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from trl_feedback.generation import vllm
from trl_feedback.generation.sampler import Sampling
from trl_feedback.trl_compat.vllm import _without_text


@pytest.mark.parametrize(("stop", "expected"), [([], False), (["\n\n"], True)])
def test_in_training_only_a_stop_string_needs_text(stop, expected):
    assert _without_text(SimpleNamespace(stop=stop, detokenize=True)).detokenize is expected


def test_evaluation_asks_only_for_tokens(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(SamplingParams=dict))
    monkeypatch.setattr(vllm, "seed_of", lambda _: 0)
    engine = Mock(**{"start.side_effect": EOFError})
    sampler = vllm.VLLMSampler(Sampling(4, 0.0, 1.0, {}), None, None, engine, None, [], 16)
    with pytest.raises(EOFError):
        asyncio.run(sampler.sample(SimpleNamespace(prompt_ids=[1], max_tokens=None), 0))
    assert engine.start.call_args.args[1]["detokenize"] is False
