import asyncio
import signal
import threading
import time
from collections import Counter

import pytest

from tests.benchmarks import simulation
from trl_feedback import Verdict
from trl_feedback.retry.critic import Critic, FeedbackSource
from trl_feedback.retry.failures import RetryFailures
from trl_feedback.rewards import CodeReward
from trl_feedback.rewards.grader import FunctionGrader
from trl_feedback.rollouts.batching import BatchGrader
from trl_feedback.rollouts.loop import ContextTooLong, grow
from trl_feedback.rollouts.tree import Group, Sample, attempts_of, groups_of

from .stand_ins import Counting, Delayed, contexts, grade_of, planted, render, sample_of, shuffled

pytestmark = pytest.mark.timeout(60)


def thirds(completions, log_extra, **_):
    log_extra("length", list(map(len, completions)))
    return [Verdict(int(text) % 3 == 0, f"not {text}") for text in completions]


def grader(*functions):
    return FunctionGrader(functions, [f"f{index}" for index in range(len(functions))])


def shape(trees):
    return [(a.group.prompt, a.text, a.grade, a.feedback, a.not_retried, len(a.children)) for a in attempts_of(trees)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("budget", [None, 1])
@pytest.mark.parametrize("has_critic", [False, True])
def test_the_trees_are_those_of_lockstep_in_whatever_order_things_end(seed, budget, has_critic):
    async def slow(completions, **_):
        await asyncio.sleep(shuffled(seed)(completions))
        return [len(text) / 10 for text in completions]

    def advise(completions, **_):
        time.sleep(shuffled(seed)(completions) / 10)
        return [f"Avoid {text}." for (text,) in completions]

    def expander():
        critic = Critic(FeedbackSource(advise), None, 3) if has_critic else None
        return RetryFailures(contexts(limit=45), max_turns=3, retries=2, budget=budget, critic=critic)

    expected, actual = planted("a", "bc", "def" * 14), planted("a", "bc", "def" * 14)
    grow(expected, Counting(), grader(thirds, slow), expander(), lockstep=True)
    grow(actual, Delayed(shuffled(seed)), grader(thirds, slow), expander())
    assert shape(actual) == shape(expected)
    assert {group.turn for group in groups_of(actual)} == {1, 2, 3}


def test_attempts_keep_their_order_when_the_last_is_graded_first():
    graded = []

    def singly(rows):
        graded.extend(row.sample.index for row in rows)
        return list(map(grade_of, rows))

    (tree,) = planted("abc")
    grow([tree], Delayed(lambda place: 0.1 * (2 - int(place[-1]))), BatchGrader(singly, concurrency=1))
    assert graded == [2, 1, 0] and [attempt.text for attempt in tree.attempts] == ["3", "4", "5"]


def test_a_budget_holds_for_a_whole_turn_although_one_critique_is_late():
    async def critic(completions, **_):
        await asyncio.sleep(0.3 if completions == [["2"]] else 0)
        return ["Again."]

    def never_solved(completions, **_):
        return [Verdict(0, f"not {text}") for text in completions]

    (tree,), late = planted("a", size=2), Critic(FeedbackSource(critic), None, 3)
    grow([tree], Delayed(), grader(never_solved), RetryFailures(contexts(), max_turns=3, budget=2, critic=late))
    assert Counter(group.turn for group in groups_of([tree])) == {1: 1, 2: 2, 3: 2}


@pytest.mark.parametrize("lockstep", [False, True])
def test_a_plain_expander_is_written_once_and_gets_whole_turns_on_the_callers_thread(lockstep):
    class RetryTheLast:
        def expand(self, attempts):
            calls.append((len(attempts), threading.current_thread()))
            lasts = {attempt.group: attempt for attempt in attempts if attempt.group.turn == 1}
            return [Group.retrying(last, "again", render("again"), 2) for last in lasts.values()]

    calls, trees = [], planted("a", "bc")
    grow(trees, Counting() if lockstep else Delayed(shuffled(0)), Counting(), RetryTheLast(), lockstep=lockstep)
    assert [len(attempt.children) for tree in trees for attempt in tree.attempts] == [0, 0, 2] * 2
    assert sorted(size for size, _ in calls) == ([4, 6] if lockstep else [2, 2, 3, 3])
    assert {thread for _, thread in calls} == {threading.current_thread()}


def test_in_lockstep_a_turn_of_unequal_groups_is_one_batch_in_order():
    calls, trees = [], [*planted("a", size=1), *planted("bc", size=3), *planted("def", size=1)]

    def reward(completions, log_extra, **_):
        calls.append(completions)
        return thirds(completions, log_extra)

    grow(trees, Counting(), grader(reward), lockstep=True)
    assert calls == [["1", "2", "3", "4", "3"]]


def test_it_runs_inside_an_event_loop_and_a_reward_may_run_its_own():
    def own_loop(completions, **_):
        return asyncio.run(asyncio.sleep(0, [1] * len(completions)))

    async def notebook_cell():
        grow(trees[:1], Delayed(), grader(thirds))

    trees = planted("a", "bc")
    asyncio.run(notebook_cell())
    grow(trees[1:], Delayed(), grader(own_loop))
    assert [attempt.reward for attempt in attempts_of(trees)] == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(("error", "raised"), [(StopIteration, RuntimeError), (SystemExit, SystemExit)])
def test_any_error_on_a_graders_thread_ends_the_run(error, raised):
    def broken(rows):
        raise error

    with pytest.raises(raised):
        grow(planted("a"), Delayed(), BatchGrader(broken, concurrency=2))


def test_a_retry_starts_while_its_sibling_is_still_sampled():
    class Straggling(Delayed):
        async def sample(self, group, index):
            if group.parent:
                self.end(self.requests["a/1"])
            return await super().sample(group, index)

    def program(group, index):
        return Sample(render("x"), f"def f(): return {group.turn}")

    (tree,) = planted("a", size=2)
    tree.task["tests"] = ["assert f() == 2"]
    with CodeReward(workers=1) as reward:
        sampler = Straggling(lambda place: None if place == "a/1" else 0, program)
        grow([tree], sampler, grader(reward), RetryFailures(contexts(), max_turns=2, retries=1))
    assert [attempt.reward for attempt in attempts_of([tree])] == [0, 0, 1, 1]


def test_a_plain_function_gets_whole_groups_in_order_on_the_callers_thread():
    calls = []

    def plain(prompts, completions, log_extra, **_):
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)  # as math-verify does, which only the main thread may
        calls.append((prompts, completions))
        return thirds(completions, log_extra)

    grow(planted("a", "bc", "def"), Delayed(shuffled(0)), grader(plain))
    for prompts, completions in calls:
        assert set(Counter(prompts).values()) == {3}
        assert completions == [str(len(prompt) + row % 3) for row, prompt in enumerate(prompts)]
    assert sum(len(prompts) for prompts, _ in calls) == 9


def test_a_subclass_of_our_grader_counts_as_a_plain_function():
    class Own(CodeReward):
        def __call__(self, completions, **_):
            calls.append((len(completions), threading.current_thread()))
            return [0] * len(completions)

    calls = []
    grow(planted("a"), Delayed(shuffled(0)), grader(Own(workers=2)))
    assert calls == [(3, threading.current_thread())]


def test_async_functions_run_at_once():
    meeting = asyncio.Barrier(3)

    async def waits_for_the_others(completions, **_):
        await meeting.wait()
        return [1] * len(completions)

    trees = planted("a", "bc", "def")
    grow(trees, Delayed(shuffled(0)), grader(waits_for_the_others))
    assert len(attempts_of(trees)) == 9


@pytest.mark.parametrize("error", [KeyError("broke"), TimeoutError(), KeyboardInterrupt(), SystemExit(3)])
def test_an_error_cancels_what_is_in_flight(error):
    started, cancelled = threading.Event(), threading.Event()

    async def endless(**_):
        started.set()
        try:
            await asyncio.sleep(1000)
        finally:
            cancelled.set()

    def broken(**_):
        started.wait()
        raise error

    sampler = Delayed(lambda place: 0 if place.startswith("a") else None)
    with pytest.raises(type(error)):
        grow(planted("a", "bc"), sampler, grader(endless, broken))
    assert cancelled.wait(10) and all(sampler.requests[f"bc/{index}"].cancelled() for index in range(3))


def test_a_context_that_the_sampler_refuses_leaves_its_parent_a_leaf():
    def refusing(group, index):
        if group.parent:
            raise ContextTooLong
        return sample_of(group, index)

    trees, sampler = planted("abc"), Delayed(sample=refusing)
    grow(trees, sampler, grader(thirds), RetryFailures(contexts(), max_turns=2))
    assert [attempt.retry for attempt in trees[0].attempts] == [None] * 3


@pytest.mark.parametrize("seed", range(3))
def test_on_a_simulated_clock_it_takes_as_long_as_the_longest_chain(seed):
    world = simulation.World(seed, timeouts=0.03, workers=1000)
    steps, trees = world.run(sequences=1000)
    assert steps == pytest.approx(world.longest_chain(trees)) and steps < world.run(1000, lockstep=True)[0]
