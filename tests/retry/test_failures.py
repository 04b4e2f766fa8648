import subprocess
import sys

from trl_feedback.retry.failures import NO_ROOM, RetryFailures
from trl_feedback.rollouts.batching import BatchGrader
from trl_feedback.rollouts.loop import grow
from trl_feedback.rollouts.tree import Grade, attempts_of

from .stand_ins import Counting, contexts, planted


def grown(expander, sampler=None, grader=None):
    (tree,) = planted("abc")
    grow([tree], sampler or Counting(), grader or Counting(), expander, lockstep=True)
    return tree


def test_each_failure_is_retried_on_its_own_feedback_and_a_turn_is_one_batch():
    both = Counting()
    tree = grown(RetryFailures(contexts(), max_turns=3, retries=2), both)
    assert [(attempt.text, len(attempt.children)) for attempt in tree.attempts] == [("3", 0), ("4", 2), ("5", 2)]
    assert tree.attempts[2].retry.prompt == "abc5\n\nnot 5\n\n"
    assert tree.attempts[2].children[0].retry.prompt == "abc5\n\nnot 5\n\n13\n\nnot 13\n\n"
    assert both.turns == [1, 2, 4]


def test_without_an_expander_there_is_one_turn():
    assert len(attempts_of([grown(None)])) == 3


def test_a_failure_with_no_room_for_a_retry_says_so():
    tree = grown(RetryFailures(contexts(limit=4), max_turns=2))
    assert [(attempt.retry, attempt.not_retried) for attempt in tree.attempts] == [(None, ""), *[(None, NO_ROOM)] * 2]


def test_an_unscorable_attempt_is_not_retried():
    grader = BatchGrader(lambda rows: [Grade((None,)) for _ in rows])
    assert len(attempts_of([grown(RetryFailures(contexts(), max_turns=2), grader=grader)])) == 3


def test_it_imports_neither_torch_nor_trl():
    code = "import sys, tests.retry.stand_ins, trl_feedback.retry.failures, trl_feedback.rewards.grader; "
    code += "assert not {'torch', 'trl', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
