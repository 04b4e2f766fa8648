import logging

import pyarrow.parquet as pq
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import kit, methods
from trl_feedback import read_rollouts

OWN = {"murphy": "repair_rate", "mulferl": "rescue_rate", "varl": "pass_rate", "noise": "noise/debiased_reward"}
OWN["distillation"] = "distillation/loss"


@pytest.mark.parametrize("name", methods.NAMES)
def test_every_metric_reaches_tensorboard(tiny, tmp_path, name, caplog):
    trainer = methods.build(name, tiny, tmp_path, report_to="tensorboard")
    with caplog.at_level(logging.WARNING):
        logging.getLogger("transformers").addHandler(caplog.handler)
        trainer.train()
        logging.getLogger("transformers").removeHandler(caplog.handler)
    events = EventAccumulator(str(next(tmp_path.glob("runs/*")))).Reload()
    logged = {(key, entry["step"]): value for entry in trainer.state.log_history[:-1] for key, value in entry.items()}
    stored = {(tag[6:], event.step): event.value for tag in events.Tags()["scalars"] for event in events.Scalars(tag)}
    expected = {key: value for key, value in logged.items() if value is not None and key[0] != "step"}
    assert (OWN[name], 1) in expected and {key: stored[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert "attempting to log" not in caplog.text


def test_log_completions_has_every_turn(tiny, tmp_path):
    kit.murphy(tiny, tmp_path, log_completions=True, num_completions_to_print=1, max_turns=3, num_retries=2).train()
    table, log = pq.read_table(tmp_path / "completions/completions_00001.parquet").to_pydict(), read_rollouts(tmp_path)
    assert table["turn"] == list(log["turn"]) and set(table["turn"]) == {1, 2, 3}
    assert [len(messages) for messages in table["prompt"]] == [2 * turn - 1 for turn in table["turn"]]
