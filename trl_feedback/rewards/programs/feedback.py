"""Words the results of a program's tests as feedback."""

import re
from collections.abc import Sequence

from .cases import Case, count_quotable, is_quotable_line
from .execution import Result

_FAILURES_SHOWN = 3
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def feedback(result: Result, hidden: Sequence[Case], prompt: str | None) -> str:
    """Feedback on a program that failed. Of a withheld or hidden case, it says only that one failed.

    With no `prompt`, no case of `result` is withheld.
    """
    if prompt is None or not result.cases:
        quotable, failures = len(result.cases), result.failures
    else:
        quotable = count_quotable(result.cases, hidden, prompt)
        failures = [failure for failure in result.failures if failure.case < quotable]
    total = quotable - sum(index < quotable for index in result.skips)
    if failures:
        passed = sum(index < quotable for index in result.passes)
        heading = f"{passed} of {total} tests passed." if total else "No test passed."
        texts = list(dict.fromkeys(failure.text for failure in failures))[:_FAILURES_SHOWN]
        return _ADDRESS.sub("", "\n\n".join([heading, *texts]))
    if total:
        return "The visible tests passed, but a hidden test failed."
    return _ADDRESS.sub("", _about_the_first_case(result, prompt or "")) or "A hidden test failed."


def _about_the_first_case(result: Result, prompt: str) -> str:
    """What can be said where no case is quotable as a whole: an early assertion, or an input without its result."""
    if not result.failures or result.failures[0].case != 0:
        return ""
    failure, case = result.failures[0], result.cases[0]
    if is_quotable_line(case, failure.line, prompt):
        return f"A test failed.\n\n{failure.text}"
    is_about_one_input = failure.calls <= 1 or (result.total == 1 and case.is_single)
    return (
        f"A test failed. What it expects is not shown.\n\n{failure.hint}" if failure.hint and is_about_one_input else ""
    )
