"""The base of methods with one turn, which can leave sampling to TRL's tools, environments or `rollout_func`."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..rollouts.tree import Attempt, Group, Sample, Task
from .bridge.patching import swapped
from .run.checks import refuse
from .trainer import FeedbackTrainer


class _Sampled(Exception):
    """Leaves TRL's method at the point where it would compute rewards."""


class SingleTurnTrainer(FeedbackTrainer):
    _samples_own_turns = False

    def _sample_trees(self, inputs: list[Task], size: int) -> list[Group]:
        if not self._trl_samples:
            return super()._sample_trees(inputs, size)
        kept = self._real_rows(inputs, size)
        with self._timed("sampling"), self._sampler.awake():
            rows = self._ranks.concatenate(self._sample_with_trl(inputs))
        with self._timed("grading"):
            grades = self._grader.grade(rows)
        # An environment or a `rollout_func` may give each row of a group its own context, so each keeps its own.
        attempts = [Attempt(context, sample, grade) for (context, sample), grade in zip(rows, grades, strict=True)]
        groups = [attempts[start : start + size] for start in range(0, kept, size)]
        return [Group(g[0].group.task, g[0].group.prompt, g[0].group.prompt_ids, attempts=g) for g in groups]

    def _sample_with_trl(self, inputs: list[Task]) -> list[tuple[Group, Sample]]:
        generated: list[Any] = []
        generate, metrics = self._generate, defaultdict[str, list[float]](list)

        def record(prompts: list[Any]) -> Any:
            generated.extend(generate(prompts))
            return generated

        def stop(tasks: list[Task], prompts: list[Any], *_: Any) -> None:
            raise _Sampled([task | {"prompt": prompt} for task, prompt in zip(tasks, prompts, strict=True)])

        # The engine scores the old and reference policies, and logs lengths, itself.
        unscored = {"beta": 0.0, "_get_per_token_logps_and_entropies": lambda *_, **__: (None, None, None)}
        try:
            with (
                swapped(self, _generate=record, _calculate_rewards=stop, _metrics={self._mode: metrics}, **unscored),
                swapped(self.state, num_input_tokens_seen=0),
            ):
                super(FeedbackTrainer, self)._generate_and_score_completions(inputs)
        except _Sampled as sampled:
            (tasks,) = sampled.args
        self._record({name: values[-1] for name, values in metrics.items() if name.startswith("tools/")})
        prompt_ids, ids, masks, completions, logprobs, supports, _, images, _ = generated
        if images and any(images):
            raise refuse("images from tools or environments", "attempts are trained as text only", "Return text")
        contexts = [Group(t, t["prompt"], np.asarray(row, np.int32)) for t, row in zip(tasks, prompt_ids, strict=True)]
        samples = self._sampler.as_samples(contexts, ids, logprobs, supports)
        episodes = map(self._sampler.as_episode, contexts, samples, completions, masks or [None] * len(ids))
        return list(zip(contexts, episodes, strict=True))
