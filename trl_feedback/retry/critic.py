"""Asks a feedback provider about failures, once for each across all ranks, and keeps count of its faults."""

import copy
import inspect
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from ..records import Record
from ..rewards.calling import Timer, columns_of
from ..rewards.leaks import Secrets
from ..rollouts.awaiting import concurrency_of, is_async, resolve
from ..rollouts.batching import Batcher
from ..rollouts.ranks import ALONE, Ranks
from ..rollouts.scheduling import gather, in_lockstep, on_caller, on_loop, result_of, start_thread
from ..rollouts.tree import Attempt
from ..rollouts.watchdog import watching
from ..text.quoting import Conversation, Replies
from .providers import CriticFeedback, VerifierFeedback

logger = logging.getLogger(__name__)

Failures: TypeAlias = Sequence[Attempt]  # that get one critique, and one retry, together
Critiques: TypeAlias = list[str | None]
Provider: TypeAlias = Callable[..., Sequence[str | None] | Awaitable[Sequence[str | None]]]
AskPolicy: TypeAlias = Callable[[Sequence[Conversation]], Awaitable[Replies]]
MISSING, LEAKED = "missing", "leaked"


@dataclass
class _Call:
    """What came of one call of the provider."""

    turn: int
    cases: int
    has_critique: bool = False
    error: str = ""
    metrics: Counter[str] = field(default_factory=Counter)

    def log_metric(self, name: str, value: float) -> None:
        self.metrics.update({name: value})


class FeedbackSource:
    """A provider, and what is remembered of it from batch to batch."""

    def __init__(self, provider: Provider) -> None:
        if not callable(provider):
            raise TypeError(f"feedback_provider must be callable, but got {provider!r:.100}.")
        kinds = [parameter.kind for parameter in inspect.signature(provider).parameters.values()]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            raise TypeError("feedback_provider must accept **kwargs, as a reward function does. Add **kwargs to it.")
        self.provider = provider
        self._has_warned_of_silence = False
        self._failures_in_a_row = 0

    def settle(self, calls: Sequence[_Call], max_failures: int, may_warn: bool) -> None:
        """Count one turn's calls, and raise once the provider has failed `max_failures` turns in a row."""
        errors = sorted(call.error for call in calls if call.error)
        is_silent = not any(call.has_critique for call in calls)
        if is_silent and isinstance(self.provider, CriticFeedback) and not errors:
            errors.append("every critique was empty, or cut short while thinking")
        if not is_silent:
            self._failures_in_a_row = 0
        elif errors:  # silence without an error is not a failure
            self._failures_in_a_row += 1
        if errors and self._failures_in_a_row >= max_failures:
            raise RuntimeError(
                f"The feedback provider failed {self._failures_in_a_row} times in a row. Cause: {errors[-1]}"
            )
        if errors and may_warn:
            logger.warning(f"The feedback provider failed, so these failures get no critique: {errors[-1]}")
        elif is_silent and may_warn and not self._has_warned_of_silence:
            self._has_warned_of_silence = True
            logger.warning(
                "The feedback provider gave nothing for any failed group. If the verifier returns plain numbers, pass "
                "a feedback_provider, such as trl_feedback.mulferl.CriticFeedback()."
            )

    def state_dict(self, checkpoint: Path) -> Record:
        return {"provider_failures_in_a_row": self._failures_in_a_row}

    def load_state_dict(self, state: Record, checkpoint: Path) -> None:
        self._failures_in_a_row = state.get("provider_failures_in_a_row", 0)


@dataclass
class Critic:
    """A provider's work on one batch. An expander awaits `ask`, and the trainer calls `settle` after the batch."""

    source: FeedbackSource
    ask_policy: AskPolicy
    max_failures: int
    ranks: Ranks = ALONE
    trainer_state: object = None
    timed: Timer = nullcontext
    metrics: Counter[str] = field(default_factory=lambda: Counter({"feedback/requested": 0}))
    _calls: list[_Call] = field(default_factory=list)  # of this rank

    async def ask(self, cases: Sequence[Failures]) -> Critiques:
        """One critique for each case, or `None` where the provider gave none."""
        if not cases:
            return []
        if not in_lockstep():
            return await gather(self._batcher.one(case, case[0].group.turn) for case in cases)
        with self.timed("grading"):
            if not self._is_the_policy:
                return on_caller(lambda: self.ranks.map(lambda mine: resolve(self._call(mine)), cases))
            # Sampling is itself a collective. So every rank asks about every case, and only the first counts it.
            critiques = await result_of(start_thread(lambda: resolve(self._call(cases))))
            if self.ranks.index != 0:
                self._calls.clear()
            return critiques

    def settle(self) -> None:
        """Add up all ranks' calls, and raise if the provider keeps failing. A collective."""
        calls = self.ranks.concatenate(self._calls)
        for call in calls:
            self.metrics.update(call.metrics, **{"feedback/requested": call.cases})
        for turn in sorted({call.turn for call in calls}):
            self.source.settle([call for call in calls if call.turn == turn], self.max_failures, self.ranks.index == 0)

    @cached_property
    def _batcher(self) -> Batcher[Failures, str | None]:
        provider = self.source.provider
        is_slow = not is_async(provider) and type(provider) is not VerifierFeedback
        return Batcher(self._call, concurrency_of(provider), is_async(provider), in_background=is_slow)

    @property
    def _is_the_policy(self) -> bool:
        return isinstance(self.source.provider, CriticFeedback) and self.source.provider.chat is None

    def _policy_chat(self, conversations: Sequence[Conversation]) -> Replies:
        async def replies() -> Replies:
            return await self.ask_policy(conversations)

        return on_loop(replies())

    def _call(self, cases: Sequence[Failures]) -> Critiques | Awaitable[Critiques]:
        """Call the provider. Its own error costs the cases their critiques, but one in sampling is raised."""
        call, provider = _Call(cases[0][0].group.turn, len(cases)), self.source.provider
        self._calls.append(call)
        if self._is_the_policy:
            return _checked(resolve(provider(**_arguments(cases), policy_chat=self._policy_chat)), call)

        async def later(output: Awaitable[Sequence[str | None]]) -> Critiques:
            try:
                with watching("The feedback provider"):
                    texts = await output
            except Exception as error:
                return _failed(error, call)
            return _checked(texts, call)

        try:
            with watching("The feedback provider"):
                output = provider(**_arguments(cases), trainer_state=self.trainer_state, log_metric=call.log_metric)
        except Exception as error:
            return _failed(error, call)
        return later(output) if isinstance(output, Awaitable) else _checked(output, call)


def fault_in(critique: str | None, failure: Attempt, answer_column: str) -> str:
    """Why a provider's text cannot be shown, or the empty string if it can."""
    if critique is None:
        return LEAKED if failure.leaked else MISSING
    return LEAKED if Secrets.of(failure, answer_column).are_in(critique) else ""


def _failed(error: Exception, call: _Call) -> Critiques:
    call.error = f"{type(error).__name__}: {error}"
    return [None] * call.cases


def _checked(output: Sequence[str | None], call: _Call) -> Critiques:
    is_list = isinstance(output, list | tuple) and all(isinstance(text, str | None) for text in output)
    if not is_list or len(output) != call.cases:
        raise ValueError(
            f"feedback_provider must return a string or None for each of the {call.cases} failed groups, but gave "
            f"{output!r:.200}."
        )
    critiques = [(text or "").encode(errors="replace").decode().strip() or None for text in output]
    call.has_critique = any(critiques)
    return critiques


def _arguments(cases: Sequence[Failures]) -> dict[str, object]:
    return {
        **columns_of([case[0].task for case in cases]),
        "prompts": [copy.deepcopy(case[0].task["prompt"]) for case in cases],
        "completions": [[copy.deepcopy(failure.completion) for failure in case] for case in cases],
        "verifier_feedback": [[failure.grade.feedback for failure in case] for case in cases],
    }
