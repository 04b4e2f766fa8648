"""Both graders on the kernels that clusters have. `make test-hosts` runs these under conda-forge's Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROBE = [sys.executable, "-m", "tests.hosts.probe"]
HOSTS = {
    "this kernel": PROBE,
    "no Landlock": [*PROBE, "444", "446"],
    "Linux 4": [*PROBE, "424", "1023"],  # the calls from 424 on, such as pidfd_open and close_range, came with Linux 5
    "gVisor": ["runsc", "--rootless", "--network=none", "do", *PROBE],
}


@pytest.fixture(scope="module", params=HOSTS)
def host(request):
    command = HOSTS[request.param]
    if not shutil.which(command[0]):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("gVisor's runsc is not on PATH")
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout) | {"log": done.stderr, "has_landlock": request.param == "this kernel"}


def test_maths_is_graded_and_survives_an_answer_that_is_too_large(host):
    assert host["maths"] == [1, 0, 0, 1]


def test_code_is_refused_without_file_isolation_and_the_message_names_the_choice(host):
    if host["has_landlock"]:
        assert host["refusal"] is None and "isolation" not in host["log"]
    else:
        assert "Missing: Landlock" in host["refusal"] and "allow_unisolated=True" in host["refusal"]
        assert "without full isolation. Missing: Landlock" in host["log"]


@pytest.mark.parametrize(
    ("program", "reward", "feedback"),
    [
        ("right", 1, "All tests passed"),
        ("pytest", 1, "All tests passed"),
        ("stdio", 1, "All tests passed"),
        ("wrong", 0, "Returned: -1"),
        ("spins", 0, "time limit"),
        ("sleeps", 0, "time limit"),
        ("too_large", 0, "MemoryError"),
        ("forks", 0, "PermissionError"),
        ("connects", 0, "PermissionError"),
    ],
)
def test_all_other_guards_hold(host, program, reward, feedback):
    assert host["code"][program][0] == reward and feedback in host["code"][program][1]


def test_files_are_in_reach_exactly_where_the_warning_says_so(host):
    assert host["code"]["reads"][0] == (not host["has_landlock"])
