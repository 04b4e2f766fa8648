"""What the loop does with an expander's mistakes, with timeouts, and with a sampler that has died."""

import asyncio
import gc
import threading
import weakref
from types import SimpleNamespace

import pytest

from tests import kit
from tests.streams import streaming
from trl_feedback import read_rollouts
from trl_feedback.generation.vllm_engine import RunningEngine
from trl_feedback.parts import Card, FeedbackConfig, FeedbackTrainer, Method
from trl_feedback.rollouts import awaiting
from trl_feedback.rollouts.batching import Batcher
from trl_feedback.rollouts.loop import grow
from trl_feedback.rollouts.scheduling import current_run, gather, run
from trl_feedback.rollouts.tree import NO_IDS, Grade, Group, Sample


class Failing:
    async def sample(self, group, index):
        return Sample(NO_IDS, "wrong")

    async def grade(self, row):
        return Grade((0.0,))


def grow_with(lockstep, **expander):
    grow([Group({}, "task", NO_IDS)], Failing(), Failing(), SimpleNamespace(**expander), lockstep=lockstep)


@pytest.mark.parametrize("lockstep", [False, True])
def test_a_misspelt_scope_is_refused(lockstep):
    with pytest.raises(ValueError, match="waits_for must be one of"):
        grow_with(lockstep, waits_for="groups", expand=lambda attempts: [])


@pytest.mark.parametrize("lockstep", [False, True])
@pytest.mark.parametrize("parents", [lambda attempt: [None], lambda attempt: [attempt, attempt]], ids=["none", "same"])
def test_groups_that_the_tree_would_lose_are_refused(lockstep, parents):
    def expand(attempts):
        return [Group({}, "again", NO_IDS, parent) for parent in parents(attempts[0])]

    with pytest.raises(ValueError, match="a parent of its own"):
        grow_with(lockstep, expand=expand)


def test_one_requests_timeout_leaves_the_others_their_call():
    has_given_up = threading.Event()

    def doubled(items):
        assert has_given_up.wait(60)
        return [2 * item for item in items]

    async def impatient():
        try:
            async with asyncio.timeout(0.01):
                return await batcher.one(1)
        except TimeoutError:
            has_given_up.set()

    batcher = Batcher(doubled, in_background=True)
    assert run(gather([impatient(), batcher.one(2)])) == [None, 4]


def test_a_call_that_gives_too_few_results_fails_and_keeps_nobody_waiting():
    batcher = Batcher(lambda items: items[1:])
    with pytest.raises(ValueError, match="shorter"):
        run(asyncio.wait_for(gather([batcher.one(1), batcher.one(2)]), 60))


def test_a_batcher_keeps_nothing_of_a_run_that_has_ended():
    batcher = Batcher(list)

    async def ask():
        return await batcher.one(1), weakref.ref(current_run.get())

    result, ended = run(ask())
    run(ask())  # by its end, the first run's thread has gone
    gc.collect()
    assert (result, ended()) == (1, None)


def test_an_engine_that_has_died_fails_every_later_request(monkeypatch):
    def die():
        raise RuntimeError("out of memory")

    monkeypatch.setattr(awaiting, "current_device", lambda: die)
    engine = RunningEngine(SimpleNamespace(llm_engine=None))
    with engine.running():
        for _ in range(2):
            assert "out of memory" in str(engine.start(NO_IDS, None).exception(timeout=10))


class Repeats:
    """Samples each first attempt's context again, with a limit that differs from group to group."""

    waits_for = "attempt"

    def __init__(self, prompts):
        self.prompts = prompts

    def expand(self, attempts):
        groups = []
        for attempt in attempts:
            if attempt.group.turn == 1:
                groups.append(Group.retrying(attempt, attempt.prompt, self.prompts.render(attempt.prompt), 2))
                groups[-1].max_tokens = 1 + attempt.sample.index
        return groups


class RepeatConfig(FeedbackConfig):
    def turn_widths(self, group_size):
        return [group_size, 2 * group_size]


class RepeatTrainer(FeedbackTrainer):
    config_class = RepeatConfig
    card = Card("Repeat", tag="repeat")

    def method(self, toolkit):
        return Method(Repeats(toolkit.prompts))


def test_in_lockstep_each_group_keeps_its_own_limit(tiny, tmp_path, capsys):
    RepeatTrainer(tiny, kit.verifier, RepeatConfig(**kit.options(tmp_path)), kit.tasks()).train()
    rows = read_rollouts(tmp_path)
    limits = {row["id"]: 1 + place % 4 for place, row in enumerate(row for row in rows if row["turn"] == 1)}
    lengths = [(len(row["completion_ids"]), limits[row["parent"]]) for row in rows if row["turn"] == 2]
    assert all(length <= limit for length, limit in lengths) and max(lengths)[0] > 1
    assert "To cap it" not in capsys.readouterr().out  # this config has no option that would


def test_an_expander_of_ones_own_streams(tiny, tmp_path):
    trainer = streaming(RepeatTrainer(tiny, kit.verifier, RepeatConfig(**kit.options(tmp_path)), kit.tasks()))
    trainer.train()
    turns = list(read_rollouts(tmp_path)["turn"])
    assert turns.count(2) == 2 * turns.count(1) and kit.last_log(trainer)["sampling/streamed"] == 1
