"""Runs one suite against one program, and words what failed as feedback."""

import re
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import NamedTuple

from ...sandbox.client import Outcome, Sandbox, SandboxError
from ...sandbox.limits import MAX_TASKS, MAX_THREADS, Limits
from .cases import Case, count_quotable, is_quotable_line
from .suites import Suite

_MAX_QUOTED = 600

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?")
_TOLERANCE = Decimal("1e-6")
_FEWEST_PLACES = 5
_EXACT = Context(prec=60)

_FAILURES_SHOWN = 3
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Failure(NamedTuple):
    """The explanation of why a case failed.

    Attributes:
        case: The case that was running or being set up. It is -1 if the failure tells nothing of any case.
        text: The whole explanation.
        hint: The explanation without the expected value.
        calls: How often the tests had called the program.
        line: The line of the tests that was running, outside any helper.
    """

    case: int
    text: str
    hint: str = ""
    calls: int = 0
    line: int = 0


@dataclass
class Result:
    """The outcome of a program on a suite. Cases are numbered in the order in which they run."""

    cases: list[Case]
    passes: list[int] = field(default_factory=list)
    skips: list[int] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    stopped: bool = False  # the program could not go on, so the remaining cases failed without being run

    @property
    def total(self) -> int:
        counted = len(self.cases) - len(self.skips)
        return max(counted, len(self.passes) + bool(self.failures))


def run_suite(sandbox: Sandbox, code: str, suite: Suite, same_process: bool = False) -> Result:
    """Run a program against a suite.

    Raises `SandboxError` if the fault is not the program's. Cases that are plain data never share its process.
    """
    if suite.kind == "stdio":
        return run_stdio(lambda stdin: sandbox.run_script(code, stdin, None, True), suite, sandbox.limits)
    outcome = sandbox.run_tests(code, suite.job(), same_process and suite.is_code)
    result, ending = Result(suite.cases), _why_it_ended(outcome, sandbox.limits)
    index, running = -1, None
    for event in outcome.events:
        match event["event"]:
            case "fault":
                raise SandboxError(f"the tests could not run: {event['detail']}")
            case "collected":
                result.cases = [suite.collected_case(*item) for item in event["items"]]
            case "loaded":
                index = 0
            case "begin":
                index = event["case"]
                running = event["source"] or suite.cases[index % len(suite.cases)].source
            case "skipped":
                result.skips.append(index)
                index, running = index + 1, None
            case "passed":
                result.passes.append(index)
                index, running = index + 1, None
            case "failed" | "broken":
                text = _failure(event.get("source") or running, event["detail"] or ending)
                hint = event.get("hint", "") if event["detail"] else ending
                result.failures.append(Failure(index, text, hint, event.get("calls", 0), event.get("line", 0)))
                result.stopped |= event["event"] == "broken" or not event["detail"]
                index, running = index + 1, None
    if outcome.exceeded in ("disk", "thread"):  # seen only from time to time, so how far the program got is chance
        return Result(result.cases, failures=[Failure(-1, ending)], stopped=True)
    if not result.stopped and len(result.passes) + len(result.failures) < max(result.total, 1):
        result.failures.append(Failure(index, _failure(running, ending), ending))
        result.stopped = True
    return result


def run_stdio(run: Callable[[str], Outcome], suite: Suite, limits: Limits) -> Result:
    """Give a program each case's input, and compare its output here, outside the sandbox."""
    result, seconds = Result(suite.cases), 0.0
    for index, (stdin, expected) in enumerate(suite.details["cases"]):
        if seconds > limits.total_timeout:
            text = f"The tests took more than {limits.total_timeout:g} seconds in all."
            result.failures.append(Failure(index, text))
            result.stopped = True
            break
        outcome = run(stdin.replace("\r\n", "\n"))
        seconds += outcome.seconds
        given, wanted = f"Input:\n{_quote(stdin)}\n", ""
        if outcome.exceeded or outcome.status != 0:
            detail = why_it_failed(outcome, outcome.stderr[-2000:].strip(), limits)
        elif _same_output(outcome.stdout, expected):
            result.passes.append(index)
            continue
        else:
            wanted = f"Expected output:\n{_quote(expected)}\n"
            detail = f"Actual output:\n{_quote(outcome.stdout) or '(nothing)'}"
        result.failures.append(Failure(index, given + wanted + detail, given + detail))
        if outcome.exceeded:
            result.stopped = True
            break
    return result


def _failure(source: str | None, detail: str) -> str:
    if not source:
        return detail
    call, _, rest = detail.partition("\n")
    repeats_source = call.startswith("Call: ") and _bare(call[6:]) in _bare(source)
    return f"Failed: {_quote(source)}\n{rest if repeats_source else detail}"


def _bare(code: str) -> str:
    return code.replace('"', "'").replace(" ", "")


def _quote(text: str) -> str:
    text = text.strip()
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def why_it_failed(outcome: Outcome, said: str, limits: Limits) -> str:
    """Say why a program or its build failed: by the limit that it exceeded, what it `said`, or else how it ended."""
    if outcome.exceeded or (outcome.status < 0 and not said):
        return _why_it_ended(outcome, limits)
    return said or f"The program exited with status {outcome.status}."


def _why_it_ended(outcome: Outcome, limits: Limits) -> str:
    """Say why a program ended before its tests did."""
    if outcome.exceeded:
        amounts = {
            "time": f"{limits.timeout:g} seconds",
            "output": f"{limits.output_mb} MB",
            "disk": f"{limits.disk_mb} MB",
            "thread": f"{MAX_THREADS} threads",
            "memory": f"{limits.memory_mb} MB",
            "process": f"{MAX_TASKS} processes and threads",
        }
        return f"The program exceeded the {outcome.exceeded} limit ({amounts[outcome.exceeded]})."
    if outcome.status < 0 and outcome.status != -signal.SIGKILL:
        return f"The program crashed: {signal.strsignal(-outcome.status)}."
    return "The program exited before it had given its answer."


def _same_output(actual: str, expected: str) -> bool:
    """Whether a program printed what it should, line by line and word by word, ignoring blank lines and spacing.

    A word that is expected as a decimal may be off by 1e-6, absolutely or relatively, but always by less than a half.
    Either of the two may also be the other one rounded to five decimals or more. An expected integer must be exact,
    unless the program prints a decimal.
    """
    found, wanted = ([words for line in text.splitlines() if (words := line.split())] for text in (actual, expected))
    if found == wanted:
        return True
    if list(map(len, found)) != list(map(len, wanted)):
        return False
    return all(all(map(_same_word, line, other)) for line, other in zip(found, wanted, strict=True))


def _same_word(actual: str, expected: str) -> bool:
    if actual == expected:
        return True
    if max(len(actual), len(expected)) > 400 or not (_NUMBER.fullmatch(actual) and _NUMBER.fullmatch(expected)):
        return False
    error = abs(_EXACT.subtract(Decimal(actual), Decimal(expected)))
    if expected.lstrip("+-").isdigit():
        return not actual.lstrip("+-").isdigit() and error <= _TOLERANCE  # 3.0, but not 03
    places = max(min(-int(Decimal(word).as_tuple().exponent) for word in (actual, expected)), _FEWEST_PLACES)
    is_rounded = error <= Decimal("0.5").scaleb(-places)
    return is_rounded or (error <= _TOLERANCE * max(abs(Decimal(expected)), Decimal(1)) and error < Decimal("0.5"))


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
    if failure.hint and is_about_one_input:
        return f"A test failed. What it expects is not shown.\n\n{failure.hint}"
    return ""
