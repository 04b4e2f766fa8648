"""CodeReward beside human-eval on HumanEval's reference solutions, and its memory over 20,000 programs."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from human_eval.data import HUMAN_EVAL, read_problems
from human_eval.execution import check_correctness

from trl_feedback.rewards import CodeReward
from trl_feedback.rewards.programs import suites

WORKERS = len(os.sched_getaffinity(0))


def timed(run, count):
    started = time.perf_counter()
    assert all(run()), "a reference solution failed"
    return count / (time.perf_counter() - started)


def columns_of_humaneval():
    """Loaded in a child, so that `datasets` does not make this process slower for human-eval to fork."""
    with tempfile.NamedTemporaryFile("r") as file:
        code = "import sys, json, trl_feedback as t\n"
        code += "json.dump(t.load_tasks(sys.argv[1]).to_dict(), open(sys.argv[2], 'w'))"
        subprocess.run([sys.executable, "-c", code, HUMAN_EVAL, file.name], check=True)
        return json.load(file)


def main():
    problems, columns = list(read_problems().values()), columns_of_humaneval()
    reward = CodeReward(workers=WORKERS)

    def theirs():
        with ThreadPoolExecutor(WORKERS) as threads:
            return [
                r["passed"] for r in threads.map(lambda p: check_correctness(p, p["canonical_solution"], 3.0), problems)
            ]

    def ours():
        suites._read_source.cache_clear()
        return reward(completions=[problem["canonical_solution"] for problem in problems], **columns)

    ours()
    rates = [(timed(theirs, len(problems)), timed(ours, len(problems))) for _ in range(5)]
    print(f"Workers: {WORKERS}. Isolation: {'; '.join(reward._sandbox.isolation()[0])}")
    print(
        "Programs per second: human-eval {:.0f}, CodeReward {:.0f}".format(
            *map(statistics.median, zip(*rates, strict=True))
        )
    )
    print(f"Ratio, median of 5: {statistics.median(b / a for a, b in rates):.2f}x (target 3.5x)")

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
