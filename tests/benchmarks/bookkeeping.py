"""The engine's own work for one step on two ranks: exchange, grading calls, credit, log, planning, batches and tries.

No model runs, and the generator and tokenizer are replaced by ready-made ids.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace

TOKENS, TASK, FEEDBACK = 2000, 200, 100


def measure(tasks):
    import numpy as np
    import psutil

    from tests import kit
    from trl_feedback.packing.trie import Trie
    from trl_feedback.retry.contexts import Context
    from trl_feedback.text.replies import Reply
    from trl_feedback.trainer.update.planning import sequence_of

    from .rig import with_contexts

    rng = np.random.default_rng(int(os.environ["RANK"]))

    def ids(count):
        return rng.integers(300, 50_000, count, dtype=np.int32)

    def after(failure):
        return Context("", np.concatenate([sequence_of(failure), ids(FEEDBACK)]), False)

    def reward(completion_ids, **_):
        return [kit.Verdict(row[0] % 10 / 10, "x" * 400) for row in completion_ids]

    with tempfile.TemporaryDirectory() as folder:
        options = {"num_generations": 8, "per_device_train_batch_size": tasks * 4, "max_completion_length": TOKENS}
        options |= {"max_tokens_per_pass": 16_384, "ddp_backend": "gloo", "ddp_timeout": 300}
        dataset = kit.tasks(tasks, chat=False)
        trainer = kit.murphy(kit.save_tiny(folder), folder, reward, dataset, **options)
        completions, logprobs = [ids(TOKENS).tolist() for _ in range(61)], [-1.0] * TOKENS
        trainer._generate_single_turn = lambda rows, *_: (
            [[int(ids(1)[0]), *completions[row % 61][1:]] for row in range(len(rows))],
            [logprobs] * len(rows),
            None,
        )
        trainer._task_loader._prompts = replace(trainer._prompts, render=lambda prompt: ids(TASK))
        trainer._rollouts.sampler.reader.read = lambda context, sampled, *_: Reply(f"{sampled[0]:8000}")
        with_contexts(trainer, after)
        trainer._sharing_check.decide()
        trainer.model.train()
        inputs = trainer.ranks.share([task for task in dataset for _ in range(8)])

        trainer.ranks.concatenate([])
        memory, started = psutil.Process().memory_info().rss, time.perf_counter()
        generation = trainer._roll_out(inputs)
        (work,) = generation.plan(0, 1)
        for _, units in work.micro_batches:
            generation.scorer.batch([row for (row,) in units])
            Trie.of([sequence_of(row) for (row,) in units])
        seconds = time.perf_counter() - started
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - memory
        assert len(generation.units[0]) == tasks * 72
        seconds, growth = map(max, zip(*trainer.ranks.concatenate([(seconds, growth)]), strict=True))
        trainer.accelerator.print(
            f"{tasks} tasks x 72 attempts x {TOKENS} tokens: {seconds:.2f} s, {growth / 2**20:.0f} MB per rank"
        )


if __name__ == "__main__":
    if "RANK" in os.environ:
        measure(int(sys.argv[1]))
    else:
        from tests.stack.launch import ENVIRONMENT, free_port

        for tasks in (13, 128):
            launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
            command = [*launch, f"--master-port={free_port()}", "-m", __spec__.name, str(tasks)]
            run = subprocess.run(command, env=os.environ | ENVIRONMENT, timeout=600, capture_output=True, text=True)
            print(run.stdout.strip().rpartition("\n")[2] if run.returncode == 0 else run.stderr)
            run.check_returncode()
