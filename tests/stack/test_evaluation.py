"""`trl-feedback eval` through real vLLM gives transformers' greedy replies."""

import json
import sys

import pytest

from tests import kit
from tests.evaluation.test_models import EXAM, greedy, replies, save_adapter
from trl_feedback.evaluation import Evaluation
from trl_feedback.trainer.export import export

from .launch import finish, started


@pytest.mark.parametrize("form", ["merged", "lora", "rslora"])
def test_the_vllm_backend_on_an_exported_model(tiny, tmp_path, form):
    model = save_adapter(tiny, tmp_path / "adapter", use_rslora=form == "rslora")
    export(tmp_path / "adapter", tmp_path / "model", merge=form == "merged")
    EXAM.to_json(tmp_path / "exam.jsonl")
    dtype = "float32" if form == "merged" else "bfloat16"  # vLLM's LoRA needs 16 bits
    options = {"dtype": dtype, "enforce_eager": True, "max_model_len": 256}
    command = ["trl-feedback", "eval", tmp_path / "model", "--tasks", tmp_path / "exam.jsonl"]
    command += ["--backend", "vllm", "--model_kwargs", json.dumps(options), "--max_completion_length", 3]
    with started([*command, "--output", tmp_path / "out.json"], tmp_path / "log") as process:
        finish(process, tmp_path / "log")
    assert replies(Evaluation.load(tmp_path / "out.json")) == greedy(model, 3) != greedy(kit.tiny_model(), 3)


SOLVE = """
import json, sys
from tests import kit
from trl_feedback import Solver

options = {"max_turns": 2, "max_completion_length": 3}
engine = {"dtype": "float32", "enforce_eager": True, "max_model_len": 512}
ours = Solver(sys.argv[1], kit.always(0), backend="vllm", model_kwargs=engine, **options)(kit.tasks(3))
assert ours == Solver(sys.argv[1], kit.always(0), **options)(kit.tasks(3)) and len(ours[0].attempts) == 2
"""


ROOM = """
import sys
from tests import kit
from trl_feedback.evaluation import evaluate_model

def never(prompts, completion_ids, **_):
    for prompt, ids in zip(prompts, completion_ids):
        context = kit.tokenizer().apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
        totals.append(len(context) + len(ids))
    return [0] * len(prompts)

totals, engine = [], {"dtype": "float32", "enforce_eager": True, "max_model_len": 256}
options = {"backend": "vllm", "model_kwargs": engine, "rounds": [1, 3]}
(task,) = evaluate_model(sys.argv[1], kit.tasks(1), reward_funcs=never, **options).benchmarks[0]["tasks"]
assert max(totals) == 256, totals
assert len({attempt["reply"] for attempt in [task["samples"][0][0], *task["resamples"][0]]}) == 3
"""


def test_a_reply_has_all_its_room_and_independent_samples_vary(tiny, tmp_path):
    with started([sys.executable, "-c", ROOM, tiny], tmp_path / "log") as process:
        finish(process, tmp_path / "log")


def test_a_solver_on_vllm_retries_as_one_on_transformers(tiny, tmp_path):
    with started([sys.executable, "-c", SOLVE, tiny], tmp_path / "log") as process:
        finish(process, tmp_path / "log")


LEAVE = """
import sys, tempfile
folder = tempfile.TemporaryDirectory()  # the first finalizer, so that all of them run after multiprocessing's exit
from tests import kit
from trl_feedback import Solver

engine = {"dtype": "float32", "enforce_eager": True, "max_model_len": 512}
solver = Solver(sys.argv[1], kit.always(1), backend="vllm", model_kwargs=engine, max_completion_length=3)
print("Solved:", solver(kit.tasks(1))[0].solved, flush=True)
"""


def test_a_program_that_still_holds_a_vllm_engine_ends(tiny, tmp_path):
    with started([sys.executable, "-c", LEAVE, tiny], tmp_path / "log") as process:
        assert "Solved: True" in finish(process, tmp_path / "log", timeout=240)


AGENT = """
import sys
from tests import kit
from tests.evaluation.test_agents import Ledger, add_one_and_then_two, all_closed
from trl_feedback import Solver
from trl_feedback.generation.sampler import Generated
from trl_feedback.generation.transformers import TransformersSampler
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

def scripted(ids):
    return [*kit.tokenizer().encode(add_one_and_then_two(kit.tokenizer().decode(ids))), kit.EOS]

class Forcing(AdapterLogitsProcessor):
    def is_argmax_invariant(self):
        return False

    def new_req_logits_processor(self, params):
        def force(prompt, output, logits):
            logits[scripted(prompt)[len(output)]] += 1e4
            return logits
        return force

tasks = kit.tasks(3).select([1, 2])
options = {"environment_factory": Ledger, "max_turns": 2, "max_completion_length": 300}
engine = {"dtype": "float32", "enforce_eager": True, "max_model_len": 2048, "logits_processors": [Forcing]}
ours = Solver(sys.argv[1], backend="vllm", model_kwargs=engine, **options)(tasks)
assert [len(one.attempts) for one in ours] == [1, 2] and all(one.solved for one in ours) and all_closed(Ledger.made)
assert ours[1].attempts[1].steps == ['Call: add({"amount": 2})', "Result: 2"]
TransformersSampler._generate = lambda _, rows: [Generated(scripted(ids), False) for ids in rows]
assert ours == Solver(sys.argv[1], **options)(tasks)
"""


def test_an_agent_on_vllm_plays_the_episodes_of_one_on_transformers(agent, tmp_path):
    """A logits processor makes the real engine write the script. It stays in this process, where that is defined."""
    with started([sys.executable, "-c", AGENT, agent], tmp_path / "log", VLLM_ENABLE_V1_MULTIPROCESSING="0") as process:
        finish(process, tmp_path / "log")
