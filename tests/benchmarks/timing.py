"""Times arms against each other within one run. It imports nothing heavy, which would slow an arm that forks."""

from statistics import median


def in_turns(rounds, *arms):
    """Each arm's seconds in each round. Every other round runs backwards, so that a drift in speed favours no arm."""
    seconds = [[] for _ in arms]
    for number in range(rounds):
        for arm, times in list(zip(arms, seconds, strict=True))[:: -1 if number % 2 else 1]:
            times.append(arm())
    return seconds


def compared(ours, theirs, target):
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    return (
        f"{median(ours):.2f} s against {median(theirs):.2f} s: {median(ratios):.2f}x "
        f"({min(ratios):.2f} to {max(ratios):.2f}; target {target}x)"
    )
