"""Any policy as a critic or a judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..retry.loop import Policy
from ..rollouts.tree import Group, as_text
from ..text.prompts import Prompts
from ..text.quoting import Conversation


@dataclass(frozen=True)
class PolicyChat:
    policy: Policy
    prompts: Prompts

    def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        """One ungraded reply to each conversation, in one round."""
        prompts = map(self.prompts.of_request, conversations)
        groups = [Group({}, prompt, self.prompts.render(prompt)) for prompt in prompts]
        if not groups:
            return []
        texts = [as_text(sample.completion) if sample else "" for sample in self.policy.sample(groups)]
        return [text.strip() or None for text in texts]
