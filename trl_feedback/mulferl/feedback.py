"""Asks the provider about failed groups, once for each across all ranks, and keeps count of its failures."""

import copy
import inspect
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from ..engine.method import State, Toolkit
from ..rewards.calling import columns_of
from ..rollouts.tree import Group
from ..support.awaiting import resolve
from ..support.records import Column
from .providers import CriticFeedback

logger = logging.getLogger(__name__)

Provider: TypeAlias = Callable[..., Sequence[str | None] | Awaitable[Sequence[str | None]]]


@dataclass
class Replies:
    texts: list[str | None] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    metrics: Counter[str] = field(default_factory=Counter)

    def extend(self, other: "Replies") -> None:
        self.texts += other.texts
        self.errors += other.errors
        self.metrics.update(other.metrics)


class FeedbackSource:
    def __init__(self, provider: Provider) -> None:
        if not callable(provider):
            raise TypeError(f"feedback_provider must be callable, but got {provider!r:.100}.")
        kinds = [parameter.kind for parameter in inspect.signature(provider).parameters.values()]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            raise TypeError("feedback_provider must accept **kwargs, as a reward function does. Add **kwargs to it.")
        self.provider = provider
        self._has_warned_of_silence = False
        self._failures_in_a_row = 0

    def ask(self, groups: Sequence[Group], kit: Toolkit, max_failures: int) -> Replies:
        """A collective. Raises once the provider has failed `max_failures` rounds in a row."""
        with kit.timed("grading"):
            replies = self._collect(groups, kit)
        is_silent = not any(replies.texts)
        if is_silent and isinstance(self.provider, CriticFeedback) and not replies.errors:
            replies.errors.append("every critique was empty, or cut short while thinking")
        if not is_silent:
            self._failures_in_a_row = 0
        elif replies.errors:
            self._failures_in_a_row += 1
        if replies.errors and self._failures_in_a_row >= max_failures:
            raise RuntimeError(
                f"The feedback provider failed {self._failures_in_a_row} times in a row. Cause: {replies.errors[-1]}"
            )
        if kit.ranks.index == 0:
            self._warn(replies)
        return replies

    def _collect(self, groups: Sequence[Group], kit: Toolkit) -> Replies:
        if isinstance(self.provider, CriticFeedback) and self.provider.chat is None:
            # Sampling from the policy is itself a collective, which deals the work and gives all ranks the result.
            return Replies(self.provider(**_arguments(groups), policy_chat=kit.ask_policy))
        replies = Replies()
        for part in kit.ranks.gather(lambda: self._call(kit.ranks.share(groups), kit)):
            replies.extend(part)
        return replies

    def _call(self, groups: Sequence[Group], kit: Toolkit) -> Replies:
        replies = Replies([None] * len(groups))
        if not groups:
            return replies

        def log_metric(name: str, value: float) -> None:
            replies.metrics.update({name: value})

        try:
            output = resolve(self.provider(**_arguments(groups), trainer_state=kit.state, log_metric=log_metric))
        except Exception as error:
            replies.errors.append(f"{type(error).__name__}: {error}")
            return replies
        is_list = isinstance(output, list | tuple) and all(isinstance(text, str | None) for text in output)
        if not is_list or len(output) != len(groups):
            raise ValueError(
                f"feedback_provider must return a string or None for each of the {len(groups)} failed groups, but "
                f"gave {output!r:.200}."
            )
        replies.texts = [(text or "").encode(errors="replace").decode().strip() or None for text in output]
        return replies

    def _warn(self, replies: Replies) -> None:
        if replies.errors:
            logger.warning(f"The feedback provider failed, so its groups stop here: {replies.errors[-1]}")
        elif not any(replies.texts) and not self._has_warned_of_silence:
            self._has_warned_of_silence = True
            logger.warning(
                "The feedback provider gave nothing for any failed group. If the verifier returns plain numbers, pass "
                "a feedback_provider, such as trl_feedback.mulferl.CriticFeedback()."
            )

    def state_dict(self, checkpoint: Path) -> State:
        return {"provider_failures_in_a_row": self._failures_in_a_row}

    def load_state_dict(self, state: State, checkpoint: Path) -> None:
        self._failures_in_a_row = state["provider_failures_in_a_row"]


def _arguments(groups: Sequence[Group]) -> dict[str, Column]:
    arguments = columns_of([group.task for group in groups])
    arguments.update(prompts=copy.deepcopy(arguments["prompts"]), completions=[], verifier_feedback=[])
    for group in groups:
        failures = [attempt for attempt in group.attempts if attempt.failed]
        arguments["completions"].append([copy.deepcopy(failure.sample.completion) for failure in failures])
        arguments["verifier_feedback"].append([failure.grade.feedback for failure in failures])
    return arguments
