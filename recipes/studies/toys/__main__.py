"""Runs the studies of combinations, one seed to a core, and prints a table for each."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from .combinations import STUDIES, run_seed, table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.studies.toys", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES), help="the studies to run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[201, 202, 203, 204, 205])
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", CUDA_VISIBLE_DEVICES="")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as processes:
        for name in args.only:
            print(f"\n{name}\n{table(list(processes.map(run_seed, [name] * len(args.seeds), args.seeds)))}", flush=True)


if __name__ == "__main__":
    main()
