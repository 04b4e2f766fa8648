"""MulFeRL's options."""

import math
from dataclasses import dataclass

from ..config import FeedbackConfig, option
from ..records import Options
from .slot import SlotTemplate

NEGATIVES = ("previous", "first")
SCORES = ("mean", "sum")
PLACEMENTS = ("slot", "prompt")
SLOT_PROMPTS = ("auto", "chat", "base", "none")


@dataclass
class MulFeRLConfig(FeedbackConfig):
    """Configuration for [`MulFeRLTrainer`]. It has every option of [`FeedbackConfig`].

    Args:
        max_turns (`int`, *optional*, defaults to `3`):
            Most groups sampled for one task. With `1`, nothing is regenerated.
        fco_weight (`float`, *optional*, defaults to `1.0`):
            Weight of the FCO loss. With `0`, there is none, and no reference model unless `beta` needs one.
        fco_temperature (`float`, *optional*, defaults to `1.0`):
            Factor on the difference between a pair's scores.
        fco_margin (`float`, *optional*, defaults to `0.0`):
            Subtracted from that difference.
        fco_score (`str`, *optional*, defaults to `"mean"`):
            Whether an attempt's score is the `"mean"` or the `"sum"` of its tokens' log-ratios to the reference.
        fco_negatives (`str`, *optional*, defaults to `"previous"`):
            Whether a solved group is paired with the `"previous"` failed group or the `"first"`.
        feedback_placement (`str`, *optional*, defaults to `"slot"`):
            Whether feedback is prefilled into the reply's `"slot"` or appended to the `"prompt"`.
        slot_prompt (`str`, *optional*, defaults to `"auto"`):
            How the model is asked for the slot: in the system message of a `"chat"`, in plain text around the prompt
            for a `"base"` model, or `"none"`. `"auto"` follows the prompts, wherever feedback goes in the slot.
        slot_reward_weight (`float`, *optional*, defaults to `0.1`):
            Weight of `SlotTemplate.format_reward`, which is added wherever the slot is asked for.
        thinking_tag (`str`, *optional*, defaults to `"thinking"`):
            The tag around the reasoning. Use `"think"` for Qwen3.
        feedback_tag (`str`, *optional*, defaults to `"feedback"`):
            The tag around the slot.
        max_feedback_length (`int`, *optional*, defaults to `512`):
            Most tokens of feedback.
        answer_column (`str`, *optional*, defaults to `"answer"`):
            The column of gold answers. Feedback that gives one away is dropped. See [`RetryConfig`].
        max_provider_failures (`int`, *optional*, defaults to `3`):
            Rounds in a row in which the provider raises an error and gives nothing, after which training stops.
    """

    max_turns: int = option(3, "Most groups sampled for one task. With 1, nothing is regenerated.")
    fco_weight: float = option(1.0, "Weight of the FCO loss. With 0, there is none.")
    fco_temperature: float = option(1.0, "Factor on the difference between a pair's scores.")
    fco_margin: float = option(0.0, "Subtracted from the difference between a pair's scores.")
    fco_score: str = option("mean", "How an attempt's tokens make up its score.", choices=SCORES)
    fco_negatives: str = option("previous", "The failed group that a solved one is paired with.", choices=NEGATIVES)
    feedback_placement: str = option("slot", "Where a retry sees its feedback.", choices=PLACEMENTS)
    slot_prompt: str = option("auto", "How the model is asked for the slot.", choices=SLOT_PROMPTS)
    slot_reward_weight: float = option(0.1, "Weight of the reward for keeping to the slot's form.")
    thinking_tag: str = option("thinking", "The tag around the reasoning. Use 'think' for Qwen3.")
    feedback_tag: str = option("feedback", "The tag around the slot.")
    max_feedback_length: int = option(512, "Most tokens of feedback.")
    answer_column: str = option("answer", "The column of gold answers, which feedback must not give away.")
    max_provider_failures: int = option(3, "Rounds of provider errors in a row after which training stops.")

    def _validate(self) -> None:
        super()._validate()
        for name in ("max_turns", "max_feedback_length", "max_provider_failures"):
            self._require_count(name, 1)
        self._require_choice("fco_negatives", NEGATIVES)
        self._require_choice("fco_score", SCORES)
        self._require_choice("feedback_placement", PLACEMENTS)
        self._require_choice("slot_prompt", SLOT_PROMPTS)
        if not (
            0 <= self.fco_weight < math.inf and 0 < self.fco_temperature < math.inf and math.isfinite(self.fco_margin)
        ):
            raise ValueError(
                "fco_weight must be at least 0, fco_temperature above 0, and all of FCO's options finite, but got "
                f"fco_weight={self.fco_weight}, fco_temperature={self.fco_temperature}, fco_margin={self.fco_margin}."
            )
        SlotTemplate(self.thinking_tag, self.feedback_tag)

    def retry_settings(self) -> Options:
        names = ("max_turns", "max_feedback_length", "feedback_placement", "thinking_tag", "feedback_tag")
        return {name: getattr(self, name) for name in (*names, "answer_column")}

    def _inert(self) -> dict[str, str]:
        names = ["fco_temperature", "fco_margin", "fco_score", "fco_negatives"]
        return {} if self.fco_weight else dict.fromkeys(names, "fco_weight is 0")

    def _needs_reference(self) -> bool:
        return self.fco_weight > 0 and self.max_turns > 1

    def turn_widths(self, group_size: int) -> list[int]:
        return [group_size] * self.max_turns
