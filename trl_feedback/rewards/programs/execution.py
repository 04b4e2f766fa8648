"""Runs one suite against one program, and says what failed."""

import signal
from dataclasses import dataclass, field

from ...sandbox.client import Outcome, Sandbox, SandboxError
from ...sandbox.limits import MAX_THREADS, Limits
from .outputs import same_output
from .suites import Suite

_MAX_QUOTED = 600


@dataclass
class Result:
    total: int
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    stopped: bool = False  # the program could not go on, so the remaining cases failed without being run


def run_suite(sandbox: Sandbox, code: str, suite: Suite, same_process: bool = False) -> Result:
    """Raises `SandboxError` if the fault is not the program's. Cases that are plain data never share its process."""
    if suite.kind == "stdio":
        return _run_stdio(sandbox, code, suite)
    outcome = sandbox.run_tests(code, suite.job(), same_process and suite.is_code)
    result, running, skipped = Result(len(suite.sources)), None, 0
    for event in outcome.events:
        match event["event"]:
            case "fault":
                raise SandboxError(f"the tests could not run: {event['detail']}")
            case "broken":
                result.failures.append(event["detail"] or _ending(outcome, sandbox.limits))
                result.stopped, result.total = True, max(result.total, result.passed + 1)
            case "total":
                result.total = event["cases"]
            case "begin":
                running = event["source"] or suite.sources[event["case"] % len(suite.sources)]
            case "skipped":
                running, skipped = None, skipped + 1
            case "end" if event["passed"]:
                running, result.passed = None, result.passed + 1
            case "end":
                result.stopped |= not event["detail"]
                detail = event["detail"] or _ending(outcome, sandbox.limits)
                result.failures.append(_failure(event["source"] or running, detail))
                running = None
    result.total = max(result.total - skipped, result.passed, 1)
    if outcome.exceeded in ("disk", "thread"):  # seen only from time to time, so how far the program got is chance
        return Result(result.total, 0, [_ending(outcome, sandbox.limits)], stopped=True)
    if not result.stopped and result.passed + len(result.failures) < result.total:
        result.failures.append(_failure(running, _ending(outcome, sandbox.limits)))
        result.stopped = True
    return result


def _run_stdio(sandbox: Sandbox, code: str, suite: Suite) -> Result:
    result, seconds = Result(len(suite.sources)), 0.0
    for stdin, expected in suite.details["cases"]:
        outcome = sandbox.run_script(code, stdin.replace("\r\n", "\n"), None, True)
        seconds += outcome.seconds
        if outcome.exceeded:
            detail = _ending(outcome, sandbox.limits)
        elif outcome.status != 0:
            detail = outcome.stderr[-2000:].strip() or _ending(outcome, sandbox.limits)
        elif not same_output(outcome.stdout, expected):
            detail = f"Expected output:\n{_quote(expected)}\nActual output:\n{_quote(outcome.stdout) or '(nothing)'}"
        else:
            detail = None
        if detail is None:
            result.passed += 1
        else:
            result.failures.append(f"Input:\n{_quote(stdin)}\n{detail}")
        if outcome.exceeded or seconds > sandbox.limits.total_timeout:
            result.stopped = True
            if not outcome.exceeded and result.passed + len(result.failures) < result.total:
                result.failures.append(f"The tests took more than {sandbox.limits.total_timeout:g} seconds in all.")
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


def _ending(outcome: Outcome, limits: Limits) -> str:
    if outcome.exceeded:
        amounts = {
            "time": f"{limits.timeout:g} seconds",
            "output": f"{limits.output_mb} MB",
            "disk": f"{limits.disk_mb} MB",
            "thread": f"{MAX_THREADS} threads",
        }
        return f"The program exceeded the {outcome.exceeded} limit ({amounts[outcome.exceeded]})."
    if outcome.status < 0 and outcome.status != -signal.SIGKILL:
        return f"The program crashed: {signal.strsignal(-outcome.status)}."
    return "The program exited before it had given its answer."
