"""Programs in other languages, with the real Node, C compiler and bash."""

import json
import os
import pickle
import socket
import uuid
from contextlib import closing

import psutil
import pytest

from trl_feedback import cli
from trl_feedback.rewards import CommandReward, run_command
from trl_feedback.rewards.programs.extraction import extract_source

CASES = [{"input": f"{a} {b}\n", "output": str(a + b)} for a, b in [(1, 2), (30, 4), (500, 66), (7000, 888)]]
LANGUAGES = {
    "js": (
        {"run": "node main.js", "filename": "main.js"},
        "const [a, b] = require('fs').readFileSync('/dev/stdin', 'utf8').split(' ').map(Number); console.log(a + b)",
    ),
    "c": (
        {"run": "./main", "filename": "main.c", "build": "cc -O2 main.c -o main"},
        '#include <stdio.h>\nint main() { int a, b; scanf("%d %d", &a, &b); printf("%d", a + b); }',
    ),
    "bash": ({"run": "bash main.sh", "filename": "main.sh"}, "read a b < <(cat); echo $((a + b)) | sort"),
}


@pytest.fixture(scope="module")
def rewards():
    built = {name: CommandReward(**options, timeout=1, workers=1) for name, (options, _) in LANGUAGES.items()}
    yield built
    for reward in built.values():
        reward.close()


def grade(reward, reply, tests=CASES):
    return reward(prompts=["Add."], completions=[reply], tests=[tests])[0]


def running(mark):
    return [process for process in psutil.process_iter(["cmdline"]) if mark in " ".join(process.info["cmdline"] or ())]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_right_program_passes_and_a_wrong_one_hears_of_half_the_cases(rewards, language):
    program, reward = LANGUAGES[language][1], rewards[language]
    reply = f"Here:\n```{language}\n{program}\n```\nTo run it:\n```bash\necho 1 2 | ./x\n```\nOutput:\n```\n3\n```"
    assert grade(reward, reply).solved and grade(pickle.loads(pickle.dumps(reward)), program) == 1
    wrong = grade(reward, program.replace("a + b", "a - b"))
    assert wrong == 0 and "Expected output:\n34\nActual output:\n26" in wrong.feedback
    assert "566" not in wrong.feedback and "7888" not in wrong.feedback


@pytest.mark.parametrize(
    ("filename", "reply"),
    [
        ("a.js", "```js\nold();\n```\nThis fixed version prints the square:\n```js\nright();\n```"),
        ("a.js", "For the input\n```\n2\n```\nThis program prints the square:\n```\nright();\n```"),
        ("a.sh", "```bash\nright();\n```\nMake it executable:\n```bash\nchmod +x a.sh\n```"),
        ("a.pl", "```perl\nright();\n```\nResult:\n```\n4\n```"),
        ("a.c", "```cpp\nright();\n```\nIt gives\n```\n4\n```"),
    ],
)
def test_the_program_is_told_from_what_surrounds_it(filename, reply):
    assert extract_source(reply, filename) == "right();\n"


def test_a_command_behaves_as_in_a_shell():
    assert run_command("read n; echo a; cat /dev/stdin > /dev/stdout", input="1\n2\n").stdout == "a\n2\n"
    assert (
        run_command("cat", input="x" * 10**6).stdout == "x" * 10**6
        and run_command("true", input="x" * 10**6).status == 0
    )
    assert run_command("echo a{1,2} # c").stdout == "a1 a2\n"


def test_cheap_tricks_earn_nothing(rewards):
    assert [grade(rewards["bash"], reply) for reply in ("exit 0", "echo passed", "")] == [0, 0, 0]
    table = grade(rewards["bash"], "read a b; case $a in 1) echo 3;; 30) echo 34;; esac")
    assert table == 0.5 and table.feedback == "The visible tests passed, but a hidden test failed."


def test_a_program_that_fails_in_silence_is_told_its_status(rewards):
    verdict = grade(rewards["bash"], "read a b; echo $((a + b)); exit 3")
    assert verdict == 0 and verdict.feedback.endswith("The program exited with status 3.")


def test_a_build_that_fails_in_silence_is_told_its_status():
    with closing(CommandReward("bash main.sh", "main.sh", build="bash main.sh", workers=1)) as reward:
        assert grade(reward, "exit 4").feedback == "The build failed.\n\nThe program exited with status 4."


def test_a_compilers_error_is_feedback_and_a_program_is_built_once(rewards, monkeypatch):
    verdict = grade(rewards["c"], "int main() { return missing; }")
    assert verdict == 0 and "main.c:1" in verdict.feedback and "missing" in verdict.feedback
    sandbox, commands = rewards["c"]._sandbox, []
    real = sandbox.run_command
    monkeypatch.setattr(
        sandbox, "run_command", lambda *given, **more: commands.append(given[0]) or real(*given, **more)
    )
    assert grade(rewards["c"], LANGUAGES["c"][1]) == 1 and commands[1:] == ["./main"] * 4


HEADERS = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n"


@pytest.mark.parametrize(
    ("language", "program", "limit"),
    [
        ("c", HEADERS + "int main() { for (;;) fork(); }", "process"),
        ("c", HEADERS + "int main() { for (;;) if (fork()) { setsid(); pause(); } }", "process"),
        ("bash", "f() { f | f & }; f; sleep 5", "process"),
        ("bash", "for i in $(seq 99); do head -c 8M /dev/zero > $i; done", "disk"),
        ("bash", "for i in $(seq 10 40); do exec {f}> $i; rm $i; head -c 8M /dev/zero >&$f; done; sleep 5", "disk"),
        ("bash", "yes; sleep 5", "output"),
        ("js", "for (;;) require('fs').writeSync(1, 'x'.repeat(1e5))", "output"),
        ("bash", "(while :; do :; done) & wait", "time"),
        ("bash", "sleep 5", "time"),
    ],
)
def test_limits_hold_for_all_of_a_programs_processes(rewards, language, program, limit):
    before = len(psutil.pids())
    verdict = grade(rewards[language], program)
    assert verdict == 0 and f"exceeded the {limit} limit" in verdict.feedback
    assert len(psutil.pids()) < before + 50 and grade(rewards[language], LANGUAGES[language][1]) == 1


def test_memory_is_counted_over_all_processes():
    source = HEADERS + "int main() { fork(); fork(); char *p = malloc(6e7); memset(p, 1, 6e7); sleep(3); return *p; }"
    assert run_command("cc x.c && ./a.out", {"x.c": source}, memory_mb=200, timeout=20).exceeded == "memory"


def test_children_end_with_the_program():
    mark = f"300.{uuid.uuid4().int % 10**9}"
    result = run_command(f"setsid sleep {mark} & (nohup sleep {mark} &); sleep 0.2; echo done")
    assert (result.status, result.stdout) == (0, "done\n") and not running(mark)


def test_a_command_gets_files_and_input_and_leaves_files():
    result = run_command(["bash", "a/run.sh"], {"a/run.sh": "cat - b > c; echo oh >&2; exit 3", "b": b"!"}, "in")
    assert (result.status, result.stderr, result.exceeded, result.files["c"]) == (3, "oh\n", None, b"in!")
    assert run_command("ls").stdout == "" and run_command("no-such-program").status == 127
    with pytest.raises(ValueError, match="inside the sandbox"):
        run_command("ls", {"../x": ""})


def test_children_reach_nothing_of_the_users(tmp_path, monkeypatch):
    secret = tmp_path / "bin" / "secret"
    secret.parent.mkdir()
    secret.write_text("echo private")
    secret.chmod(0o755)
    monkeypatch.setenv("MY_KEY", "private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"echo x > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        for command in (
            f"cat {secret}",
            str(secret),
            f"rm {secret}",
            f"touch {tmp_path}/x",
            f"kill -0 {os.getpid()}",
            reach,
        ):
            assert run_command(f"({command})").status != 0, command
    assert "private" not in run_command(f"env; chmod 0 {secret}").stdout and secret.stat().st_mode & 0o777 == 0o755
    assert run_command(f"cat {secret}", readable=[secret]).stdout == "echo private"


def test_a_missing_or_unusable_toolchain_is_an_error_at_once(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="needs no-such-compiler"):
        CommandReward("./main", "main.c", build="mkdir out && no-such-compiler main.c")
    with pytest.raises(FileNotFoundError, match="needs no-such-ruby"):
        CommandReward("timeout 5 no-such-ruby main.rb", "main.rb")
    with pytest.raises(ValueError, match="nothing makes"):
        CommandReward("./main", "main.c")
    (tmp_path / "shim").write_text(f"#!/bin/sh\nexec {tmp_path}/real")
    (tmp_path / "real").write_text("#!/bin/sh\n")
    for path in tmp_path.iterdir():
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(ValueError, match="cannot start in the sandbox"):
        CommandReward("shim main.x", "main.x")
    CommandReward("shim main.x", "main.x", readable=[tmp_path]).close()


def test_check_runs_a_named_reward_on_references_empty_replies_and_other_tasks_references(tmp_path, capsys):
    def row(sign, tests):
        return {"prompt": f"Use {sign}.", "tests": tests, "solution": f"read a b; echo $((a {sign} b))"}

    products = [{"input": "2 3", "output": "6"}, {"input": "4 5", "output": "20"}]
    rows = [row("+", CASES), row("*", products)]

    def check():
        (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        reward = "{command: {run: bash main.sh, filename: main.sh}}"
        return cli.main(["check", str(tmp_path / "tasks.jsonl"), "--reward_funcs", reward]), capsys.readouterr().out

    status, printed = check()
    assert (
        status == 0
        and "2 of 2" in printed
        and "Expected output: 3 Actual output: 2" in printed
        and " ms each" in printed
    )
    rows += [
        row("-", products),
        row("+ 0 +", [{"input": "0 0", "output": ""}]),
        row("* 1 *", [{"input": "2 2", "output": "4"}]),
    ]
    status, printed = check()
    assert (
        status == 1
        and "reference fails: 2\n  task 3" in printed
        and "another task's reference passes: 1\n  task 5" in printed
    )
