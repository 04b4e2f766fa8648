"""A two-turn step with colocated vLLM, streamed and in lockstep. It needs the environment of `make test-stack`."""

import os
from itertools import count

from tests.stack.launch import ENVIRONMENT
from trl_feedback import Verdict, load_tasks
from trl_feedback.rewards import CodeReward

from .rig import Step, compared, in_turns, main, part_marks

HANGS = "import time\ntime.sleep(1000)"


def with_timeouts(reward, every):
    """Every so many programs, one waits until the time limit. None counts as solved, so trees are of one size."""
    grade, programs = reward._grade, count(1)

    def hanging(job):
        verdict = grade(job._replace(code=HANGS) if next(programs) % every == 0 else job)
        return Verdict(float(verdict) / 2, "Wrong.")

    reward._grade = hanging
    return reward


def measure(rig, rounds=3):
    options = {"use_vllm": True, "vllm_max_model_length": 1024, "max_completion_length": 32, "num_generations": 4}
    options |= {"num_retries": 2, "optim": "sgd", "vllm_importance_sampling_correction": False}
    options |= {"generation_kwargs": {"ignore_eos": True}, "skip_zero_advantage": False}  # equal work in both arms
    trainer = rig.trainer(CodeReward(workers=8), load_tasks("tiny-python").select(range(2)), **options)

    def seconds(lockstep):
        trainer.args.lockstep = lockstep
        step = Step(trainer, keep_gradient=False)
        idle[lockstep], growing[lockstep] = (
            step.metrics["seconds/sampler_idle_share"],
            step.seconds - step.update_seconds,
        )
        return step.seconds

    for label, reward, target in (
        ("10% of programs time out", with_timeouts(trainer.reward_funcs[0], 10), 1.3),
        ("An instant reward", part_marks, 0.97),
    ):
        trainer.reward_funcs[0], idle, growing = reward, {}, {}
        seconds(True)  # a warm-up
        streamed, lockstep = in_turns(rounds, lambda: seconds(False), lambda: seconds(True))
        yield (
            f"{label}: {compared(streamed, lockstep, target)}. Before the update: {growing[False]:.1f} s against "
            f"{growing[True]:.1f} s. The sampler is idle for {idle[False]:.0%} of the step, against {idle[True]:.0%}."
        )


if __name__ == "__main__":
    os.environ.update(
        {name: value for name, value in ENVIRONMENT.items() if name.startswith(("VLLM", "TORCH", "GLOO", "MASTER"))}
    )
    main(measure)
