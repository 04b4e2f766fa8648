"""A whole step of one turn, against stock `GRPOTrainer`. Rows have one length and all are trained on."""

from functools import partial

from trl import GRPOConfig, GRPOTrainer

from tests import kit

from .rig import Step, exactly, main, part_marks, with_shape
from .timing import compared, in_turns


def seconds(trainer, length):
    return Step(with_shape(trainer, length), False).seconds


def measure(rig, prompts=((300, 1.5), (16, 0.97)), attempt=100, rounds=8):
    trainers = (
        rig.trainer(part_marks, kit.tasks(1), max_turns=1, **exactly(attempt)),
        rig.trainer(part_marks, kit.tasks(1), (GRPOTrainer, GRPOConfig), **exactly(attempt)),
    )
    for length, target in prompts:
        arms = [partial(seconds, trainer, length) for trainer in trainers]
        in_turns(1, *arms)  # a warm-up
        yield f"{length}-token prompts, {attempt}-token attempts: {compared(*in_turns(rounds, *arms), target)}"


if __name__ == "__main__":
    main(measure)
