import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import kit
from tests.cli.report.test_page import write_large_log
from trl_feedback import read_rollouts


def test_the_cap_keeps_whole_trees_and_ids_are_unique_when_a_step_samples_twice(tiny, tmp_path):
    options = {"gradient_accumulation_steps": 2, "steps_per_generation": 1, "max_logged_trees": 3, "max_steps": 2}
    kit.murphy(tiny, tmp_path, kit.always(0.0), num_retries=2, **options).train()
    for step in (1, 2):
        rows = [row for row in read_rollouts(tmp_path) if row["step"] == step]
        assert [row["tree"] for row in rows] == [0] * 12 + [1] * 12 + [2] * 12
        assert [row["id"] for row in rows] == list(range(36))
        assert len({row["group"] for row in rows}) == 15
        assert all(rows[row["parent"]]["tree"] == row["tree"] for row in rows if row["turn"] == 2)


def test_a_new_run_in_the_same_folder_keeps_the_old_log_aside(tiny, tmp_path):
    kit.murphy(tiny, tmp_path, max_steps=2).train()
    old = read_rollouts(tmp_path).to_list()
    kit.murphy(tiny, tmp_path, kit.always(1.0)).train()
    assert read_rollouts(tmp_path)["reward"] == [1.0] * 8
    assert read_rollouts(tmp_path / "_rollouts" / "superseded-1").to_list() == old


def test_no_log_and_a_later_format_are_errors(tiny, tmp_path):
    kit.murphy(tiny, tmp_path, max_logged_trees=0).train()
    with pytest.raises(FileNotFoundError, match="No rollout log"):
        read_rollouts(tmp_path)
    kit.murphy(tiny, tmp_path).train()
    (path,) = (tmp_path / "_rollouts").iterdir()
    pq.write_table(pq.read_table(path).replace_schema_metadata({"trl_feedback.rollouts.version": "2"}), path)
    with pytest.raises(ValueError, match="format 2"):
        read_rollouts(tmp_path)


def test_the_completions_table_has_later_turns_and_extra_columns(tiny, tmp_path):
    def noting(completion_ids, log_extra, log_metric, **_):
        log_extra("length", [len(ids) for ids in completion_ids])
        log_metric("calls", 2.0)
        return [0.0] * len(completion_ids)

    trainer = kit.murphy(tiny, tmp_path, noting, log_completions=True, num_completions_to_print=1)
    trainer.train()
    table = pq.read_table(tmp_path / "completions" / "completions_00001.parquet").to_pydict()
    rows = read_rollouts(tmp_path)
    assert table["turn"] == rows["turn"] and table["length"] == [len(ids) for ids in rows["completion_ids"]]
    assert kit.last_log(trainer)["calls"] == 2.0


def test_the_log_is_mapped_from_disk_and_follows_a_run_that_goes_on(tmp_path):
    write_large_log(tmp_path, steps=2, characters=10_000)
    before, early = pa.total_allocated_bytes(), read_rollouts(tmp_path)
    assert early.data.nbytes > 14e6 and pa.total_allocated_bytes() - before < 1e6
    write_large_log(tmp_path, steps=3, characters=10)
    assert (len(read_rollouts(tmp_path)), len(early), len(early[-1]["completion"])) == (2160, 1440, 10_000)
