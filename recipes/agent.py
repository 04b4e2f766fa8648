"""MURPHY with an agent: Reasoning Gym's greatest-common-divisor puzzles, solved by calling tools.

pip install reasoning-gym
accelerate launch recipes/agent.py --model_name_or_path Qwen/Qwen3-0.6B --output_dir outputs/agent
"""

from collections.abc import Sequence

import reasoning_gym
from datasets import Dataset
from trl import ModelConfig, TrlParser

from trl_feedback import MurphyConfig, MurphyTrainer, Verdict

PUZZLES = reasoning_gym.create_dataset("gcd", size=1000, seed=0)
TRAIN, TEST = range(900), range(900, 1000)
INSTRUCTION = "Work with the tools, and finish by calling submit.\n\n"


class Divisors:
    """Each public method but `reset` and `get_reward` is a tool."""

    def reset(self, puzzle: int, **columns: object) -> str:
        """The row decides the puzzle, so a retry meets the one that it failed."""
        self._puzzle = PUZZLES[puzzle]
        self._answer: int | None = None
        return str(self._puzzle["question"])

    def remainder(self, dividend: int, divisor: int) -> int:
        """Divides one whole number by another, and gives what is left.

        Args:
            dividend: The number to divide.
            divisor: The number to divide it by.
        """
        return int(dividend) % int(divisor)

    def submit(self, answer: int) -> str:
        """Hands in the final answer.

        Args:
            answer: The greatest common divisor.
        """
        self._answer = int(answer)
        return "Submitted."

    def get_reward(self) -> Verdict:
        if not self._answer:
            return Verdict(0.0, "No answer above 0 was submitted.")
        if PUZZLES.score_answer(str(self._answer), self._puzzle) == 1:
            return Verdict(1.0)
        for number in self._puzzle["metadata"]["numbers"]:
            if number % self._answer:
                return Verdict(0.0, f"{self._answer} does not divide {number}.")
        return Verdict(0.0, f"{self._answer} divides them all, but it is not the greatest divisor.")


def tasks(puzzles: Sequence[int]) -> Dataset:
    return Dataset.from_list([{"prompt": [{"role": "user", "content": INSTRUCTION}], "puzzle": n} for n in puzzles])


def build(flags: Sequence[str] | None = None) -> MurphyTrainer:
    parser = TrlParser([MurphyConfig, ModelConfig])  # type: ignore[list-item]
    parser.set_defaults(max_tool_calling_iterations=8, chat_template_kwargs={"enable_thinking": False})
    args, model = parser.parse_args_and_config(flags)
    return MurphyTrainer(model.model_name_or_path, None, args, tasks(TRAIN), environment_factory=Divisors)


if __name__ == "__main__":
    trainer = build()
    trainer.train()
    trainer.save_model()
