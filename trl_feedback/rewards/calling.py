"""Calls a reward function outside a trainer, and checks what any reward function returns."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

from ..rollouts.tree import Grade, Task, Text
from ..rollouts.verdict import Verdict
from ..support.awaiting import resolve


def apply(reward: Callable[..., Any], rows: Sequence[tuple[Task, Text]], **arguments: Any) -> list[Any]:
    """The reward of each (task, completion). The tasks' columns are passed as TRL passes them."""
    if not rows:
        return []
    columns = {name: [task.get(name) for task, _ in rows] for name in rows[0][0] if name != "completion"}
    completions = [completion for _, completion in rows]
    output = resolve(reward(prompts=columns.pop("prompt"), completions=completions, **arguments, **columns))
    return checked(name_of(reward), output, len(rows))


def name_of(reward: object) -> str:
    return str(getattr(reward, "__name__", type(reward).__name__))


def checked(name: str, output: Iterable[Any], expected: int) -> list[float | None]:
    """One finite number, `Verdict` or `None` for each completion."""
    try:
        if isinstance(output, Mapping | Set | bytes):
            raise TypeError("its keys would be taken for the rewards")
        values = [value if value is None or isinstance(value, Verdict) else _number(value) for value in output]
    except TypeError as error:
        raise TypeError(
            f"The reward function {name!r} must return a list of numbers, Verdicts or None, one for each completion, "
            f"but gave the {type(output).__name__} {output!r:.200}."
        ) from error
    if len(values) != expected:
        raise ValueError(f"The reward function {name!r} returned {len(values)} rewards for {expected} completions.")
    if any(value is not None and math.isinf(value) for value in values):
        raise ValueError(f"The reward function {name!r} returned an infinite reward. Return a finite one, or None.")
    return [None if value is None or math.isnan(value) else value for value in values]


def _number(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError("text is not a reward")
    return float(value)


def to_grade(values: Sequence[float | None], solved_threshold: float, verifier: int = 0) -> Grade:
    """Combine one attempt's rewards. The verifier decides on success. Its feedback comes first, then the others'."""
    rewards = tuple(None if value is None else float(value) for value in values)
    verdict = values[verifier]
    if verdict is None:
        return Grade(rewards, verifier=verifier)
    stated = verdict.solved if isinstance(verdict, Verdict) else None
    solved = verdict >= solved_threshold if stated is None else stated
    remarks = [value.feedback for value in (verdict, *values) if isinstance(value, Verdict) and value.feedback]
    # Lone surrogates, which programs can print, cannot be tokenised or stored.
    feedback = "\n\n".join(dict.fromkeys(remarks)).encode(errors="replace").decode()
    return Grade(rewards, solved, feedback, verifier=verifier)


def verifier_index(choice: str | int | None, names: Sequence[str]) -> int:
    """The place of the reward function that `choice` names or numbers. By default it is the first."""
    if names.count(choice) == 1:
        return names.index(choice)
    if choice is None or str(choice) in map(str, range(len(names))):
        return int(choice or 0)
    raise ValueError(
        f"verifier={choice!r} must name exactly one of the reward functions, {list(names)}, or give its place from 0."
    )
