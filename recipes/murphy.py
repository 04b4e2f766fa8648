"""Train with MURPHY on code tasks.

accelerate launch recipes/murphy.py
accelerate launch recipes/murphy.py --dataset_name mbpp --max_steps 100
accelerate launch --config_file recipes/accelerate/zero3.yaml recipes/murphy.py \
    --config recipes/configs/murphy/olmo2-7b.yaml
"""

from dataclasses import dataclass, field

from common import TaskArguments, average, parse, show, train_and_save, trainer_arguments

from trl_feedback import MurphyConfig, MurphyTrainer, read_rollouts
from trl_feedback.rewards import CodeReward


@dataclass
class Arguments(TaskArguments):
    test_timeout: float = field(default=6.0, metadata={"help": "Seconds for one test case."})


def show_a_repair(output_dir: str) -> None:
    columns = ["step", "id", "parent", "solved", "task", "completion", "feedback"]
    rows = {(row["step"], row["id"]): row for row in read_rollouts(output_dir).select_columns(columns)}
    repairs = [
        (rows[row["step"], row["parent"]], row) for row in rows.values() if row["solved"] and row["parent"] is not None
    ]
    if not repairs:
        print("\nNo logged attempt was repaired.")
        return
    failure, repair = min(repairs, key=lambda pair: len(pair[0]["completion"] + pair[1]["completion"]))
    print(f"\nA repaired attempt, from step {repair['step']}")
    show("Task", failure["task"])
    show("Failed attempt", failure["completion"])
    show("Feedback", failure["feedback"])
    show("Repair", repair["completion"])


def main() -> None:
    script, args, model = parse("murphy/demo.yaml", Arguments, MurphyConfig)
    reward = CodeReward(timeout=script.test_timeout, allow_unisolated=script.allow_unisolated)
    trainer = MurphyTrainer(reward_funcs=reward, **trainer_arguments(script, args, model))
    train_and_save(trainer, "solve_rate", "solved_within", "repair_rate", "tree_size")
    if trainer.is_world_process_zero():
        if args.max_logged_trees != 0:
            show_a_repair(args.output_dir)
        print("\nSolve rate by turn (mean over the logged steps)")
        for turn in range(1, args.max_turns + 1):
            print(f"    turn {turn}: {average(trainer, f'solve_rate/turn_{turn}')}")


if __name__ == "__main__":
    main()
