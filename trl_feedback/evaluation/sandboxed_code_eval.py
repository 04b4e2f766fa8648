"""An `evaluate` module. `evaluate.load` runs a copy of this file, so its imports are absolute."""

from collections.abc import Sequence

import datasets
import evaluate

from trl_feedback.evaluation.samples import CodeEval, code_eval

_INPUTS = """
Args:
    predictions: For each task, a list of programs.
    references: For each task, its tests as one text.
    k: The values of k for pass@k. Those above a task's number of programs are left out.
    num_workers: Programs to run at once.
    timeout: Seconds for one test case.
    allow_unisolated: Whether to run programs on a host that cannot isolate them.
Returns:
    pass_at_k: A dict from "pass@k" to its value.
    results: For each task, a list of (completion id, result).
"""


class SandboxedCodeEval(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Unbiased pass@k of Python programs, which are run in trl_feedback's sandbox.",
            citation="Chen et al. 2021, arXiv:2107.03374",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": datasets.Sequence(text), "references": text}),
        )

    def _compute(
        self,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int | None = None,
        timeout: float = 3.0,
        allow_unisolated: bool = False,
    ) -> CodeEval:
        return code_eval(predictions, references, k, num_workers, timeout, allow_unisolated)
