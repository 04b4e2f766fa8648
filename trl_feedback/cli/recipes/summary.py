"""What a finished run tells its user, in plain words."""

from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter

from ...rollouts.log import read_rollouts
from ...trainer.trainer import FeedbackTrainer

SOLVED_AT_FIRST = {"solved_within/turn_1": "Solved at first"}


def print_shares(trainer: FeedbackTrainer, labels: Mapping[str, str]) -> None:
    """Print the mean of each metric over the logged steps, under its label."""
    print("\nOver the logged steps")
    for metric, label in labels.items():
        values = [entry[metric] for entry in trainer.state.log_history if entry.get(metric) is not None]
        print(f"    {label}: {f'{sum(values) / len(values):.0%}' if values else 'none'}")


def print_a_repair(trainer: FeedbackTrainer) -> None:
    """Print the logged repair that is most like its failure, and so the easiest to read, with the feedback."""
    columns = ["step", "id", "parent", "solved", "task", "completion", "feedback"]
    rows = {(row["step"], row["id"]): row for row in read_rollouts(trainer.args.folder).select_columns(columns)}
    repairs = []
    for row in rows.values():
        if row["solved"] and row["parent"] is not None:
            repairs.append((rows[row["step"], row["parent"]], row))
    if not repairs:
        print("\nNo logged attempt was repaired.")
        return
    failure, repair = max(repairs, key=lambda pair: _shared_lines(pair[0]["completion"], pair[1]["completion"]))
    print(f"\nA repaired attempt, from step {repair['step']}")
    _show("Task", failure["task"])
    _show("Failed attempt", failure["completion"])
    _show("Feedback", failure["feedback"])
    _show("Repair", repair["completion"])


def _shared_lines(first: str, second: str) -> float:
    ours, theirs = set(first.split("\n")), set(second.split("\n"))
    return len(ours & theirs) / len(ours | theirs)


def print_the_control(trainer: FeedbackTrainer) -> None:
    """How often a retry solves a failure, beside how often a fresh sample does: the failure's siblings are such."""
    columns = ["step", "tree", "turn", "reward", "solved"]
    rows = read_rollouts(trainer.args.folder).select_columns(columns)
    trees: dict[tuple[int, int], tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for row in rows:
        if row["turn"] <= 2 and row["reward"] is not None:
            trees[row["step"], row["tree"]][row["turn"] - 1].append(row["solved"])
    # A tree weighs as much as it has failures, or choosing one of them to retry would favour the easier tasks.
    cases = [(first.count(False), first, retries) for first, retries in trees.values() if retries and len(first) > 1]
    if failures := sum(weight for weight, _, _ in cases):
        retried = sum(weight * sum(retries) / len(retries) for weight, _, retries in cases) / failures
        resampled = sum(weight * sum(first) / (len(first) - 1) for weight, first, _ in cases) / failures
        print(f"\nOne more try at each of {failures} logged failures solves")
        print(f"    With its feedback: {retried:.0%}\n    As a fresh sample, without feedback: {resampled:.0%}")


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
