"""MURPHY's recipe."""

from trl import ModelConfig

from ..engine.trainer import FeedbackTrainer
from ..murphy.config import MurphyConfig
from ..murphy.trainer import MurphyTrainer
from ..rollouts.log import read_rollouts
from .critics import CriticArguments, critic_for
from .inputs import grader_for, own_rewards, trainer_arguments
from .running import Run, average, show

Arguments, Config = CriticArguments, MurphyConfig


def build(script: CriticArguments, args: MurphyConfig, model: ModelConfig) -> Run:
    rewards = own_rewards(script)
    arguments = trainer_arguments(script, args, model)
    rewards = rewards or [grader_for(script, arguments)]
    trainer = MurphyTrainer(reward_funcs=rewards, feedback_provider=critic_for(script), **arguments)

    def summarise(trainer: FeedbackTrainer) -> None:
        if args.max_logged_trees != 0:
            _show_a_repair(str(args.folder))
        print("\nSolve rate by turn (mean over the logged steps)")
        for turn in range(1, args.max_turns + 1):
            print(f"    turn {turn}: {average(trainer, f'solve_rate/turn_{turn}')}")

    return Run(trainer, ("solve_rate", "solved_within", "repair_rate", "tree_size"), summarise)


def _show_a_repair(output_dir: str) -> None:
    columns = ["step", "id", "parent", "solved", "task", "completion", "feedback"]
    rows = {(row["step"], row["id"]): row for row in read_rollouts(output_dir).select_columns(columns)}
    repairs = []
    for row in rows.values():
        if row["solved"] and row["parent"] is not None:
            repairs.append((rows[row["step"], row["parent"]], row))
    if not repairs:
        print("\nNo logged attempt was repaired.")
        return
    failure, repair = min(repairs, key=lambda pair: len(pair[0]["completion"] + pair[1]["completion"]))
    print(f"\nA repaired attempt, from step {repair['step']}")
    show("Task", failure["task"])
    show("Failed attempt", failure["completion"])
    show("Feedback", failure["feedback"])
    show("Repair", repair["completion"])
