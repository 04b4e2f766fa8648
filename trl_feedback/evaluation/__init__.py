"""Runs a model with feedback outside training: to score it on benchmarks, or with `Solver` to use it."""

from pathlib import Path

from ..results.evaluation import Evaluation
from .run import evaluate_model
from .samples import evaluate_samples

CODE_EVAL = str(Path(__file__).with_name("sandboxed_code_eval.py"))  # for `evaluate.load`

__all__ = ["CODE_EVAL", "Evaluation", "evaluate_model", "evaluate_samples"]
