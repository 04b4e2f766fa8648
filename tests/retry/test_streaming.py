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
from trl_feedback.retry.grading import FunctionGrader
from trl_feedback.retry.loop import grow
from trl_feedback.retry.streaming import stream
from trl_feedback.rewards import CodeReward
from trl_feedback.rollouts.tree import Sample, attempts_of, groups_of

from .stand_ins import Counting, Delayed, contexts, planted, render, sample_of, shuffled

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
    grow(expected, Counting(), grader(thirds, slow), expander())
    stream(actual, Delayed(shuffled(seed)), grader(thirds, slow), expander())
    assert shape(actual) == shape(expected)
    assert {group.turn for group in groups_of(actual)} == {1, 2, 3}


def test_a_retry_starts_while_its_sibling_is_still_sampled():
    class Straggling(Delayed):
        def start(self, group, place):
            if group.parent and not self.requests["a/1"].done():
                self.requests["a/1"].set_result(1)
            return super().start(group, place)

    def program(group, seat):
        return Sample(render("x"), f"def f(): return {group.turn}")

    (tree,) = planted("a", size=2)
    tree.task["tests"] = ["assert f() == 2"]
    with CodeReward(workers=1) as reward:
        policy = Straggling(lambda place: None if place == "a/1" else 0, program)
        stream([tree], policy, grader(reward), RetryFailures(contexts(), max_turns=2, retries=1))
    assert [attempt.reward for attempt in attempts_of([tree])] == [0, 0, 1, 1]


def test_a_plain_function_gets_whole_groups_in_order_on_the_callers_thread():
    calls = []

    def plain(prompts, completions, log_extra, **_):
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)  # as math-verify does, which only the main thread may
        calls.append((prompts, completions))
        return thirds(completions, log_extra)

    stream(planted("a", "bc", "def"), Delayed(shuffled(0)), grader(plain))
    for prompts, completions in calls:
        assert set(Counter(prompts).values()) == {3}
        assert completions == [str(len(prompt) + row % 3) for row, prompt in enumerate(prompts)]
    assert sum(len(prompts) for prompts, _ in calls) == 9


def test_a_subclass_of_our_grader_counts_as_a_plain_function():
    class Own(CodeReward):
        pass

    assert [stage.concurrency for stage in grader(CodeReward(workers=2), Own(workers=2)).stages()] == [2, 0]


def test_async_functions_run_at_once():
    meeting = asyncio.Barrier(3)

    async def waits_for_the_others(completions, **_):
        await meeting.wait()
        return [1] * len(completions)

    trees = planted("a", "bc", "def")
    stream(trees, Delayed(shuffled(0)), grader(waits_for_the_others))
    assert len(attempts_of(trees)) == 9


@pytest.mark.parametrize("error", [KeyError("broke"), TimeoutError(), KeyboardInterrupt()])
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

    policy = Delayed(lambda place: 0 if place.startswith("a") else None)
    with pytest.raises(type(error)):
        stream(planted("a", "bc"), policy, grader(endless, broken))
    assert cancelled.wait(10) and all(policy.requests[f"bc/{seat}"].cancelled() for seat in range(3))


def test_a_context_that_the_policy_refuses_leaves_its_parent_a_leaf():
    trees, policy = planted("abc"), Delayed(sample=lambda group, seat: None if group.parent else sample_of(group, seat))
    stream(trees, policy, grader(thirds), RetryFailures(contexts(), max_turns=2))
    assert [attempt.retry for attempt in trees[0].attempts] == [None] * 3


@pytest.mark.parametrize("seed", range(3))
def test_on_a_simulated_clock_it_takes_as_long_as_the_longest_chain(seed):
    world = simulation.World(seed, timeouts=0.03, workers=1000)
    seconds, trees = world.streamed()
    assert seconds.total == pytest.approx(world.longest_chain(trees))
    assert 0 <= seconds.idle_share < 1 and seconds.total < world.lockstep(seats=1000)
