"""The self-distillation trainer."""

from pathlib import Path
from typing import Any

from ..retry.diagnosis import Diagnosis
from ..trainer.method import Method, Toolkit
from ..trainer.trainer import FeedbackTrainer
from ..trl_compat.hub import Card
from ..trl_compat.teacher_model import TeacherModel
from .config import SelfDistillationConfig
from .lessons import Lessons
from .objective import Distillation
from .teacher import Teacher

_DIAGNOSIS = Diagnosis(
    always_solved="the teacher is shown wrong answers as correct, or has nothing to add",
    never_solved="the teacher is never shown a solution, and has only the feedback",
    no_feedback="nothing is learnt from a group in which every attempt fails",
)


class SelfDistillationTrainer(FeedbackTrainer):
    """Learns from feedback token by token, as in [SDPO](https://huggingface.co/papers/2601.20802).

    A moving average of the policy reads each attempt's feedback, and a solved attempt of its group if there is one.
    The policy, which reads neither, is trained to predict the attempt's tokens as that teacher does. Nothing is
    sampled twice. The arguments are those of [`~trl.GRPOTrainer`].

    `beta`, the entropy bonus, a router's loss and shaping rewards apply to every trained attempt, and `loss_type`
    changes only that part. To fit `max_context_length`, the longer of the teacher's two texts is cut first.
    `max_tokens_per_pass` counts only the policy's rows, which are the shorter. Resuming needs every rank's
    `teacher-RANK.safetensors`.

    It logs `distillation/loss`, per trained token, and `distillation/share`, of the attempts that were distilled.
    """

    config_class = SelfDistillationConfig
    card = Card("SelfDistillation", "self-distillation", "SDPO", "2601.20802")
    args: SelfDistillationConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._teacher = Teacher(TeacherModel(self), self.args.teacher_update_rate, self.ranks)
        self.stateful_parts = [self._teacher]
        self.add_callback(self._teacher)

    def method(self, toolkit: Toolkit) -> Method:
        self._teacher.get_ready()
        lessons = Lessons(toolkit.prompts, self.args, is_shaped=bool(self.rewards.weights[1:].any()))
        return Method(
            selection=lessons.select,
            advantages=lessons.advantages,
            objectives=[Distillation(self.model, self._teacher.teacher_model, lessons.contexts, self.args)],
            measures=[lessons.metrics],
            diagnosis=_DIAGNOSIS,
        )

    def _save_own_state(self, checkpoint: Path) -> None:
        self.ranks.gather(lambda: self._teacher.save(checkpoint, self.args.should_save))
        super()._save_own_state(checkpoint)
