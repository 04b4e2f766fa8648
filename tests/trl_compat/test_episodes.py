"""Single-turn trainers drop into scripts that use TRL's own sampling loops, and take stock GRPO's gradient there."""

from importlib.resources import files

import pytest
import torch
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from trl_feedback import NoiseCorrectedGRPOConfig, NoiseCorrectedGRPOTrainer, VARLConfig, VARLTrainer, read_rollouts


def varl(model, reward, options, dataset, **kwargs):
    """With a discriminator that always says 1, the gated reward is the verdict."""
    trainer = VARLTrainer(model, reward, VARLConfig(**options, discriminator_warmup_steps=0), dataset, **kwargs)
    trainer._discriminator.score = lambda examples: [1.0] * len(examples)
    return trainer


def noise_corrected(model, reward, options, dataset, **kwargs):
    return NoiseCorrectedGRPOTrainer(
        model, reward, NoiseCorrectedGRPOConfig(**options, false_positive_rate=0.0), dataset, **kwargs
    )


METHODS = [varl, noise_corrected]


def binary(completion_ids, **_):
    return [float(kit.checksum(ids) % 2) for ids in completion_ids]


def double(number: int) -> int:
    """Doubles a number.

    Args:
        number: The number.
    """
    return 2 * number


class Counter:
    def reset(self, number, **_):
        self.count = 0
        return f" Start from {number}."

    def double(self, number: int) -> int:
        """Doubles a number.

        Args:
            number: The number.
        """
        self.count += number
        return 2 * number


def odd_count(environments, **_):
    return [float(environment.count % 2) for environment in environments]


def rollout(prompts, trainer):
    rows = range(len(prompts))
    ids = [[40 + row, 50, 60 + row % 3, kit.EOS] for row in rows]
    fields = {"logprobs": [[0.0] * 4 for _ in rows], "env_mask": [[1, 0, row % 2, 1] for row in rows]}
    return {
        "prompt_ids": [[30, 31 + row] for row in rows],
        "completion_ids": ids,
        "won": [r % 3 == 0 for r in rows],
    } | fields


def call_a_tool(context, count):
    call = f'<tool_call>\n{{"name": "double", "arguments": {{"number": {count}}}}}\n</tool_call>'
    return f"Done {count}." if "<tool_response>" in context else call


LOOPS = {
    "tools": (binary, {"tools": [double]}),
    "environment": (odd_count, {"environment_factory": Counter}),
    "rollout_func": (lambda won, **_: list(map(float, won)), {"rollout_func": rollout}),
    "streaming": (binary, {}),
}


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loop", LOOPS)
def test_the_gradient_is_stock(tmp_path, method, loop):
    model = kit.save_tiny(tmp_path / "model", template=files("trl").joinpath("chat_templates/qwen3.jinja").read_text())
    reward, arguments = LOOPS[loop]
    dataset = kit.tasks(demonstration=["Hello."] * 4)
    dataset = dataset.to_iterable_dataset() if loop == "streaming" else dataset
    options = kit.options(
        tmp_path, scale_rewards="none", beta=0.1, max_completion_length=300, num_iterations=2, max_steps=2
    )

    options["max_tool_calling_iterations"] = 1

    def stock(model, reward, options, dataset, **kwargs):
        return GRPOTrainer(model, reward, GRPOConfig(**options), dataset, **kwargs)

    gradients, logs = [], []
    for build in (stock, method):
        trainer = kit.move_reference(build(model, reward, options, dataset, **arguments))
        if loop in ("tools", "environment"):
            kit.script(trainer, call_a_tool)
        gradients.append(torch.cat(kit.train(trainer)))
        logs.append(trainer.state.log_history[0])
    assert kit.relative_error(gradients[1], gradients[0]) < 1e-5
    rows = read_rollouts(tmp_path)
    assert 0 < logs[0]["reward"] == logs[1]["reward"] < 1 and len(rows) == 8
    assert logs[0].get("tools/call_frequency") == logs[1].get("tools/call_frequency")
    assert loop == "streaming" or all(0 in mask for mask in rows["tool_mask"])
