"""Every flag of every command but `train` has its effect, or is refused."""

import argparse
import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.cli.report.test_page import write_large_log
from tests.trl_compat.test_episodes import Counter, double  # noqa: F401  (they are named in flags)
from trl_feedback import Solver, Verdict
from trl_feedback.cli import compare, export, main, options, probe
from trl_feedback.cli.recipes import comparison
from trl_feedback.generation import seen
from trl_feedback.rewards import CodeReward

EVAL = "eval m --base_url URL --tasks own.jsonl"
OWN = f"{EVAL} --reward_funcs {__name__}:is_one"
RETRIED = f"{OWN} --feedback_funcs {__name__}:scolds --rounds 2"
CODE = "eval m --base_url URL --tasks code.jsonl --rounds 1"
CALLING = f"{OWN} --tools {__name__}:double --system_prompt Call."
CHECK = f"check own.jsonl --reward_funcs {__name__}:is_one --reference_column answer"
JUDGED = f"{OWN} --judge_model j --judge_base_url URL"
CALIBRATE = f"calibrate labelled.jsonl --verifier {__name__}:is_one"
CALIBRATE_CODE = "calibrate labelled.jsonl --verifier code --limit 2"
JUDGE = "calibrate labelled.jsonl --judge_model j --judge_base_url URL"


def of_the_sandbox(command):
    return [
        (command, "--timeout 3.5", "'timeout': 3.5"),
        (command, "--workers 1", "'workers': 1"),
        (command, "--allow_unisolated", "'allow_unisolated': True"),
    ]


# A command, a flag, and what shows in its output, its requests or its files only when it has that flag.
EFFECTS = [
    ("eval m --base_url URL", "--tasks code.jsonl", "code.jsonl +pass@1"),
    (CODE, f"--reward_funcs {__name__}:is_one", "mean reward"),
    (OWN, f"--feedback_funcs {__name__}:scolds", "Think again"),
    (f"{OWN} {__name__}:scolds", "--verifier scolds", r"round 1 +2 +0\.0%"),
    (OWN, "--solved_threshold 2", r"round 1 +2 +0\.0%"),
    (OWN, "--baseline other", '"model": "other"'),
    (OWN, "--output mine.json", "file: mine.json"),
    (f"{OWN} --output unfinished.json", "--overwrite", "file: unfinished.json\n"),
    (OWN, "--backend vllm", "base_url is for an endpoint"),
    ("eval m --tasks code.jsonl --rounds 1", "--base_url URL", '"model": "m"'),
    (OWN, "--api_key_env MINE", "Bearer my-key"),
    (OWN, "--split train", "Task 2"),
    (OWN, "--config v6", "config='v6' selects part of a Hub dataset"),
    (OWN, "--limit 1", "round 1 +1 "),
    (f"{OWN} --settings_from trained", "--include_trained", "Task 0"),
    (OWN, "--rounds 2", "by round 2"),
    (RETRIED, "--resample", "2 independent samples"),
    (OWN, "--num_samples 2", "pass@2"),
    (f"{OWN} --num_samples 3", "--k 2", "pass@2"),
    (OWN, "--group_by topic", r"\(sums\)"),
    (OWN, "--temperature 0.3", '"temperature": 0.3'),
    (f"{OWN} --temperature 1", "--top_p 0.4", '"top_p": 0.4'),
    (OWN, "--max_completion_length 77", '"max_tokens": 77'),
    (f"{RETRIED} --settings_from TINY", "--max_context_length 5", "no room for a retry"),
    (RETRIED, "--feedback_template 'Alas: {feedback}'", "Alas: Think"),
    (RETRIED, "--max_feedback_length 9", r'\\nThink[^"]{0,80}Fix it'),
    (RETRIED, "--answer_column topic", r"again\.\\n"),
    (OWN, "--system_prompt Hush.", "Hush"),
    (OWN, "--prompt_format text", '"prompt": "Task 0"'),
    (f"{OWN} --settings_from agent", "--without_tools", "Task 0"),
    (OWN, f"--tools {__name__}:double", '"name": "double"'),
    (f"{OWN} --verifier is_one", f"--environment_factory {__name__}:Counter", "Start from 7"),
    (f"{OWN} --tools {__name__}:double", "--tool_timeout -1", "tool_timeout must be"),
    (CALLING, "--max_tool_calling_iterations 1", r'\A(?!.*"tool_call_id": "call_2)'),
    (OWN, "--settings_from trained", "Be brief"),
    (OWN, "--seed 5", None),
    (OWN, """--chat_template_kwargs '{"mood": 1}'""", '"mood": 1'),
    (OWN, """--model_kwargs '{"dtype": "float16"}'""", "model_kwargs is for loading a model"),
    (OWN, "--batch_size 1", "A batch is saved"),
    (OWN, f"--judge_model {__name__}:prefers_first", "win rate"),
    (f"{OWN} --judge_model {__name__}:prefers_first", "--judge_base_url URL", '"model": "tests'),
    (JUDGED, "--judge_api_key_env MINE", "Bearer my-key"),
    (JUDGED, "--no_judge_thinking", '"enable_thinking": false'),
    *of_the_sandbox(CODE),
    ("calibrate labelled.jsonl", f"--verifier {__name__}:is_one", "False-positive rate"),
    ("calibrate labelled.jsonl", "--reward_model ./nowhere", "nowhere"),
    ("calibrate labelled.jsonl", f"--judge_model {__name__}:prefers_first", "unscorable"),
    (f"calibrate labelled.jsonl --judge_model {__name__}:prefers_first", "--judge_base_url URL", '"model": "tests'),
    (JUDGE, "--judge_api_key_env MINE", "Bearer my-key"),
    (JUDGE, "--no_judge_thinking", '"enable_thinking": false'),
    (CALIBRATE, "--output mine.json", "file: mine.json"),
    (CALIBRATE, "--split test", "on 5 right"),
    (CALIBRATE, "--limit 8", "on 4 right"),
    (CALIBRATE, "--threshold 0.5", "Threshold: 0.5"),
    (CALIBRATE, "--stratum_column split", "train: fp"),
    (CALIBRATE, "--confidence 0.8", "80% interval"),
    (CALIBRATE, "--precision 0.3", "within 0.3"),
    (f"calibrate own.jsonl --verifier {__name__}:is_one", "--seed 5", None),
    *of_the_sandbox(CALIBRATE_CODE),
    ("view run", "--output mine.html", "file: mine.html"),
    ("view run", "--steps 2 2", "with 720 attempts"),
    ("check labelled.jsonl", "--split train", "Tasks: 10"),
    ("check tiny-python --limit 1", "--config v6", "config='v6' selects part of a Hub dataset"),
    ("check labelled.jsonl", "--limit 3", "Tasks: 3"),
    *of_the_sandbox("check code.jsonl"),
    ("check own.jsonl", f"--reward_funcs {__name__}:is_one", "ms each"),
    (CHECK, "--solved_threshold 2", "0 of 3"),
    (CHECK, "--reference_column topic", "0 of 3"),
    (CHECK.replace(":is_one", f":is_one {__name__}:scolds"), "--verifier scolds", "0 of 3"),
]
WITHOUT_EFFECT = [
    (OWN, "--timeout 3"),
    (OWN, "--workers 1"),
    (OWN, "--allow_unisolated"),
    (OWN, "--feedback_template {feedback}"),
    (OWN, "--max_feedback_length 5"),
    (OWN, "--max_context_length 5"),
    (f"{OWN} --rounds 1", f"--feedback_funcs {__name__}:scolds"),
    (OWN, "--top_p 0.5"),
    (OWN, "--resample"),
    (OWN, "--tool_timeout 5"),
    (OWN, "--max_tool_calling_iterations 5"),
    ("check code.jsonl", "--reference_column solution"),
    (CHECK, "--timeout 3"),
    (OWN, "--answer_column topic"),
    (f"{OWN} --prompt_format text", "--chat_template_kwargs {}"),
    (f"{CODE} --reward_funcs code", "--solved_threshold 0.5"),
    ("eval m --base_url URL --tasks tiny-python", "--prompt_format text"),
    (OWN, "--no_judge_thinking"),
    (OWN, "--judge_base_url URL"),
    (OWN, "--judge_api_key_env MINE"),
    (EVAL, "--rounds 3"),
    (EVAL, "--verifier 0"),
    (CODE, "--split validation"),
    (CODE, f"--judge {__name__}:prefers_first"),
    ("eval TINY --tasks code.jsonl", "--api_key_env MINE"),
    ("eval saved.json", "--limit 1"),
    ("eval samples.jsonl", "--seed 0"),
    ("eval samples.jsonl", "--judge_model j"),
    (CALIBRATE, "--timeout 3"),
    (CALIBRATE, "--judge_base_url URL"),
    ("calibrate code.jsonl --verifier code", "--split validation"),
    ("check code.jsonl", "--split validation"),
]


def is_one(completions, **_):
    print(completions, *(["A batch is saved."] if any(Path().rglob("own.jsonl.json.partial")) else []))
    return [float("1" in str(completion)) for completion in completions]


def scolds(completions, **_):
    return [Verdict(0, "Think again. " * 20 + "These are sums.")] * len(completions)


def prefers_first(conversations):
    return ["FIRST"] * len(conversations)


def write(path, *rows):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def observe(endpoint, tiny, tmp_path, monkeypatch, capsys):
    """Runs a command in a folder of its own, and gives all that can be seen of it."""
    start = CodeReward.__init__
    monkeypatch.setattr(CodeReward, "__init__", lambda self, **given: print(given) or start(self, **given))
    monkeypatch.setattr(CodeReward, "_grade", lambda *_: Verdict(0, solved=False))  # starting sandboxes is slow
    monkeypatch.setenv("MINE", "my-key")

    def reply(messages):
        print(endpoint.last_headers["Authorization"])
        call = {"id": f"call_{len(messages) // 2}", "function": {"name": "double", "arguments": '{"number": 1}'}}
        return {"tool_calls": [call]} if "Call." in str(messages) and len(messages) < 6 else "1"

    endpoint.reply = reply

    def run(command):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        monkeypatch.chdir(folder)
        own = {"answer": "1", "topic": "sums", "number": 7, "demonstration": "One."}
        write("own.jsonl", *({"prompt": f"Task {n}", "split": "train" if n == 2 else "test"} | own for n in range(3)))
        code = {"prompt": "Write f.", "tests": ["assert f() == 1"]}
        write("code.jsonl", code)
        labelled = [{"completion": f"def f(): return {n % 2}", "label": n % 2} | code for n in range(20)]
        write("labelled.jsonl", *(row | {"split": "test" if n < 10 else "train"} for n, row in enumerate(labelled)))
        write("trained/trl_feedback_config.json", {"version": 1, "system_prompt": "Be brief."})
        seen.save(Path("trained"), {seen.digest("Task 0")})
        write("agent/trl_feedback_config.json", {"version": 1, "tools": ["search"]})
        write("unfinished.json.partial", {"format": "trl_feedback.evaluation", "version": 2, "settings": {}})
        if "--settings_from TINY" in command:
            shutil.copytree(tiny, "tiny")
            write("tiny/trl_feedback_config.json", {"version": 1})
        if command.startswith("view"):
            write_large_log(Path("run"), steps=2, characters=1)
        endpoint.requests.clear()
        words = command.replace("URL", endpoint.url).replace("from TINY", "from tiny").replace("TINY", tiny)
        try:
            status = main(shlex.split(words))
        except SystemExit as stop:
            status = stop.code
        files = "".join(f"file: {path}\n" for path in sorted(Path().rglob("*")))
        return status, "\n".join([*capsys.readouterr(), *sorted(map(json.dumps, endpoint.requests)), files])

    return run


@pytest.fixture(scope="module")
def without_flags():
    """What was seen of each command alone, which many cases share."""
    return {}


@pytest.mark.parametrize("command", ["eval", "calibrate", "view", "check"])
def test_every_flag_has_a_case(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = {name.replace("-", "_") for name in re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE)}
    assert flags == {flag.split()[0][2:] for words, flag, _ in EFFECTS if words.startswith(command)}


@pytest.mark.parametrize("command", [probe, compare, export], ids=lambda module: module.__name__)
def test_every_flag_of_the_other_commands_is_read(command):
    """A probe passes the flags that it does not name on to `Solver`, which takes no unknown option."""
    parser = argparse.ArgumentParser(add_help=False)
    command.add_arguments(parser)
    source = inspect.getsource(command).partition("def run(")[2] + inspect.getsource(comparison) * (command is compare)
    passed_on = [*inspect.signature(Solver).parameters, *options.SANDBOX] if command is probe else []
    names = [action.dest for action in parser._actions if action.dest not in passed_on]
    assert [name for name in names if not re.search(rf'args\.{name}\b|given\(.*"{name}"', source)] == []


@pytest.mark.parametrize(
    ("command", "flag", "sign"), EFFECTS, ids=[f"{c.split()[0]}{f.split()[0]}" for c, f, _ in EFFECTS]
)
def test_a_flag_has_its_effect(observe, without_flags, command, flag, sign):
    if command not in without_flags:
        without_flags[command] = observe(command)[1]
    without, given = without_flags[command], observe(f"{command} {flag}")[1]
    if sign is None:  # a seed shows in what is drawn from it
        first, seeded, again = (
            re.findall(r'"seed": \d+|boxed\{\d+', text) for text in (without, given, observe(command)[1])
        )
        assert seeded != first == again
    else:
        assert re.search(sign, given, re.DOTALL) and not re.search(sign, without, re.DOTALL)


@pytest.mark.parametrize(
    ("command", "flag"), WITHOUT_EFFECT, ids=[f"{c.split()[0]}{f.split()[0]}" for c, f in WITHOUT_EFFECT]
)
def test_a_flag_that_could_have_no_effect_is_refused_before_any_request(observe, endpoint, command, flag):
    status, shown = observe(f"{command} {flag}")
    assert status == 2 and re.search(f"error: .*{flag.split()[0][2:]}", shown) and not endpoint.requests
