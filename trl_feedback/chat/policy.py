"""Any policy as a critic or a judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..retry.loop import Policy
from ..rollouts.tree import Group, Sample, as_text
from ..text.prompts import Prompts
from ..text.quoting import Conversation, CutOff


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
        return list(map(_reply, self.policy.sample(groups)))


def _reply(sample: Sample | None) -> str | None:
    if sample is None or not (text := as_text(sample.completion).strip()):
        return None
    return CutOff(text) if sample.truncated else text
