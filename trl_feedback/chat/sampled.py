"""Any sampler as a critic or a judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..rollouts.loop import Sampler
from ..rollouts.scheduling import gather
from ..rollouts.tree import Group, as_text
from ..text.prompts import Prompts
from ..text.quoting import Conversation, CutOff


@dataclass(frozen=True)
class SamplerChat:
    """Gives one ungraded reply to each conversation, or `None` where that is empty."""

    sampler: Sampler
    prompts: Prompts
    max_tokens: int | None = None  # of a reply, if that is fewer than the sampler's own limit

    async def __call__(self, conversations: Sequence[Conversation]) -> list[str | None]:
        return await gather(map(self._reply, conversations))

    async def _reply(self, conversation: Conversation) -> str | None:
        prompt = self.prompts.of_request(conversation)
        sample = await self.sampler.sample(
            Group({}, prompt, self.prompts.render(prompt), max_tokens=self.max_tokens), 0
        )
        text = as_text(sample.completion).strip()
        return CutOff(text) if text and sample.truncated else text or None
