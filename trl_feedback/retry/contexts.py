"""Builds the context of a retry: the task, then each earlier attempt with its feedback, within a token limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..rollouts.tree import Ids, Text
from ..text.tools import TextTools

FEEDBACK_TEMPLATE = "Your answer is not correct yet.\n\n{feedback}\n\nFix it, and reply with the whole answer."


class Turn(NamedTuple):
    reply: str
    feedback: str


class Context(NamedTuple):
    prompt: Text
    ids: Ids
    shortened: bool


@dataclass(frozen=True)
class ContextBuilder:
    tokenize: Callable[[Sequence[Text]], list[Ids]]
    text: TextTools
    template: str
    max_feedback_length: int
    max_length: int

    def build(self, task: Text, history: Sequence[Turn]) -> Context | None:
        """Give up old turns, then the last feedback, then the last reply. `None` if the bare task leaves no room."""
        turns = [Turn(reply, self.text.shorten(feedback, self.max_feedback_length)) for reply, feedback in history]
        for first in range(len(turns)):
            context = self._render(task, turns[first:], shortened=turns[first:] != list(history))
            if len(context.ids) <= self.max_length:
                return context
        last = turns[-1]
        for part in ("feedback", "reply"):
            whole = getattr(last, part)
            keep = self.text.length(whole)
            while keep > 0:
                keep = max(keep - (len(context.ids) - self.max_length), 0)
                last = last._replace(**{part: self.text.shorten(whole, keep)})
                context = self._render(task, [last], shortened=True)
                if len(context.ids) <= self.max_length:
                    return context
        return None

    def _render(self, task: Text, turns: Sequence[Turn], shortened: bool) -> Context:
        defused = [Turn(self.text.defuse(reply, keep_markup=True), self.text.defuse(told)) for reply, told in turns]
        prompt = with_turns(task, defused, self.template)
        return Context(prompt, self.tokenize([prompt])[0], shortened)


def with_turns(prompt: Text, turns: Sequence[Turn], template: str) -> Text:
    for reply, feedback in turns:
        request = template.replace("{feedback}", feedback)
        if isinstance(prompt, str):
            prompt = f"{prompt}{reply}\n\n{request}\n\n"
        else:
            prompt = [*prompt, {"role": "assistant", "content": reply}, {"role": "user", "content": request}]
    return prompt
