"""Feature maps: what the discriminator sees of a reply."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from ..rollouts.awaiting import resolve
from ..rollouts.tree import Task, Text, as_text
from ..text.quoting import Chat, request
from ..text.reasoning import reasoning_of, without_reasoning

logger = logging.getLogger(__name__)

FeatureMap = Callable[..., object]  # from one text to one, or from `completions` to a list; asynchronous or not

_MAX_FAILURES = 5
SUMMARY_REQUEST = (
    "Describe how the quoted text is written, not what happens in it. Reply with exactly these five lines, each with "
    "one or two lower-case words:\ntone:\npoint of view:\npace:\ndialogue:\nending:"
)


def raw_text(text: str) -> str:
    """The ablation with no feature map: the whole reply, reasoning included."""
    return text


class SummaryFeatures:
    """Has a language model summarise each reply's tone and structure.

    Args:
        chat (`Callable`):
            A `ChatEndpoint`, a `LocalChat`, or any function from conversations to replies.
        request (`str`, *optional*):
            What to ask about the text.
    """

    def __init__(self, chat: Chat, request: str = SUMMARY_REQUEST) -> None:
        self._chat, self._request = chat, request
        self._failures_in_a_row = 0

    def __call__(self, completions: Sequence[str], **columns: object) -> list[str | None]:
        try:
            replies = resolve(self._chat([request(self._request, {"Text": text}) for text in completions]))
        except ConnectionError as error:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= _MAX_FAILURES:
                raise
            logger.warning(f"Some replies have no summary, and so no score: {error}")
            return [None] * len(completions)
        self._failures_in_a_row = 0
        return [without_reasoning(reply or "").strip() or None for reply in replies]


def apply(feature_map: FeatureMap | None, items: Sequence[tuple[Text, Task]]) -> list[str | None]:
    """Map each (reply, task). A map takes one text and the columns that it names, or, like a reward, `completions`."""
    texts = [_whole(reply) if feature_map is raw_text else without_reasoning(reply).strip() for reply, _ in items]
    if feature_map is None:
        return list(texts)
    # A map that saw the demonstration could tell the two sides apart by comparing its text with it.
    tasks = [{name: value for name, value in task.items() if name != "demonstration"} for _, task in items]
    names, takes_all = _parameters(feature_map)
    if "completions" in names:
        columns = {"prompts" if name == "prompt" else name: [task.get(name) for task in tasks] for name in tasks[0]}
        features = resolve(
            feature_map(completions=texts, **{k: v for k, v in columns.items() if takes_all or k in names})
        )
        if isinstance(features, Iterable) and not isinstance(features, Mapping | str):
            features = list(features)
    else:
        wanted = [{k: v for k, v in task.items() if k not in names[:1] and (takes_all or k in names)} for task in tasks]
        features = [resolve(feature_map(text, **columns)) for text, columns in zip(texts, wanted, strict=True)]
    is_list = isinstance(features, list) and all(text is None or isinstance(text, str) for text in features)
    if not is_list or len(cast(list[object], features)) != len(items):
        raise ValueError(f"feature_map must give a string or None for each reply, but gave {features!r:.200}.")
    return cast(list[str | None], features)


def inputs(feature_map: FeatureMap | None, task: Task) -> Task:
    """What the features of a task's demonstration can depend on."""
    names, takes_all = _parameters(feature_map) if feature_map else ([], False)
    if isinstance(feature_map, SummaryFeatures):
        names, takes_all = [], False
    return {name: value for name, value in task.items() if takes_all or name in (*names, "prompt", "demonstration")}


def _whole(reply: Text) -> str:
    reasoning = reasoning_of(reply)
    return f"<think>{reasoning}</think>{as_text(reply)}" if reasoning else as_text(reply)


def required_columns(feature_map: FeatureMap | None) -> list[str]:
    try:
        parameters = list(inspect.signature(feature_map).parameters.values()) if feature_map else []
    except ValueError:
        return []
    named = [p for p in parameters[1:] if p.default is p.empty and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return [p.name for p in named if p.name not in ("prompts", "completions")]


def _parameters(function: FeatureMap) -> tuple[list[str], bool]:
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a built-in
        return [], False
    return list(parameters), any(p.kind is p.VAR_KEYWORD for p in parameters.values())
