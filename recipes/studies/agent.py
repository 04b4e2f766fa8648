"""The example agent on a pretrained model: a warm start that teaches it to call a tool, training, and evaluation."""

import json
import random
from importlib.resources import files
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from recipes import agent
from trl_feedback.evaluation import evaluate_model

from .run import MODEL
from .warm_start import warm_start

FOLDER = Path("outputs/agent-135m")
LIMITS = {"max_completion_length": 64, "max_tool_calling_iterations": 1}
SETTINGS = """--use_cpu --bf16 false --activation_checkpointing false --per_device_train_batch_size 16 --max_steps 10
    --learning_rate 3e-5 --feedback_template {feedback} --logging_steps 1 --save_strategy no --report_to none"""


def episode(tokenizer: PreTrainedTokenizerBase, puzzle: int, guess: int) -> list[str]:
    """The texts of an episode that submits a guess, as they are given and written in turn."""
    environment = agent.Divisors()
    messages = [{"role": "user", "content": agent.INSTRUCTION + environment.reset(puzzle)}]
    tools = [environment.remainder, environment.submit]
    opening = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, tokenize=False)  # type: ignore[arg-type]
    call = f"<tool_call>\n{json.dumps({'name': 'submit', 'arguments': {'answer': guess}})}\n</tool_call>"
    result = "\n<|im_start|>user\n<tool_response>\nSubmitted.\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    return [str(opening), call, result, "Done."]


def main() -> None:
    tokenizer, rng = AutoTokenizer.from_pretrained(MODEL), random.Random(0)
    tokenizer.chat_template = files("trl").joinpath("chat_templates/qwen2_5.jinja").read_text()  # its own has no tools
    episodes = [episode(tokenizer, puzzle, rng.randint(1, 9)) for puzzle in agent.TRAIN[:20]]
    warm_start(MODEL, tokenizer, episodes, FOLDER / "start", batch_size=1)
    flags = {"model_name_or_path": FOLDER / "start", "output_dir": FOLDER / "trained", **LIMITS}
    trainer = agent.build([*SETTINGS.split(), *(f"--{name}={value}" for name, value in flags.items())])
    trainer.train()
    trainer.save_model()
    for name in ("start", "trained"):
        evaluation = evaluate_model(
            FOLDER / name,
            agent.tasks(agent.TEST),
            environment_factory=agent.Divisors,
            settings_from=FOLDER / "trained",
            temperature=1.0,
            output=FOLDER / f"{name}.json",
        )
        print(name, "{metric}: {value:.0%} ({low:.0%} to {high:.0%})".format(**evaluation.scores[0]), flush=True)


if __name__ == "__main__":
    main()
