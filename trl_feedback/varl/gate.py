"""VARL's signal: the verdict times a discriminator's score. The discriminator learns from each batch afterwards."""

import math
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..rollouts.metrics import mean, solve_rates, solved_within
from ..rollouts.tree import Attempt, Group, attempts_of
from ..trainer.method import State, Toolkit, Values
from . import signal
from .config import VARLConfig
from .discriminator import Discriminator
from .examples import Examples
from .replay import Example, Pair, Replay


class Gate:
    """Scores a batch's attempts with the discriminator, and trains that on them once the step is taken."""

    def __init__(self, discriminator: Discriminator, examples: Examples, args: VARLConfig) -> None:
        self._discriminator, self._examples, self._args = discriminator, examples, args
        self.replay = Replay(args.replay_recent_size, args.replay_reservoir_size, args.seed)

    def signal(self, trees: Sequence[Group], toolkit: Toolkit) -> Values:
        mode = self._args.reward_mode
        scorable = [attempt for attempt in attempts_of(trees) if attempt.reward is not None]
        judged = [attempt for attempt in scorable if attempt.grade.solved or mode != "gated"]
        with toolkit.timed("grading"):
            own, human = self._demonstrations(trees, random.Random(toolkit.seed if toolkit.is_training else 0))
            outputs = self._outputs(judged, own)
            scores = dict(zip(outputs, self._discriminator.score(list(outputs.values())), strict=True))
            human_scores = self._discriminator.score(human)

        negatives = [attempt for attempt in outputs if attempt.grade.solved or mode == "discriminator_only"]
        pairs = [(outputs[attempt], own[attempt.group.root]) for attempt in negatives]
        policy_scores = [scores[attempt] for attempt in negatives]
        accuracy = signal.balanced_accuracy(human_scores, policy_scores)
        features = [output.features for output, _ in pairs]
        toolkit.record(
            {
                **solved_within(trees, 1),
                "pass_rate": solve_rates(trees, 1)["solve_rate/turn_1"],
                "discriminator/accuracy": accuracy,
                "discriminator/human_score": mean(human_scores),
                "discriminator/policy_score": mean(policy_scores),
                "features/entropy": signal.feature_entropy(features),
                "features/distance": signal.feature_distance(features, [example.features for example in human]),
            }
        )
        if toolkit.is_training:
            toolkit.defer(partial(self.learn, pairs, human, accuracy, toolkit))
        return {attempt: signal.credit(mode, attempt.grade.solved, scores.get(attempt)) for attempt in scorable}

    def _demonstrations(
        self, trees: Sequence[Group], rng: random.Random
    ) -> tuple[dict[Group, Example | None], list[Example]]:
        """Each tree's own demonstration, and the batch's human examples: those, and others for trees with none."""
        examples = self._examples
        own = examples.of_demonstrations([examples.with_demonstration(tree.task) for tree in trees])
        others = examples.of_demonstrations(examples.draw_separate(own.count(None), rng))
        human = [*filter(None, own), *map(Example.alone, filter(None, others))]
        return dict(zip(trees, own, strict=True)), human

    def _outputs(self, attempts: Sequence[Attempt], own: dict[Group, Example | None]) -> dict[Attempt, Example]:
        mapped = self._examples.of_replies([(attempt.sample.completion, attempt.task) for attempt in attempts])
        outputs = {}
        for attempt, example in zip(attempts, mapped, strict=True):
            if example is not None:
                # Without a demonstration for the same prompt, the prompt itself would tell the two sides apart.
                outputs[attempt] = example if own[attempt.group.root] else example.alone()
        return outputs

    def learn(self, outputs: list[Pair], human: list[Example], accuracy: float, toolkit: Toolkit) -> None:
        self.replay.add(outputs, human)
        is_due = accuracy < self._args.discriminator_accuracy_threshold  # never, when the accuracy is NaN
        loss = math.nan
        if is_due:
            with toolkit.timed("updating"):
                loss = self._discriminator.update(*self.replay.draw(self._args.discriminator_batch_size // 2))
        toolkit.record(
            {
                "discriminator/loss": loss,
                "discriminator/update_share": float(is_due),
                "replay/recent": float(len(self.replay.recent)),
                "replay/reservoir": float(len(self.replay.reservoir.items)),
            }
        )

    def state_dict(self, checkpoint: Path) -> State:
        self._discriminator.save(checkpoint)
        return {"replay": self.replay.state()}

    def load_state_dict(self, state: State, checkpoint: Path) -> None:
        self._discriminator.load(checkpoint)
        self.replay.load(state["replay"])
