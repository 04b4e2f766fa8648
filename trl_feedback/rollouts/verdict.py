"""A reward that carries feedback."""

from typing import Self


class Verdict(float):
    """A reward that also says why. It is a `float`, so stock `GRPOTrainer` accepts it too.

    Args:
        reward (`float`):
            The reward. For an attempt that cannot be scored, return `None` instead of a verdict.
        feedback (`str`, *optional*):
            Text that the model may be shown before it tries again.
        solved (`bool`, *optional*):
            Whether the task is solved. If `None`, the trainer compares the reward with `solved_threshold`.
    """

    feedback: str
    solved: bool | None

    def __new__(cls, reward: float, feedback: str | None = "", solved: bool | None = None) -> Self:
        if reward is None:
            raise TypeError("A Verdict needs a number. For an attempt that cannot be scored, return None itself.")
        if feedback is not None and not isinstance(feedback, str):
            raise TypeError(f"A Verdict's feedback must be a string, but got {type(feedback).__name__}.")
        verdict = super().__new__(cls, reward)
        verdict.feedback = feedback or ""
        verdict.solved = None if solved is None else bool(solved)
        return verdict

    @property
    def reward(self) -> float:
        """The reward as a plain float."""
        return float(self)

    def __reduce__(self) -> tuple[type, tuple[float, str, bool | None]]:
        return type(self), (float(self), self.feedback, self.solved)

    def __repr__(self) -> str:
        return f"Verdict({float(self)!r}, feedback={self.feedback!r}, solved={self.solved!r})"

    def __str__(self) -> str:
        return str(float(self))
