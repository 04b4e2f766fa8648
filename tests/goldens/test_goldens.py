"""Each method's log, gradient and metrics on fixed samples, and an evaluation, stay as they were recorded."""

import json

import pytest

from .runs import FOLDER, RUNS, record


def assert_holds(actual, expected, where=""):
    """New keys may be added."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(actual[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for index, value in enumerate(expected):
            assert_holds(actual[index], value, f"{where}/{index}")
    else:
        assert actual == (pytest.approx(expected, rel=1e-4, abs=2e-5) if isinstance(expected, float) else expected), (
            where
        )


@pytest.mark.parametrize("name", [*RUNS, "evaluation"])
def test_the_golden_holds(tmp_path, name):
    assert_holds(record(name, tmp_path), json.loads((FOLDER / f"{name}.json").read_text()))
