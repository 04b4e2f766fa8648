"""What a finished run tells its user, in plain words."""

from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter

from ...rollouts.log import read_rollouts
from ...trainer.trainer import FeedbackTrainer


def print_shares(trainer: FeedbackTrainer, labels: Mapping[str, str]) -> None:
    """Print the mean of each metric over the logged steps, under its label."""
    print("\nOver the logged steps")
    for metric, label in labels.items():
        values = [entry[metric] for entry in trainer.state.log_history if entry.get(metric) is not None]
        print(f"    {label}: {f'{sum(values) / len(values):.0%}' if values else 'none'}")


def retry_shares(turns: int) -> dict[str, str]:
    later = {f"solved_within/turn_{turns}": "Solved at first or after feedback"} if turns > 1 else {}
    return {"solved_within/turn_1": "Solved at first"} | later


def print_a_repair(trainer: FeedbackTrainer) -> None:
    """Print the log's shortest failed attempt that was repaired, with its feedback and its repair."""
    columns = ["step", "id", "parent", "solved", "task", "completion", "feedback"]
    rows = {(row["step"], row["id"]): row for row in read_rollouts(trainer.args.folder).select_columns(columns)}
    repairs = []
    for row in rows.values():
        if row["solved"] and row["parent"] is not None:
            repairs.append((rows[row["step"], row["parent"]], row))
    if not repairs:
        print("\nNo logged attempt was repaired.")
        return
    failure, repair = min(repairs, key=lambda pair: len(pair[0]["completion"] + pair[1]["completion"]))
    print(f"\nA repaired attempt, from step {repair['step']}")
    _show("Task", failure["task"])
    _show("Failed attempt", failure["completion"])
    _show("Feedback", failure["feedback"])
    _show("Repair", repair["completion"])


def print_a_contrast(trainer: FeedbackTrainer) -> None:
    """Two solved attempts at one task that were paid differently: the widest gap of the last step that has one."""
    columns = ["step", "group", "solved", "task", "completion", "credit"]
    groups = defaultdict(list)
    for row in read_rollouts(trainer.args.folder).select_columns(columns):
        if row["solved"] and row["credit"] is not None:
            groups[row["step"], row["group"]].append(row)
    contrasts = []
    for (step, _), rows in groups.items():
        rows.sort(key=itemgetter("credit"))
        if (gap := rows[-1]["credit"] - rows[0]["credit"]) > 0:
            contrasts.append((step, gap, rows[-1], rows[0]))
    if not contrasts:
        print("\nNo logged task has two solved attempts that were paid differently.")
        return
    step, _, better, worse = max(contrasts, key=itemgetter(0, 1))
    print(f"\nTwo solved attempts at one task, from step {step}")
    _show("Task", better["task"])
    _show(f"More like the demonstrations, paid {better['credit']:.2f}", better["completion"])
    _show(f"Less like them, paid {worse['credit']:.2f}", worse["completion"])


def _show(title: str, text: str) -> None:
    """Print a model's text, without the control characters that a terminal would obey."""
    printable = "".join(character for character in text.strip() if character.isprintable() or character in "\n\t")
    print(f"{title}:", *(f"    {line}" for line in printable.split("\n")), sep="\n")
