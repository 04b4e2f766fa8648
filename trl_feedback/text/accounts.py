"""Tells a retry, in a bounded number of tokens, which tools a failed episode called and what they returned."""

from ..rollouts.tree import Text, steps_of
from .tools import Trimmer

_HEADING = "Tool calls in that attempt:"
_LEAST_PER_STEP = 24  # tokens


def with_account(completion: Text, feedback: str, text: Trimmer, max_tokens: int) -> str:
    """The account, and then the feedback. Each may use half of the tokens, and what the other leaves.

    Every step gets an equal share, so that one long result does not push the others out.
    """
    steps = steps_of(completion)
    if not steps:
        return feedback
    room = max_tokens - min(text.length(text.shorten(feedback, max_tokens)), max_tokens // 2)
    share = max(room // len(steps), _LEAST_PER_STEP)
    account = text.shorten("\n".join([_HEADING, *(text.shorten(step, share) for step in steps)]), room)
    return "\n\n".join(filter(None, [account, text.shorten(feedback, max_tokens - text.length(account))]))
