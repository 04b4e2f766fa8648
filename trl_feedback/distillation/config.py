"""Self-distillation's options."""

import math
from dataclasses import dataclass

from ..config import FeedbackConfig, option

MIXTURES = {"reverse_kl": 1.0, "jsd": 0.5}
_SOLUTION = "\n\nHere is a correct answer, for reference:\n\n{solution}\n"
_FEEDBACK = "\n\nAn earlier attempt at this task got this feedback:\n\n{feedback}\n"


@dataclass
class SelfDistillationConfig(FeedbackConfig):
    """Configuration for [`SelfDistillationTrainer`]. It has every option of [`FeedbackConfig`].

    Args:
        divergence (`str`, *optional*, defaults to `"reverse_kl"`):
            `"reverse_kl"` or `"jsd"` (Jensen-Shannon), over the whole vocabulary.
        teacher_update_rate (`float`, *optional*, defaults to `0.01`):
            How far the teacher moves toward the policy after each step. With `0`, it stays the initial policy.
        max_importance_weight (`float`, *optional*, defaults to `2.0`):
            The cap on a token's weight, its probability now over its probability when it was sampled.
        routed (`bool`, *optional*, defaults to `False`):
            Whether only failed attempts are distilled, while the others get GRPO.
        teacher_entropy_coef (`float`, *optional*, defaults to `1.0`):
            If routed, a token weighs `exp(-coef * teacher's entropy)`, scaled to a mean of 1. `0` saves a forward
            pass.
        teacher_solution_template (`str`, *optional*):
            Added to the teacher's prompt if another attempt of the group is solved. It holds `{solution}`.
        teacher_feedback_template (`str`, *optional*):
            Added after that if the attempt has feedback. It holds `{feedback}`.
        max_feedback_length (`int`, *optional*, defaults to `1024`):
            Most tokens of that feedback.
    """

    divergence: str = option("reverse_kl", "How the policy's distance from the teacher is measured.", tuple(MIXTURES))
    teacher_update_rate: float = option(0.01, "How far the teacher moves toward the policy after each step.")
    max_importance_weight: float = option(2.0, "The cap on a token's importance weight.")
    routed: bool = option(False, "Distil only failed attempts, and train the others with GRPO.")
    teacher_entropy_coef: float = option(1.0, "If routed, how much less a token counts where the teacher is unsure.")
    teacher_solution_template: str = option(_SOLUTION, "Shows the teacher a solved attempt, with {solution} in it.")
    teacher_feedback_template: str = option(_FEEDBACK, "Shows the teacher the feedback, with {feedback} in it.")
    max_feedback_length: int = option(1024, "Most tokens of feedback that the teacher is shown.")

    def _validate(self) -> None:
        super()._validate()
        self._require_choice("divergence", tuple(MIXTURES))
        self._require_count("max_feedback_length", 0)
        ranges = {
            "teacher_update_rate": (0, 1),
            "max_importance_weight": (1, math.inf),
            "teacher_entropy_coef": (0, 10),
        }
        for name, (least, most) in ranges.items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(f"{name} must be from {least} to {most}, but got {getattr(self, name)}.")
        for part in ("solution", "feedback"):
            if f"{{{part}}}" not in getattr(self, f"teacher_{part}_template"):
                raise ValueError(f"teacher_{part}_template must contain {{{part}}}.")

    def _inert(self) -> dict[str, str]:
        return {} if self.routed else {"teacher_entropy_coef": "routed is off"}

    def _needs_teacher(self) -> bool:
        return True
