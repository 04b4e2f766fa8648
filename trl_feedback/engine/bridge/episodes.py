"""The policy whose attempts are whole episodes of TRL's own loops: tools, environments or a `rollout_func`."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from trl import GRPOTrainer

from ...backends.tokens import TokenPolicy
from ...rollouts.tree import Episode, Group, Sample, Task, Text, seats_of
from ..refusals import refuse
from .generation import Record, as_generated
from .patching import swapped
from .trainer import TrlTrainer


class _Sampled(Exception):
    """Leaves TRL's method at the point where it would compute rewards."""


class EpisodePolicy:
    def __init__(self, trainer: TrlTrainer, tokens: TokenPolicy, record: Record) -> None:
        self._trainer, self._tokens, self._record = trainer, tokens, record

    def sample(self, groups: Sequence[Group]) -> list[Sample]:
        """Every rank must have as many seats as the others."""
        seats = seats_of(groups)
        tasks = [copy.deepcopy(seat.task) for seat in self._trainer.ranks.share(seats)]
        samples = self._trainer.ranks.concatenate(self._play(tasks))
        for group, sample in reversed(list(zip(seats, samples, strict=True))):
            if sample.episode:  # a group stands for the context of its first attempt
                group.task, group.prompt_ids = sample.episode
                group.prompt = group.task["prompt"]
        return samples

    def _play(self, tasks: list[Task]) -> list[Sample]:
        prompt_ids, ids, masks, completions, logprobs, supports, _, images, _ = self._run_trl(tasks)
        if images and any(images):
            raise refuse("images from tools or environments", "attempts are trained as text only", "Return text")
        samples = []
        for row, generated in enumerate(as_generated(self._trainer, ids, logprobs, supports)):
            context = Group(tasks[row], tasks[row]["prompt"], np.asarray(prompt_ids[row], np.int32))
            sample = self._tokens.read(context, generated)
            sample.episode = Episode(context.task, context.prompt_ids)
            if masks:
                sample.written = np.asarray(masks[row], np.int32)
                self._read_last_reply(sample, context, completions[row], masks[row])
            samples.append(sample)
        return samples

    def _read_last_reply(self, sample: Sample, group: Group, completion: Text, written: Sequence[int]) -> None:
        """TRL's completion holds the tools' results too. Only its last reply can be all reasoning."""
        start = max((index + 1 for index, flag in enumerate(written) if not flag), default=0)
        context = [*group.prompt_ids.tolist(), *sample.ids[:start].tolist()]
        last, reader = sample.ids[start:].tolist(), self._tokens.reader
        sample.completion, sample.unfinished = completion, ""
        if last and reader.is_unfinished(context, last, sample.truncated):
            reply, sample.unfinished = reader.read(context, last, not isinstance(completion, str), sample.truncated)
            sample.completion = (
                reply if isinstance(reply, str) or isinstance(completion, str) else completion[:-1] + reply
            )

    def _run_trl(self, tasks: list[Task]) -> list[Any]:
        """What TRL's `_generate` returns. The tasks get the prompts and columns that TRL would give to rewards."""
        trainer, generate = self._trainer, self._trainer._generate
        results: list[Any] = []
        logged: dict[str, list[float]] = defaultdict(list)

        def keep(prompts: list[Text]) -> list[Any]:
            results.extend(generate(prompts))
            return results

        def stop(inputs: list[Task], prompts: list[Text], *_: object) -> NoReturn:
            for task, prompt in zip(inputs, prompts, strict=True):
                task["prompt"] = prompt
            raise _Sampled

        def skip_scoring(*_: object, **__: object) -> tuple[None, None, None]:
            """The engine scores the old and reference policies, and logs lengths, itself."""
            return None, None, None

        hooks = {"_generate": keep, "_calculate_rewards": stop, "_get_per_token_logps_and_entropies": skip_scoring}
        with (
            swapped(trainer, **hooks, beta=0.0, _metrics={"train": logged, "eval": logged}),
            swapped(trainer.state, num_input_tokens_seen=0),
            suppress(_Sampled),
        ):
            GRPOTrainer._generate_and_score_completions(trainer, tasks)
        self._record({name: values[-1] for name, values in logged.items() if name.startswith("tools/")})
        return results
