"""Episodes outside training, and what holds for them everywhere."""

import asyncio
import json
import sqlite3
import sys
import threading
import time

import pytest
from trl import GRPOConfig, GRPOTrainer

from tests import kit
from tests.streams import streaming
from tests.trl_compat.test_agents import OPTIONS, call
from tests.trl_compat.test_episodes import double
from trl_feedback import Solver, Verdict, cli, read_rollouts
from trl_feedback.evaluation import Evaluation, evaluate_model
from trl_feedback.generation.sampler import Generated
from trl_feedback.generation.transformers import TransformersSampler

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental")


class Ledger:
    """Its database may be used only on the thread that opened it."""

    made = []  # noqa: RUF012

    def __init__(self):
        self._database, self.events = sqlite3.connect(":memory:"), []
        self.made.append(self)

    def reset(self, number, **_):
        self.events.append("reset")
        self._goal, self._total = number, 0
        return f" Reach {number}."

    def add(self, amount: int) -> int:
        """Adds to the total.

        Args:
            amount: How much.
        """
        (self._total,) = self._database.execute("select ? + ?", (self._total, amount)).fetchone()
        return self._total

    def get_reward(self):
        self._database.execute("select 1")
        return Verdict(float(self._total == self._goal), f"It is {self._total}.")

    def close(self):
        self.events.append("close")


@pytest.fixture
def ledgers():
    Ledger.made.clear()
    return Ledger.made


def all_closed(ledgers):
    return all(one.events in (["close"], ["reset", "close"]) for one in ledgers) and len(ledgers) > 1


def add_one_and_then_two(context, count=0):
    if context.rpartition("<|im_start|>user")[2].lstrip().startswith("<tool_response>"):
        return "Done."
    return call("add", amount=2 if "It is" in context else 1)


@pytest.fixture
def scripted(monkeypatch):
    def script(reply):
        def generate(sampler, rows):
            texts = (reply(sampler.tokenizer.decode(ids), 0) for ids in rows)
            return [Generated([*sampler.tokenizer.encode(text), kit.EOS], False) for text in texts]

        monkeypatch.setattr(TransformersSampler, "_generate", generate)

    return script


def recording(seen):
    def record(completion_ids, completions, **_):
        seen.extend(zip(completion_ids, completions, strict=True))
        return [1.0] * len(completions)

    return record


@pytest.mark.parametrize(("length", "iterations"), [(600, None), (600, 1), (330, None), (250, None), (120, None)])
def test_solver_and_trainer_have_the_tokens_of_trls_own_loop(agent, tmp_path, scripted, length, iterations):
    def reply(context, count):
        results = context.count("<tool_response>")
        return [call("double", number=4) + call("nothing"), call("double", wrong=1), "Done."][min(results, 3) * 2 // 3]

    limits = {"max_completion_length": length, "max_tool_calling_iterations": iterations}
    trls, trained, solved, tasks = [], [], [], kit.tasks(2)
    stock = GRPOTrainer(agent, recording(trls), GRPOConfig(**kit.options(tmp_path, **limits)), tasks, tools=[double])
    ours = kit.murphy(agent, tmp_path, recording(trained), tasks, {"tools": [double]}, **limits)
    contexts = []
    for trainer in (stock, ours):
        contexts.append(set(map(tuple, run(trainer, reply))))
    scripted(reply)
    Solver(agent, recording(solved), tools=[double], **limits)(tasks)
    assert [ids for ids, _ in trained] == [ids for ids, _ in trls] and contexts[0] == contexts[1]
    assert solved == trained[::4] and (length < 600 or trained == trls)


def run(trainer, reply):
    contexts = kit.script(trainer, reply)
    trainer.train()
    return contexts


def test_an_agent_goes_from_training_to_evaluation_and_use(agent, tmp_path, scripted, ledgers):
    same = kit.tasks(4).map(lambda row: {"prompt": [{"role": "user", "content": "Count."}]})
    trainer = kit.murphy(agent, tmp_path, None, same.select([0, 3]), {"environment_factory": Ledger}, **OPTIONS)
    run(trainer, add_one_and_then_two)
    trainer.save_model()
    assert len(ledgers) == 1 + len(read_rollouts(tmp_path)) and all_closed(ledgers)
    assert "close" not in kit.tokenizer().decode(read_rollouts(tmp_path)[0]["prompt_ids"])
    with pytest.raises(ValueError, match=r"trained with tools \(add\)"):
        Solver(tmp_path, kit.always(1.0))

    scripted(add_one_and_then_two)
    first, second = Solver(tmp_path, environment_factory=Ledger)(same.select([1, 2]))
    assert [len(first.attempts), len(second.attempts)] == [1, 2] and first.solved and second.solved
    assert second.attempts[1].steps == ['Call: add({"amount": 2})', "Result: 2"]

    evaluate_model(tmp_path, same, environment_factory=Ledger, rounds=[1, 2], output=tmp_path / "scores.json")
    evaluation = Evaluation.load(tmp_path / "scores.json")
    assert [row["value"] for row in evaluation.scores[:3]] == [0.5, 1, 0.5]  # two rows were trained on
    assert evaluation.benchmarks[0]["tasks"][0]["samples"][0][0]["steps"][1] == "Result: 1" and all_closed(ledgers)


def calls(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "call_7", "type": "function", "function": function}]}


def calling_once(name):
    """Calls a tool with the number that the task ends in, and then repeats its result."""

    def reply(messages):
        last = messages[-1]
        return last["content"] if last["role"] == "tool" else calls(name, number=int(last["content"][-1]))

    return reply


def test_an_endpoint_is_offered_the_tools_and_sent_their_results(endpoint):
    endpoint.reply = calling_once("double")
    (result,) = Solver("m", kit.always(1.0), base_url=endpoint.url, tools=[double])(["Double 4"])
    asking, answering = endpoint.requests
    assert asking["tools"][0]["function"]["parameters"]["required"] == ["number"] and result.completion == "8"
    assert answering["messages"][1]["tool_calls"] == calls("double", number=4)["tool_calls"]
    assert answering["messages"][2] == {"role": "tool", "content": "8", "tool_call_id": "call_7"}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_that_hangs_or_raises_gives_an_error_and_holds_up_no_other_episode(endpoint, is_async):
    def act(number: int) -> float:
        """Acts.

        Args:
            number: Which way.
        """
        return (
            (asyncio.sleep(99) if is_async else threading.Event().wait(99))
            if number == 1
            else 1 / number
            if number < 3
            else sys.exit(3)
        )

    endpoint.reply, graded = calling_once("act"), []
    solver = Solver("m", recording(graded), base_url=endpoint.url, tools=[act], tool_timeout=1.5)
    results = [result.completion for result in solver(["Try 1", "Try 0", "Try 2", "Try 3"])]
    hung = "{'error': 'The tool act did not finish in 1.5 seconds.'}"
    assert (
        results == [hung, "{'error': 'division by zero'}", "0.5", "{'error': 'It exited with the status 3.'}"]
        and graded[-1][1] == hung
    )


def test_in_training_too_other_trees_grow_while_a_tool_waits(agent, tmp_path):
    retried = threading.Event()

    class Slow:
        def reset(self, number, **_):
            self._number = number

        def wait(self) -> bool:
            """Waits."""
            return self._number == 1 or retried.wait(20)

    async def request(group, index):
        context = kit.tokenizer().decode(group.prompt_ids)
        if group.turn == 2:
            retried.set()
        return Generated([*kit.tokenizer().encode("Done." if "<tool_response>" in context else call("wait")), 2], False)

    trainer = streaming(kit.murphy(agent, tmp_path, kit.always(0.0), trainer={"environment_factory": Slow}, **OPTIONS))
    trainer._rollouts.sampler._request = request
    trainer.train()
    assert all("Result: True" in row["completion"] for row in read_rollouts(tmp_path) if row["turn"] == 1)


@pytest.mark.parametrize("where", ["reward", "reset", "endpoint"])
def test_environments_are_closed_after_an_error(endpoint, ledgers, where):
    class Breaking(Ledger):
        def reset(self, number, **row):
            observation = super().reset(number, **row)
            time.sleep(0.1)
            return observation if number or where != "reset" else 1 / 0

    endpoint.reply = lambda _: (404, "Gone.") if where == "endpoint" else "Done."
    solver = Solver("m", lambda **_: 1 / 0, verifier=0, base_url=endpoint.url, environment_factory=Breaking)
    with pytest.raises((ZeroDivisionError, ConnectionError)):
        solver(kit.tasks(3))
    assert all_closed(ledgers)


def test_a_tool_that_needs_the_main_thread_says_so_and_can_have_it(endpoint):
    database = sqlite3.connect(":memory:")

    def ask(number: int) -> str:
        """Asks.

        Args:
            number: What.
        """
        try:
            return database.execute("select ?", (number,)).fetchone()[0]
        except sqlite3.Error as error:
            return str(error)

    endpoint.reply = calling_once("ask")
    with pytest.raises(ValueError, match="tool_timeout=0"):
        Solver("m", kit.always(1.0), base_url=endpoint.url, tools=[ask])(["Ask 3"])
    assert (
        Solver("m", kit.always(1.0), base_url=endpoint.url, tools=[ask], tool_timeout=0)(["Ask 3"])[0].completion == "3"
    )


def test_the_commands_take_an_environment_by_name(agent, tmp_path, scripted, monkeypatch, ledgers):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trl_feedback.cli.launching.Launcher.on_all_ranks", lambda _, words: cli.main(words) == 0)
    monkeypatch.setattr("trl_feedback.cli.launching.Launcher.on_first_rank", lambda _, words: cli.main(words) == 0)
    rows = [{"prompt": "Count.", "number": n, "split": "test" if n in (1, 2) else "train"} for n in range(6)]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    scripted(add_one_and_then_two)
    named = f"--tasks tasks.jsonl --environment_factory {__name__}:Ledger --max_tool_calling_iterations 2"
    assert (
        cli.main(f"probe {agent} {named} --split test --max_completion_length 200 --write_config run.yaml".split()) == 0
    )
    probe = json.loads((tmp_path / "probe.json").read_text())
    assert (probe["first_solve_rate"], probe["repaired_with_feedback"], probe["repaired_by_resampling"]) == (0.5, 1, 0)

    config = {"model_name_or_path": agent, "dataset_name": "tasks.jsonl", "max_completion_length": 200}
    (tmp_path / "run.yaml").write_text(json.dumps(config | {"report_to": "none"}))
    flags = f"--config run.yaml --tasks tasks.jsonl --environment_factory {__name__}:Ledger --seeds 1 --rounds 1 2"
    assert cli.main(f"compare murphy {flags} --max_sampled_tokens 9 --output_dir runs".split()) == 0
    _, trained = json.loads((tmp_path / "runs" / "comparison.json").read_text())["arms"]
    assert trained["solved"]["round 2"]["value"] == 1 and trained["tasks"] == 2 and all_closed(ledgers)
    assert "Count. Reach" in read_rollouts(tmp_path / "runs" / "murphy-seed1")[0]["task"]
