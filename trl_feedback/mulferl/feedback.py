"""Asks the provider about failed groups, once for each across all ranks, and keeps count of its failures."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..engine.bridge.ranks import Ranks
from ..rollouts.tree import Group
from ..support.awaiting import resolve
from .providers import Chat, CriticFeedback

logger = logging.getLogger(__name__)


@dataclass
class Replies:
    texts: list[str | None]
    errors: list[str] = field(default_factory=list)
    metrics: Counter[str] = field(default_factory=Counter)


class FeedbackSource:
    def __init__(self, provider: Callable[..., Any], ranks: Ranks, policy_chat: Chat, max_failures: int) -> None:
        self.provider, self._ranks, self._policy_chat, self._max_failures = provider, ranks, policy_chat, max_failures
        self._warned_of_silence = False
        self.failures_in_a_row = 0

    def ask(self, groups: Sequence[Group], trainer_state: Any) -> Replies:
        """A collective. Raises once the provider has failed `max_failures` rounds in a row."""
        if isinstance(self.provider, CriticFeedback) and self.provider.chat is None:
            # Sampling from the policy is itself a collective, which deals the work and gives all ranks the result.
            parts = [Replies(self.provider(**_arguments(groups), policy_chat=self._policy_chat))]
        else:
            parts = self._ranks.gather(lambda: self._call(self._ranks.share(groups), trainer_state))
        replies = Replies([text for part in parts for text in part.texts], [e for part in parts for e in part.errors])
        for part in parts:
            replies.metrics.update(part.metrics)
        is_silent = not any(replies.texts)
        if is_silent and isinstance(self.provider, CriticFeedback) and not replies.errors:
            replies.errors.append("every critique was empty, or cut short while thinking")
        self.failures_in_a_row = self.failures_in_a_row + bool(replies.errors) if is_silent else 0
        if self.failures_in_a_row >= self._max_failures and replies.errors:
            raise RuntimeError(
                f"The feedback provider failed {self.failures_in_a_row} times in a row. Cause: {replies.errors[-1]}"
            )
        if self._ranks.index == 0 and replies.errors:
            logger.warning(f"The feedback provider failed, so its groups stop here: {replies.errors[-1]}")
        elif self._ranks.index == 0 and is_silent and not self._warned_of_silence:
            self._warned_of_silence = True
            logger.warning(
                "The feedback provider gave nothing for any failed group. If the verifier returns plain numbers, pass "
                "a feedback_provider, such as trl_feedback.mulferl.CriticFeedback()."
            )
        return replies

    def _call(self, groups: Sequence[Group], trainer_state: Any) -> Replies:
        replies = Replies([None] * len(groups))
        if not groups:
            return replies

        def log_metric(name: str, value: float) -> None:
            replies.metrics.update({name: value})

        try:
            output = resolve(self.provider(**_arguments(groups), trainer_state=trainer_state, log_metric=log_metric))
        except Exception as error:
            replies.errors.append(f"{type(error).__name__}: {error}")
            return replies
        is_list = isinstance(output, list | tuple) and all(text is None or isinstance(text, str) for text in output)
        if not is_list or len(output) != len(groups):
            raise ValueError(
                f"feedback_provider must return a string or None for each of the {len(groups)} failed groups, but "
                f"gave {output!r:.200}."
            )
        replies.texts = [(text or "").encode(errors="replace").decode().strip() or None for text in output]
        return replies


def _arguments(groups: Sequence[Group]) -> dict[str, Any]:
    failures = [[attempt for attempt in group.attempts if attempt.failed] for group in groups]
    columns = {name: [group.task[name] for group in groups] for name in groups[0].task if name != "completion"}
    return {
        "prompts": copy.deepcopy(columns.pop("prompt")),
        **columns,
        "completions": [[copy.deepcopy(attempt.sample.completion) for attempt in attempts] for attempts in failures],
        "verifier_feedback": [[attempt.grade.feedback for attempt in attempts] for attempts in failures],
    }
