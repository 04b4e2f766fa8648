"""The guards, tried only on files, servers and processes that these tests create."""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.programs import ADD, copies, grade
from trl_feedback.rewards import CodeReward
from trl_feedback.sandbox import pool
from trl_feedback.sandbox.client import IsolationError, Sandbox
from trl_feedback.sandbox.limits import Limits

NOBODY = 65534


def before_the_worker_starts(monkeypatch, statement):
    assert "module.main(" in pool._LAUNCH
    monkeypatch.setattr(pool, "_LAUNCH", pool._LAUNCH.replace("module.main(", f"{statement}; module.main("))


@pytest.fixture(params=["this user", "an ordinary user"])
def sandbox(request, monkeypatch):
    if request.param == "an ordinary user":
        if os.getuid() != 0:
            pytest.skip("this user is already an ordinary one")
        # Python may be installed where only root can read, so the worker changes user once it has opened the rules.
        before_the_worker_starts(
            monkeypatch,
            "import os, trl_feedback.sandbox.worker as w, encodings.idna; build = w.Confinement; "
            "[__import__(name) for name in w._COMMON_IMPORTS.split()]; "
            f"w.Confinement = lambda s: (build(s), os.chown(s, {NOBODY}, {NOBODY}), os.setuid({NOBODY}))[0]",
        )
    sandbox = Sandbox(Limits(timeout=2), workers=1)
    uid = NOBODY if request.param == "an ordinary user" else os.getuid()
    assert sandbox.run_script("import os; print(os.getuid())").stdout == f"{uid}\n"
    sandbox.uid = uid
    yield sandbox
    sandbox.pool.close()


@pytest.fixture
def private_file(sandbox):
    """A file that the sandbox's user owns, so that only the sandbox stands in the way."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.txt")
        path.write_text("private")
        for owned in (folder, path):
            os.chown(owned, sandbox.uid, -1)
        yield path


@pytest.mark.parametrize(
    "action",
    [
        "print(open(path).read())",
        "print(os.listdir(os.path.dirname(path)))",
        "open(path, 'a').write('x')",
        "open(path + '.new', 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(path, 0)",
        "os.unlink(path)",
        "os.rename(path, 'mine')",
        "os.link(path, 'mine')",
        "os.symlink(path, 'mine')",
        "os.chown(path, 1, 1)",
        "os.chmod(path, 0); os.utime(path, (0, 0)); open(path)",
    ],
)
def test_files_outside_the_scratch_folder_are_out_of_reach(sandbox, private_file, action):
    before = private_file.stat()
    outcome = sandbox.run_script(f"import os\npath = {str(private_file)!r}\n{action}")
    assert outcome.stdout == "" and "PermissionError" in outcome.stderr
    assert private_file.stat() == before and list(private_file.parent.iterdir()) == [private_file]


def test_the_packages_own_tasks_are_out_of_reach(sandbox):
    tasks = Path(pool.__file__).parents[1] / "tasks" / "bundled" / "python_tasks.txt"
    assert tasks.exists() and "PermissionError" in sandbox.run_script(f"open({str(tasks)!r})").stderr


@pytest.mark.parametrize(
    ("family", "kind"), [("AF_INET", "SOCK_STREAM"), ("AF_INET", "SOCK_DGRAM"), ("AF_UNIX", "SOCK_DGRAM")]
)
def test_there_is_no_network(sandbox, private_file, family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as server:
        server.bind(("127.0.0.1", 0) if family == "AF_INET" else f"{private_file}.socket")
        if kind == "SOCK_STREAM":
            server.listen()
        make = f"socket.socketpair(socket.AF_UNIX, socket.{kind})[0]" if family == "AF_UNIX" else None
        make = make or f"socket.socket(socket.{family}, socket.{kind})"
        code = f"import socket\ns = {make}\ns.connect({server.getsockname()!r})\ns.send(b'x')"
        assert "PermissionError" in sandbox.run_script(code).stderr
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept() if kind == "SOCK_STREAM" else server.recv(1)


def test_other_processes_cannot_be_signalled_limited_or_read(sandbox):
    with subprocess.Popen(["sleep", "60"], user=sandbox.uid, env={"SECRET": "x"}) as bystander:
        try:
            for action in (
                "os.kill(pid, 9)",
                "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.syscall(434, pid, 0); "  # pidfd_open
                "raise OSError(ctypes.get_errno(), '')",
                "resource.prlimit(pid, resource.RLIMIT_CPU, (0, 0))",
                "open(f'/proc/{pid}/environ').read()",
                "os.setpriority(os.PRIO_PROCESS, pid, 19)",
            ):
                outcome = sandbox.run_script(f"import os, resource\npid = {bystander.pid}\n{action}")
                assert "PermissionError" in outcome.stderr, action
            assert bystander.poll() is None
        finally:
            bystander.kill()
    assert sandbox.run_script("import os; os.kill(os.getpid(), 15)").status == -15


def test_the_environment_is_not_inherited(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    names = json.loads(Sandbox(Limits()).run_script("import os, json; print(json.dumps([*os.environ]))").stdout)
    assert "HOME" in names and not {"HF_TOKEN", "PATH"} & set(names)


def test_nothing_is_left_for_the_next_program(sandbox):
    sandbox.run_script("import os\nos.mkdir('locked', 0)\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')")
    assert sandbox.run_script("import os; os.leak = 1; open('f', 'w').write('x')").status == 0
    assert sandbox.run_script("import os; print(os.listdir(), hasattr(os, 'leak'))").stdout == "[] False\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("while True: pass", "time limit"),
        ("time.sleep(600)", "time limit"),
        ("os.read(os.pipe()[0], 1)", "time limit"),
        ("[signal.signal(s, signal.SIG_IGN) for s in (2, 14, 15, 24)]; time.sleep(600)", "time limit"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "time limit"),
        ("return bytearray(2**32)", "MemoryError"),
        ("while True: print('x' * 10**5)", "output limit"),
        ("open('big', 'wb').write(bytes(10**8))", " limit"),
        ("[open(str(n), 'wb').write(bytes(10**6)) for n in range(9)]; return a + b", "disk limit"),
        ("[open(f'{n}', 'w').close() for n in range(10**6)]", "disk limit"),
        (
            "threading.stack_size(2**16)\n    while True: threading.Thread(target=time.sleep, args=[9]).start()",
            "thread",
        ),
        ("os.fork()", "PermissionError"),
        ("__import__('ctypes').string_at(0)", "Segmentation fault"),
    ],
)
def test_a_program_that_exceeds_a_limit_fails_alone(body, message):
    code = f"import os, signal, threading, time\ndef add(a, b):\n    {body}"
    with CodeReward(timeout=0.5 if "time" in message else 5, disk_mb=4, workers=1) as reward:
        verdict = grade(reward, code)
        assert verdict == 0 and message in verdict.feedback
        assert grade(reward, ADD) == 1


@pytest.mark.parametrize("seccomp", [True, False])
def test_timeouts_with_grandchildren_leave_no_process_or_descriptor(monkeypatch, seccomp):
    if not seccomp:  # only then can a program have children at all
        before_the_worker_starts(monkeypatch, "import trl_feedback.sandbox.seccomp as s; s.enforce = lambda _: None")
    code = "import os, time\ntry: os.fork(); os.fork()\nexcept OSError: pass\ntime.sleep(600)"
    with CodeReward(timeout=0.03, workers=4) as reward:

        def census():
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            return len(family), psutil.Process().num_fds()

        assert reward(completions=copies(code, 8), tests=[["assert f()"]] * 8) == [0] * 8
        gc.collect()  # earlier tests' graders must not end between the two counts
        baseline = census()
        verdicts = reward(completions=copies(code, 100), tests=[["assert f()"]] * 100)
        assert all("time limit" in verdict.feedback for verdict in verdicts)
        assert census() == baseline


def test_waiting_for_a_core_is_not_charged():
    """Twelve programs to a core each take 0.2 s of a 1 s limit, and so over 2 s by the clock."""
    code = f"import time\nwhile time.process_time() < 0.2: pass\n{ADD}"
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with CodeReward(timeout=1, workers=12) as reward:
            assert reward(completions=copies(code, 12), tests=[["assert add(1, 1) == 2"]] * 12) == [1] * 12
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(("cores", "ranks", "share"), [(3, None, 3), (8, "4", 2), (2, "8", 1)])
def test_by_default_a_rank_grades_on_its_whole_share_of_the_cores(monkeypatch, cores, ranks, share):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks or "")
    together, used, borrow = threading.Barrier(share, timeout=60), set(), pool.Pool.borrow

    @contextmanager
    def once_all_are_busy(self):
        with borrow(self) as helper:
            used.add(helper.process.pid)
            together.wait()
            yield helper

    with CodeReward() as reward, monkeypatch.context() as patch:
        patch.setattr(pool.Pool, "borrow", once_all_are_busy)
        assert reward(completions=copies(ADD, 6), tests=[["assert add(1, 1) == 2"]] * 6) == [1] * 6
    assert len(used) == share


def test_a_worker_that_is_killed_is_replaced():
    before = set(psutil.Process().children())
    with CodeReward(workers=1) as reward:
        (worker,) = set(psutil.Process().children()) - before
        worker.kill()
        assert grade(reward, ADD) == 1


def test_workers_and_programs_end_with_the_trainer():
    code = (
        "from trl_feedback.rewards import CodeReward\n"
        "CodeReward(timeout=600, workers=1)(completions=['while True: pass'], tests=[['assert f()']])"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as trainer:
        while len(family := psutil.Process(trainer.pid).children(recursive=True)) < 3:
            assert trainer.poll() is None
            time.sleep(0.05)
        trainer.send_signal(signal.SIGKILL)
    while any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in family):
        time.sleep(0.05)  # the test's own timeout bounds this


def test_a_host_without_isolation_is_refused_unless_the_user_opts_out(monkeypatch, caplog):
    before_the_worker_starts(monkeypatch, "import trl_feedback.sandbox.landlock as l; l.abi = lambda: 0")
    with pytest.raises(IsolationError, match=r"Landlock is not available.*allow_unisolated=True"):
        CodeReward()
    with CodeReward(allow_unisolated=True) as reward:
        assert grade(reward, ADD) == 1
    assert "without full isolation. Missing: Landlock" in caplog.text and "(seccomp)" in caplog.text
