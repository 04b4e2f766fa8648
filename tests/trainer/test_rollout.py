"""A trainer learns the same whether it streams or goes turn by turn."""

import logging

import pytest

from tests import kit, methods
from tests.mulferl.common import by_plan, planned
from tests.retry.stand_ins import shuffled
from tests.streams import streaming
from trl_feedback import MulFeRLConfig, MulFeRLTrainer, read_rollouts
from trl_feedback.mulferl import CriticFeedback


def after_feedback(completion_ids, prefill=None, **_):
    return kit.verifier(completion_ids) if prefill else [0.0] * len(completion_ids)


def build(name, tiny, folder, **options):
    if name == "own critic":
        config = MulFeRLConfig(**kit.options(folder, **options))
        return MulFeRLTrainer(tiny, after_feedback, config, kit.tasks(), feedback_provider=CriticFeedback())
    if name == "budget":
        return kit.murphy(tiny, folder, max_turns=3, expansion_budget=2, num_retries=2, pruning="inter", **options)
    return methods.build(name, tiny, folder, **options)


@pytest.mark.parametrize("name", [*methods.NAMES, "own critic", "budget"])
def test_the_log_the_metrics_and_the_gradient_do_not_depend_on_the_order(tiny, tmp_path, name):
    def run(label, **options):
        trainer = streaming(build(name, tiny, tmp_path / label, **options), shuffled(label))
        gradient, log = kit.flat(kit.train(trainer)), kit.last_log(trainer)
        assert log.pop("sampling/streamed") == (not options) and 0 < log["seconds/sampler_idle_share"] < 1
        metrics = {key: value for key, value in log.items() if "second" not in key and "time" not in key}
        return gradient, metrics, read_rollouts(tmp_path / label).to_list()

    expected, *streamed = run("lockstep", lockstep=True), run("one order"), run("another")
    for gradient, metrics, log in streamed:
        assert gradient.equal(expected[0]) and gradient.any()
        assert (metrics, log) == expected[1:]


def test_it_says_once_why_it_does_not_stream(tiny, tmp_path, caplog):
    trainer = streaming(kit.murphy(tiny, tmp_path, max_steps=2))
    kit.script(trainer, lambda *_: "x")
    with caplog.at_level(logging.INFO, "trl_feedback"):
        trainer.train()
    assert caplog.text.count("turn by turn, since _generate_single_turn is overridden") == 1


def test_a_provider_that_keeps_failing_stops_a_streamed_run(tiny, tmp_path):
    def down(**_):
        raise OSError("no route")

    config = MulFeRLConfig(**kit.options(tmp_path, max_steps=5))
    trainer = streaming(MulFeRLTrainer(tiny, by_plan, config, planned("F", "F"), feedback_provider=down))
    with pytest.raises(RuntimeError, match=r"3 times in a row.*no route"):
        trainer.train()
    assert trainer.state.global_step == 2
