"""How often `MathReward` and plain math-verify agree with labels that others made.

python -m tests.benchmarks.agreement HARD_VERIFY_MATH.json
"""

import json
import logging
import sys
from pathlib import Path

from math_verify import parse, verify

from tests.public_data import FOLDER as DATA
from trl_feedback.rewards import MathReward


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def labelled_sets(hard_file):
    """Each row is a gold answer, a reply, and whether the reply is right."""
    hard = json.loads(hard_file.read_text())
    yield (
        "HardVerify-Math",
        [
            (row["ground_truth"], f"\\boxed{{{row[key]}}}", key == "fn_output")
            for row in hard
            for key in row
            if "output" in key
        ],
    )
    golds = [row["answer"].rpartition("####")[2].strip() for row in lines(DATA / "gsm8k/test.jsonl")]
    models = zip(golds, lines(DATA / "gsm8k/labelled_solutions_first400.jsonl"), strict=False)
    solutions = [(gold, each) for gold, row in models for each in row.values() if isinstance(each, dict)]
    yield "GSM8K", [(gold, each["solution"], each["is_correct"]) for gold, each in solutions]
    yield "MATH-500", [(row["answer"], row["solution"], True) for row in lines(DATA / "math500/test.jsonl")]


def main(hard_file):
    logging.disable()
    for name, rows in labelled_sets(hard_file):
        golds, replies, labels = zip(*rows, strict=True)
        with MathReward() as reward:
            ours = reward(completions=replies, answer=golds)
        theirs = [verify(parse(f"\\boxed{{{gold}}}"), parse(reply)) for gold, reply, _ in rows]
        for grader, verdicts in (("MathReward", ours), ("math-verify", theirs)):
            accepted = [label for label, verdict in zip(labels, verdicts, strict=True) if verdict]
            right, wrong = (f"{accepted.count(kind)} of {labels.count(kind)}" for kind in (True, False))
            print(f"{name}, {grader}: accepts {right} right answers and {wrong} wrong ones")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
