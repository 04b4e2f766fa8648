"""Any policy as a critic or a judge."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from ..retry.loop import Policy
from ..retry.streaming import Aside
from ..rollouts.tree import Group, Sample, as_text
from ..text.prompts import Prompts
from ..text.quoting import Chat, Conversation, CutOff


@dataclass(frozen=True)
class PolicyChat:
    policy: Policy
    prompts: Prompts
    max_tokens: int | None = None  # of a reply, if that is fewer than the policy's own
    limited: Callable[[], AbstractContextManager[None]] = nullcontext  # applies that to a policy that samples in rounds

    def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        """One ungraded reply to each conversation, in one round."""
        with self.limited():
            return list(map(_reply, self.policy.sample(self._groups(conversations)))) if conversations else []

    def through(self, sample_aside: Aside) -> Chat:
        """The same, while the policy is streaming."""

        def chat(conversations: Sequence[Conversation]) -> list[str | None]:
            return list(map(_reply, sample_aside(partial(self._groups, conversations)))) if conversations else []

        return chat

    def _groups(self, conversations: Sequence[Conversation]) -> list[Group]:
        prompts = map(self.prompts.of_request, conversations)
        return [Group({}, prompt, self.prompts.render(prompt), max_tokens=self.max_tokens) for prompt in prompts]


def _reply(sample: Sample | None) -> str | None:
    if sample is None or not (text := as_text(sample.completion).strip()):
        return None
    return CutOff(text) if sample.truncated else text
