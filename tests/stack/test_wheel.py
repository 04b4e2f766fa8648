"""The one CPU wheel of vLLM generates on each kind of x86-64 host, whichever kind this is."""

import sys

import pytest

from tests import kit

from .launch import finish, started

GENERATE = """
import sys, torch
for feature in ("avx512", "avx512_bf16", "amx_tile"):
    setattr(torch.cpu, f"_is_{feature}_supported", lambda has=feature in sys.argv[2:]: has)
from vllm import LLM, SamplingParams
llm = LLM(sys.argv[1], dtype="bfloat16", enforce_eager=True, max_model_len=256, distributed_executor_backend="uni")
(output,) = llm.generate([{"prompt_token_ids": [5, 6, 7]}], SamplingParams(temperature=0, max_tokens=1))
print("token", output.outputs[0].token_ids[0], ".")
"""


@pytest.mark.parametrize("features", ["avx2", "avx512", "avx512 avx512_bf16 amx_tile"])
def test_it_generates(tiny, tmp_path, features):
    command, log = [sys.executable, "-c", GENERATE, tiny, *features.split()], tmp_path / "log"
    with started(command, log, VLLM_ENABLE_V1_MULTIPROCESSING="0") as process:
        output = finish(process, log)
    expected = kit.tiny_model()(kit.torch.tensor([[5, 6, 7]])).logits[0, -1].argmax().item()
    assert f"token {expected} ." in output and "Failed to import from vllm._C" not in output
