"""A two-turn step with colocated vLLM, streamed and in lockstep. It needs the environment of `make test-stack`."""

import os
from collections import defaultdict
from functools import partial
from itertools import count
from statistics import median

from tests.stack.launch import ENVIRONMENT
from trl_feedback import Verdict, load_tasks
from trl_feedback.rewards import CodeReward

from .rig import Step, clock, main, part_marks
from .timing import compared, in_turns

HANGS = "import time\ntime.sleep(1000)"


def with_timeouts(reward):
    """One of the 8 first attempts and one of the 16 retries wait until the time limit. None counts as solved."""
    grade, programs = reward._grade, count()

    def hanging(job):
        verdict = grade(job._replace(code=HANGS) if next(programs) in (0, 12) else job)
        return Verdict(float(verdict) / 2, "Wrong.")

    reward._grade = hanging
    return reward


class Stopwatch:
    """The seconds that a module's calls have taken."""

    def __init__(self, module):
        self.seconds = 0.0
        module.register_forward_pre_hook(lambda *_: self._add(-clock()))
        module.register_forward_hook(lambda *_: self._add(clock()))

    def _add(self, seconds):
        self.seconds += seconds


def measure(rig, rounds=4):
    options = {"use_vllm": True, "vllm_max_model_length": 1024, "max_completion_length": 32, "num_generations": 4}
    options |= {"num_retries": 2, "optim": "sgd", "vllm_importance_sampling_correction": False}
    options |= {"generation_kwargs": {"ignore_eos": True}, "skip_zero_advantage": False}  # equal work in both arms
    tasks = load_tasks("tiny-python").select(range(2)).remove_columns("solution")  # it would count as a program
    trainer = rig.trainer(part_marks, tasks, **options)
    drawing = Stopwatch(trainer.vllm_generation.llm.llm_engine.model_executor.driver_worker.model_runner.sampler)

    def seconds(new_reward, lockstep):
        trainer.args.lockstep, drawing.seconds = lockstep, 0.0
        trainer.reward_funcs[0] = new_reward()  # a used one would remember the verdicts of this step
        step = Step(trainer, keep_gradient=False)
        parts["Seconds before the update"][lockstep].append(step.seconds - step.update_seconds)
        parts["Of those, drawing tokens from the logits"][lockstep].append(drawing.seconds)
        parts["The sampler's idle share"][lockstep].append(step.metrics["seconds/sampler_idle_share"])
        return step.seconds

    parts = defaultdict(lambda: ([], []))
    for label, new_reward, target in (
        ("An instant reward", lambda: part_marks, 0.97),
        ("A program times out in each turn", lambda: with_timeouts(CodeReward(workers=3)), 1.3),
    ):
        seconds(new_reward, True)  # a warm-up
        parts.clear()
        streamed, lockstep = in_turns(rounds, partial(seconds, new_reward, False), partial(seconds, new_reward, True))
        yield f"{label}: {compared(streamed, lockstep, target)}"
        for part, (ours, theirs) in parts.items():
            yield f"    {part}: {median(ours):.2f} against {median(theirs):.2f}"


if __name__ == "__main__":
    os.environ.update(
        {name: value for name, value in ENVIRONMENT.items() if name.startswith(("VLLM", "TORCH", "GLOO", "MASTER"))}
    )
    main(measure)
