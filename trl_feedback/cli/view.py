"""Write one web page with the curves and logged trees of one or more runs."""

import argparse
from pathlib import Path

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="run", help="a run's output_dir, or a folder of runs; they may still be training"
    )
    options.add(parser, "output", "the page to write (default: report.html)", default="report.html")
    options.add(
        parser, "steps", "show only these steps' trees", type=options.positive, nargs=2, metavar=("FIRST", "LAST")
    )


def run(args: argparse.Namespace) -> int:
    from .report.page import render
    from .report.runs import MAX_TREE_BYTES, read_runs

    output = Path(args.output)
    if output.is_dir() or (output.exists() and output.suffix.lower() not in (".html", ".htm")):
        raise ValueError(f"--output {output} is a folder, or a file that is not a web page. Name another.")
    steps = range(args.steps[0], args.steps[1] + 1) if args.steps else None
    runs = read_runs([Path(folder) for folder in args.runs], steps)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(render(runs), encoding="utf-8")
    attempts = sum(len(tree["attempts"]) for run in runs for tree in run["trees"])
    print(f"Wrote {output}, with {attempts:,} attempts. It opens in a browser, with no server.")
    for run in runs:
        if len(run["trees"]) < run["logged_trees"]:
            name, cap = options.printable(run["name"]), MAX_TREE_BYTES // 2**20
            print(
                f"It holds {len(run['trees']):,} of the {run['logged_trees']:,} trees of {name}. A page is capped at "
                f"{cap} MiB of trees, and --steps FIRST LAST chooses among them."
            )
    return 0
