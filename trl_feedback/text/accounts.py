"""Tells a retry, in a bounded number of tokens, which tools a failed episode called and what they returned."""

import json

from ..rollouts.tree import Text, as_text
from .tools import Trimmer

_HEADING = "Tool calls in that attempt:"
_LEAST_PER_STEP = 24  # tokens


def steps_of(completion: Text) -> list[str]:
    """Each call and each result, in order."""
    steps = []
    for message in [] if isinstance(completion, str) else completion:
        for call in message.get("tool_calls") or ():
            function = call.get("function") or {}
            arguments = json.dumps(function.get("arguments"), ensure_ascii=False, default=str)
            steps.append(f"Call: {function.get('name')}({arguments})")
        if message.get("role") == "tool":
            steps.append(f"Result: {as_text([{'content': message.get('content')}])}")
    return steps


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
