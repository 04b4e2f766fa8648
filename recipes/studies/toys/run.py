"""Runs the studies, one seed to a core, and writes a table and a plot for each."""

import argparse
import json
import multiprocessing
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import transformers

from . import tables
from .combinations import HonestRepairs, NoisyTree, Reading
from .mulferl import Cipher, Dictation
from .murphy import Picking
from .noise import Largest
from .study import Study
from .varl import Countdown

STUDIES: dict[str, type[Study]] = {"murphy": Picking, "mulferl": Cipher, "varl": Countdown, "noise": Largest}
STUDIES |= {
    "critic_and_distillation": Reading,
    "noisy_tree": NoisyTree,
    "varl_retries": HonestRepairs,
    "fco": Dictation,
}
DEVELOPMENT_SEEDS, REPORTED_SEEDS = [0, 1, 2, 3], [201, 202, 203, 204, 205]


def run_seed(name: str, seed: int, tune: bool, arms: list[str] | None) -> dict[str, dict[str, float]]:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    started, study = time.perf_counter(), STUDIES[name](seed)
    results = {tables.WARM_START: study.run(None)}
    for arm in arms or study.rates:
        results |= (
            {f"{arm} at {rate:g}": study.run(arm, rate) for rate in study.grid} if tune else {arm: study.run(arm)}
        )
    print(f"{name}, seed {seed}: {time.perf_counter() - started:.0f} s", flush=True)
    return results


def write(name: str, seeds: list[int], by_seed: list[dict[str, dict[str, float]]], folder: Path, tune: bool) -> None:
    study, stem = STUDIES[name], f"{name}-tuning" if tune else name
    results: tables.Results = defaultdict(lambda: defaultdict(list))
    for arms in by_seed:
        for arm, measures in arms.items():
            for measure, value in measures.items():
                results[arm][measure].append(value)
    findings = "" if tune else "".join(f"- {finding}\n" for finding in study.findings(results))
    heading = f"# {study.title}\n\nMeans over the seeds {', '.join(map(str, seeds))}, with 95% t intervals."
    text = f"{heading}\n\n{tables.table(results)}\n\n{findings}"
    (folder / f"{stem}.md").write_text(text)
    (folder / f"{stem}.json").write_text(json.dumps({"version": 1, "seeds": seeds, "results": results}))
    tables.plot(study.title, results, folder / f"{stem}.png")
    print(f"\n{text}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.studies.run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES), help="the studies to run")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: the reported ones, or with --tune, 0 to 3")
    parser.add_argument("--arms", nargs="+", help="default: all of each study")
    parser.add_argument("--tune", action="store_true", help="run every arm at every learning rate of its grid")
    parser.add_argument("--output", type=Path, default=Path("outputs/studies"))
    args = parser.parse_args()
    seeds = args.seeds or (DEVELOPMENT_SEEDS if args.tune else REPORTED_SEEDS)
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        parser.error(f"the seeds must differ, and be from 0 to 2**32 - 1, but got {seeds}")
    for name in args.only:
        if unknown := set(args.arms or ()) - set(STUDIES[name].rates):
            parser.error(f"{name} has no arm {min(unknown)!r}. Its arms are {list(STUDIES[name].rates)}")
    args.output.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", CUDA_VISIBLE_DEVICES="")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as processes:
        job = partial(run_seed, tune=args.tune, arms=args.arms)
        jobs = {name: [processes.submit(job, name, seed) for seed in seeds] for name in args.only}
        for name, futures in jobs.items():
            write(name, seeds, [future.result() for future in futures], args.output, args.tune)
    print(f"The tables and plots are in {args.output}")


if __name__ == "__main__":
    main()
