"""Notices, in a run's first steps, that the verifier leaves the method with nothing to do. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..rollouts.tree import Group, attempts_of, verifier_first

_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Diagnosis:
    """What each state of affairs means for a method. An empty text means that it does no harm."""

    always_solved: str
    never_solved: str
    no_feedback: str = ""
    threshold_option: str = "solved_threshold"


@dataclass
class Evidence:
    """Counts of what the verifier has said so far."""

    first_attempts: int = 0
    solved_first: int = 0
    solved: int = 0
    failed: int = 0
    failed_with_feedback: int = 0
    solved_rewards: set[float] = field(default_factory=set)
    rewards: dict[int, set[float]] = field(default_factory=dict)  # the distinct values of each function, verifier first

    def add(self, trees: Sequence[Group]) -> None:
        for attempt in attempts_of(trees):
            if attempt.reward is None:
                continue
            grade, is_first = attempt.grade, attempt.group.turn == 1
            self.first_attempts += is_first
            self.solved_first += is_first and grade.solved
            self.solved += grade.solved
            self.failed += attempt.failed
            self.failed_with_feedback += attempt.failed and bool(grade.feedback)
            if grade.solved:
                self.solved_rewards.add(attempt.reward)
            for index, reward in enumerate(verifier_first(grade.rewards, grade.verifier)):
                if reward is not None:
                    self.rewards.setdefault(index, set()).add(reward)


def findings(evidence: Evidence, diagnosis: Diagnosis, names: Sequence[str], threshold: float) -> Iterator[str]:
    """The warnings, each with the function, the consequence and the option to change. The verifier is `names[0]`."""
    who, option = f"The verifier {names[0]!r}", diagnosis.threshold_option
    if not evidence.first_attempts:
        yield f"{who} gave None for every attempt, so nothing is learnt. Check it, or name another with verifier=."
        return
    lowest, highest = min(evidence.rewards[0]), max(evidence.rewards[0])
    varied = [names[index] for index, values in evidence.rewards.items() if index > 0 and len(values) > 1]
    other = f"If another function tells right from wrong, set verifier={varied[0]!r}. " if varied else ""
    scale = f"Its rewards run from {lowest:g} to {highest:g}, and {option} is {threshold:g}. "
    scale += "Set that to the reward of a right answer."
    share = evidence.solved_first / evidence.first_attempts
    if share >= _NEARLY_ALL:
        other = other or "If it only checks the format, name the function that checks the answer with verifier=. "
        yield f"{who} counts {share:.0%} of first attempts as solved, so {diagnosis.always_solved}. {other}{scale}"
    elif not evidence.solved:
        remedy = f"{other}{scale} If it is, the tasks may be too hard."
        yield f"{who} has never counted an attempt as solved, so {diagnosis.never_solved}. {remedy}"
    elif threshold == 1.0 < highest and len(evidence.solved_rewards) > 1:
        yield f"{who} counts {share:.0%} of first attempts as solved, some with less than its best reward. {scale}"
    if diagnosis.no_feedback and evidence.failed and not evidence.failed_with_feedback:
        yield (
            f"{who} gave no feedback on any of {evidence.failed} failed attempts, so {diagnosis.no_feedback}. Return "
            "Verdict(reward, feedback=...) from it, or from any other of reward_funcs."
        )
