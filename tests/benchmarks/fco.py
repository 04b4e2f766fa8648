"""FCO's gradient norm beside GRPO's, on the same solved and failed replies, with SmolLM2-135M-Instruct."""

import tempfile

from tests import kit
from trl_feedback import MulFeRLConfig, MulFeRLTrainer, load_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FEEDBACK = "Read the task again."


def norm(objective, **options):
    tasks = load_tasks("tiny-python").shuffle(seed=0)
    right, wrong = tasks["solution"][:4], tasks["solution"][4:12]

    def reply(context, count):
        task = next(index for index in range(4) if tasks[index]["prompt"][0]["content"] in context)
        is_right = count == 0 if objective == "grpo" else FEEDBACK in context
        return f"```python\n{right[task] if is_right else wrong[2 * task + count]}```"

    def verifier(completions, solution, **_):
        return [kit.Verdict(code in c[0]["content"], FEEDBACK) for c, code in zip(completions, solution, strict=True)]

    with tempfile.TemporaryDirectory() as folder:
        settings = {"num_generations": 2, "max_completion_length": 64, "generation_kwargs": None} | options
        trainer = MulFeRLTrainer(
            MODEL, verifier, MulFeRLConfig(**kit.options(folder, **settings)), tasks.select(range(4))
        )
        kit.script(trainer, reply)
        return kit.norm(kit.train(trainer)[0])


if __name__ == "__main__":
    grpo = norm("grpo", fco_weight=0.0)
    public = {"fco_weight": 0.01, "fco_temperature": 0.005}
    settings = {
        "weight 1": {"fco_weight": 1.0},
        "the public constants": public,
        "summed": public | {"fco_score": "sum"},
    }
    norms = {name: norm("fco", **options) for name, options in settings.items()}
    print(f"GRPO: gradient norm {grpo:.3g}")
    for name, value in norms.items():
        print(f"FCO, {name}: gradient norm {value:.3g}, {value / grpo:.2g} of GRPO's")
