"""Bad set-ups fail at construction, naming the cause, and good ones are accepted as TRL accepts them."""

import inspect
import pickle
import subprocess
import sys

import pytest
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from trl_feedback import MurphyConfig, MurphyTrainer, Verdict
from trl_feedback.trl_compat import require_supported_trl


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_turns": 0}, "max_turns must be a whole number of at least 1"),
        ({"num_retries": 0}, "num_retries"),
        ({"credit": "best"}, "credit must be one of auto, own, mars, mers, trajectory"),
        ({"pruning": "intra", "pruning_budget": 1}, "pruning_budget must be .* at least 2"),
        ({"pruning": "intra", "pruning_budget": 9}, "pruning_budget=9 exceeds"),
        ({"pruning": "inter", "pruning_budget": 0}, "pruning_budget"),
        ({"pruning": "inter", "credit": "trajectory"}, "Set pruning='none'"),
        ({"feedback_template": "Try again."}, "must contain {feedback}"),
        ({"max_tokens_per_pass": 8}, "max_tokens_per_pass=8 cannot hold"),
        ({"max_context_length": 30}, "Dataset row 1: .* max_context_length=30, and a task is never cut"),
        ({"max_context_length": 50000}, "no room for max_context_length=50000"),
        ({"per_device_train_batch_size": 32}, "has 4 tasks, but each batch takes 8"),
        ({"top_entropy_quantile": 0.2}, "does not support top_entropy_quantile"),
        ({"use_adaptive_entropy": True}, "does not support use_adaptive_entropy"),
        ({"use_transformers_continuous_batching": True}, "does not support use_transformers_continuous_batching"),
        ({"remove_unused_columns": True}, "does not support remove_unused_columns"),
        ({"optim": "lomo"}, "does not support optim=lomo"),
        ({"loss_type": "ppo"}, "loss_type must be one of"),
        ({"trainer": {"rollout_func": len}}, "does not support rollout_func"),
        ({"reward": None}, "reward_funcs is empty"),
        ({"reward": lambda completions, answer, **_: []}, "needs the column 'answer'"),
        ({"dataset": kit.tasks().rename_column("prompt", "question")}, "no 'prompt' column"),
        ({"dataset": kit.tasks(image=[None] * 4)}, "does not support the 'image' column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tiny, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        kit.murphy(tiny, tmp_path, **options)


def test_code_tasks_are_checked(tiny, tmp_path, code_reward):
    with pytest.raises(ValueError, match="'CodeReward' needs the column 'tests'"):
        kit.murphy(tiny, tmp_path, code_reward)
    with pytest.raises(ValueError, match=r"Dataset row 3: .* not valid Python"):
        kit.murphy(tiny, tmp_path, code_reward, kit.tasks(tests=[["assert f()"]] * 3 + [["assert f("]]))


def test_a_streamed_dataset_is_checked_before_its_first_sample(tiny, tmp_path, code_reward):
    trainer = kit.murphy(tiny, tmp_path, code_reward, kit.tasks().to_iterable_dataset())
    sampled = kit.script(trainer, lambda *_: "")
    with pytest.raises(ValueError, match="needs the column 'tests'"):
        trainer.train()
    assert sampled == []


@pytest.mark.parametrize(
    ("output", "message"),
    [([1.0], "1 rewards for 8"), (["1"] * 8, "list of numbers"), ([float("inf")] * 8, "infinite")],
)
def test_bad_rewards_name_their_function(tiny, tmp_path, output, message):
    def broken(**_):
        return output

    with pytest.raises((ValueError, TypeError), match=f"'broken' .*{message}"):
        kit.murphy(tiny, tmp_path, broken).train()


def test_a_plain_grpo_config_gets_the_methods_defaults(tiny, tmp_path):
    trainer = MurphyTrainer(tiny, kit.verifier, GRPOConfig(**kit.options(tmp_path)), kit.tasks())
    assert isinstance(trainer.args, MurphyConfig)
    assert kit.train(trainer)[0].equal(kit.train(kit.murphy(tiny, tmp_path, credit="auto"))[0])


def test_the_signature_and_inherited_defaults_are_trls():
    trls = inspect.signature(GRPOTrainer).parameters
    assert list(inspect.signature(MurphyTrainer).parameters) == [*trls, "feedback_provider"]
    ours, theirs = MurphyConfig.__dataclass_fields__, GRPOConfig.__dataclass_fields__
    differing = [name for name in theirs if ours[name].default != theirs[name].default]
    assert differing == ["num_generations", "vllm_importance_sampling_mode"]


@pytest.mark.parametrize("version", ["1.19.3", "1.21.0.dev0", "1.2.0", "1.200.0"])
def test_other_trl_releases_are_refused(version):
    with pytest.raises(ImportError, match=f"needs TRL 1.20.x, but {version}"):
        require_supported_trl(version)


def test_verdicts_and_rewards_import_without_torch():
    code = "import sys; from trl_feedback import Verdict, rewards; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_a_verdict_is_a_float_that_survives_pickling():
    verdict = pickle.loads(pickle.dumps(Verdict(0.5, "why", solved=True)))
    assert (verdict + 1, verdict.reward, verdict.feedback, verdict.solved) == (1.5, 0.5, "why", True)
    with pytest.raises(TypeError, match="return None itself"):
        Verdict(None)
