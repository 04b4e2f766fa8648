"""CodeReward beside human-eval on HumanEval's reference solutions, and its memory over 20,000 programs."""

import itertools
import json
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
from human_eval.data import HUMAN_EVAL, read_problems
from human_eval.execution import check_correctness

from trl_feedback.rewards import CodeReward
from trl_feedback.rewards.programs import suites

from .timing import in_turns

WORKERS = len(os.sched_getaffinity(0))


def timed(run):
    started = time.perf_counter()
    assert all(run()), "a reference solution failed"
    return time.perf_counter() - started


def columns_of_humaneval():
    """Loaded in a child, so that `datasets` does not make this process slower for human-eval to fork."""
    with tempfile.NamedTemporaryFile("r") as file:
        code = "import sys, json, trl_feedback as t\n"
        code += "json.dump(t.load_tasks(sys.argv[1]).to_dict(), open(sys.argv[2], 'w'))"
        subprocess.run([sys.executable, "-c", code, HUMAN_EVAL, file.name], check=True)
        return json.load(file)


def main():
    problems, columns = list(read_problems().values()), columns_of_humaneval()
    reward, unguarded = CodeReward(workers=WORKERS), CodeReward(workers=WORKERS, same_process=True)

    def theirs():
        with ThreadPoolExecutor(WORKERS) as threads:
            return [
                r["passed"] for r in threads.map(lambda p: check_correctness(p, p["canonical_solution"], 3.0), problems)
            ]

    def solutions(reward):
        return reward(completions=[problem["canonical_solution"] for problem in problems], **columns)

    def ours():
        suites._read_source.cache_clear()
        return solutions(reward)

    def trivial():
        programs = [f"def f(): return {number} >= 0" for number in range(len(problems))]
        return reward(completions=programs, tests=[["assert f()"]] * len(programs))

    arms = {
        "CodeReward (target 3x)": ours,
        "With the tests already parsed": partial(solutions, reward),
        "A one-line program with one test": trivial,
        "Tests already parsed, and same_process=True": partial(solutions, unguarded),
    }
    ours()
    theirs_seconds, *seconds = in_turns(5, *(partial(timed, arm) for arm in (theirs, *arms.values())))
    print(f"Workers: {WORKERS}. Isolation: {'; '.join(reward._sandbox.isolation()[0])}")
    print(f"human-eval: {len(problems) / statistics.median(theirs_seconds):.0f} programs per second")
    for name, own in zip(arms, seconds, strict=True):
        ratio = statistics.median(map(operator.truediv, theirs_seconds, own))
        print(f"{name}: {len(problems) / statistics.median(own):.0f} per second, {ratio:.2f}x")

    unguarded.close()
    numbers = itertools.count()
    for done in range(2_000, 20_001, 2_000):
        programs = [f"def f(): return {next(numbers)} >= 0" for _ in range(2_000)]
        assert all(reward(completions=programs, tests=[["assert f()"]] * len(programs)))
        if done in (2_000, 10_000, 20_000):
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            memory = sum(process.memory_info().rss for process in family) / 2**20
            print(f"Memory of caller and workers after {done} programs: {memory:.1f} MB")


if __name__ == "__main__":
    main()
