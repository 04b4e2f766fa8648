"""Builds the context of a retry: the task, then each earlier attempt with its feedback, within a token limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..rollouts.tree import Attempt, Ids, Text, steps_of
from ..text.prompts import Prompts
from ..text.reasoning import as_earlier_turn
from ..text.trimming import Trimmer

FEEDBACK_TEMPLATE = "Your answer is not correct yet.\n\n{feedback}\n\nFix it, and reply with the whole answer."


class Turn(NamedTuple):
    """An earlier attempt as a retry sees it."""

    reply: str
    feedback: str


class Context(NamedTuple):
    """A retry's prompt, its tokens, and whether anything was cut to make it fit."""

    prompt: Text
    ids: Ids
    shortened: bool


@dataclass(frozen=True)
class Contexts:
    """Builds retries' contexts from a template, within the limit of `prompts`."""

    prompts: Prompts
    template: str = FEEDBACK_TEMPLATE
    max_feedback_length: int = 1024

    def after(self, failure: Attempt) -> Context | None:
        """The context of a failure's retries, or `None` if its task leaves no room for one."""
        history = [self._as_turn(attempt) for attempt in failure.lineage()]
        return self.build(failure.group.root.prompt, history)

    def build(self, task: Text, history: Sequence[Turn]) -> Context | None:
        """A context that fits, or `None` if the bare task leaves no room.

        It gives up old turns first, then the last feedback, then the last reply.
        """
        text = self.prompts.text
        turns = [Turn(reply, text.shorten(feedback, self.max_feedback_length)) for reply, feedback in history]
        for first in range(len(turns)):
            context = self._render(task, turns[first:], shortened=turns[first:] != list(history))
            if self._excess(context) <= 0:
                return context
        last = turns[-1]
        for part in ("feedback", "reply"):
            whole = getattr(last, part)
            keep = text.length(whole)
            while keep > 0:
                keep = max(keep - self._excess(context), 0)
                last = last._replace(**{part: text.shorten(whole, keep)})
                context = self._render(task, [last], shortened=True)
                if self._excess(context) <= 0:
                    return context
        return None

    def _excess(self, context: Context) -> int:
        return len(context.ids) - self.prompts.limit

    def _render(self, task: Text, turns: Sequence[Turn], shortened: bool) -> Context:
        prompt, text = task, self.prompts.text
        for turn in turns:
            reply = text.defuse(turn.reply, keep_markup=True)
            request = self.template.replace("{feedback}", text.defuse(turn.feedback))
            if isinstance(prompt, str):
                prompt = f"{prompt}{reply}\n\n{request}\n\n"
            else:
                prompt = [*prompt, {"role": "assistant", "content": reply}, {"role": "user", "content": request}]
        return Context(prompt, self.prompts.render(prompt), shortened)

    def _as_turn(self, attempt: Attempt) -> Turn:
        if isinstance(attempt.group.prompt, str):
            return Turn(attempt.text, attempt.feedback)
        sample = attempt.sample
        feedback = with_account(sample.completion, attempt.feedback, self.prompts.text, self.max_feedback_length)
        return Turn(as_earlier_turn(sample.completion, sample.truncated), feedback)


_HEADING = "Tool calls in that attempt:"
_LEAST_PER_STEP = 24  # tokens


def with_account(completion: Text, feedback: str, text: Trimmer, max_tokens: int) -> str:
    """Put an account of an episode's tool calls before its feedback.

    Each may use half of the tokens, and what the other leaves.

    Every step gets an equal share, so that one long result does not push the others out.
    """
    steps = steps_of(completion)
    if not steps:
        return feedback
    room = max_tokens - min(text.length(text.shorten(feedback, max_tokens)), max_tokens // 2)
    share = max(room // len(steps), _LEAST_PER_STEP)
    account = text.shorten("\n".join([_HEADING, *(text.shorten(step, share) for step in steps)]), room)
    return "\n\n".join(filter(None, [account, text.shorten(feedback, max_tokens - text.length(account))]))
