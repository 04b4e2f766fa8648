"""What a probe's attempts say of a model and its tasks: shares, each method's cost, and a recommendation. Pure."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from ..rollouts.tree import Attempt
from .estimators import ratio_interval

_MANY = 0.3  # of first attempts, to be unscorable or to fail by being cut off
_NEXT_TO_NONE = 0.02


class Trial(NamedTuple):
    """A first attempt. If it failed, it has a retry among its children, and a `fresh` sample as the control."""

    first: Attempt
    fresh: Attempt | None = None

    @property
    def retry(self) -> Attempt | None:
        return next(iter(self.first.children), None)


class Share(NamedTuple):
    """A share, with its 95% interval. A share of nothing is 0, and its interval is the whole range."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


class Recommendation(NamedTuple):
    method: str | None  # `None` if something must be mended before any training
    advice: str
    reason: str


@dataclass(frozen=True)
class Findings:
    """The trials of each task."""

    tasks: Sequence[Sequence[Trial]]

    def shares(self) -> dict[str, Share]:
        def repaired(trial: Trial) -> bool:
            return _is_solved(trial.retry)

        def resampled(trial: Trial) -> bool:
            return _is_solved(trial.fresh)

        return {
            "first_solve_rate": self._share(lambda trial: trial.first.grade.solved, _is_scorable),
            "all_failed_share": self._share_of_tasks({False}),
            "mixed_share": self._share_of_tasks({False, True}),
            "all_solved_share": self._share_of_tasks({True}),
            "repaired_with_feedback": self._share(repaired, _is_paired),
            "repaired_by_resampling": self._share(resampled, _is_paired),
            "feedback_gain": self._share(lambda trial: repaired(trial) - resampled(trial), _is_paired, least=-1.0),
            "cut_off_share": self._share(lambda trial: trial.first.sample.truncated),
            "unscorable_share": self._share(lambda trial: not _is_scorable(trial)),
            "no_feedback_share": self._share(lambda trial: not trial.first.feedback, lambda trial: trial.first.failed),
            "cramped_retry_share": self._share(_is_cramped, lambda trial: trial.first.failed),
        }

    def tokens_per_task(self) -> dict[str, int]:
        """What each method samples for one task at its defaults, with groups of the probe's size."""
        size = fmean(map(len, self.tasks))
        group = fmean(_tokens(trial.first for trial in trials) for trials in self.tasks)
        # MURPHY retries one failure of a group, as many times as the group is large.
        retried = [[trial.retry for trial in trials if trial.retry] for trials in self.tasks]
        retries = fmean(_tokens(attempts) / max(len(attempts), 1) for attempts in retried)
        failed = [trials for trials in self.tasks if _outcomes(trials) == {False}]
        # MulFeRL samples a failed group again, and once more if that fails too.
        rounds = [1 if any(_is_solved(trial.retry) for trial in trials) else 2 for trials in failed]
        rescues = sum(count * _tokens(t.retry for t in trials) for count, trials in zip(rounds, failed, strict=True))
        costs = dict.fromkeys(["grpo", "self_distillation", "varl", "noise_corrected"], group)
        costs |= {"murphy": group + size * retries, "mulferl": group + rescues / len(self.tasks)}
        return {method: round(cost) for method, cost in costs.items()}

    def recommendation(self) -> Recommendation:
        shares = self.shares()
        first, gain, repaired = shares["first_solve_rate"], shares["feedback_gain"], shares["repaired_with_feedback"]
        cut = self._share(lambda trial: trial.first.sample.truncated and not trial.first.grade.solved)
        if cut.value >= _MANY:
            reason = (
                f"{cut.value:.0%} of replies were cut off unsolved, which says little of the model or the feedback."
            )
            return Recommendation(None, "Raise max_completion_length", reason)
        if (cramped := shares["cramped_retry_share"].value) >= _MANY and gain.low <= 0:
            reason = f"{cramped:.0%} of retries were cut off, or had no room in the context, so feedback had no chance."
            return Recommendation(None, "Raise max_completion_length, or the context", reason)
        if (unscorable := shares["unscorable_share"].value) >= _MANY:
            reason = f"The reward gave None for {unscorable:.0%} of replies, and nothing is learnt from those."
            return Recommendation(None, "Mend the reward or the tasks", reason)
        if first.value >= 1 - _NEXT_TO_NONE:
            reason = f"{first.value:.0%} of first attempts are solved. Find harder tasks, or check the reward."
            return Recommendation(None, "These tasks are too easy", reason)
        if max(first.value, repaired.value) < _NEXT_TO_NONE:
            reason = "Next to nothing is solved, with feedback or without. Try easier tasks or a stronger model."
            return Recommendation(None, "These tasks are too hard", reason)
        rates = f"{repaired.value:.0%} of failures, and a fresh sample {shares['repaired_by_resampling'].value:.0%}"
        if shares["no_feedback_share"].value > 1 - _NEXT_TO_NONE:
            reason = "The reward gives no feedback. If it can say what is wrong, return a Verdict and probe again."
            return Recommendation("grpo", "Use plain GRPO", reason)
        if gain.low <= 0:
            reason = f"Feedback repairs {rates}, so no gain is established: {gain}."
            return Recommendation("grpo", "Use plain GRPO", reason)
        if (failed := shares["all_failed_share"].value) > 0.5:
            reason = f"On {failed:.0%} of tasks all attempts fail, so GRPO has no signal. Feedback repairs {rates}."
            return Recommendation("mulferl", "Use MulFeRL", reason)
        return Recommendation("murphy", "Use MURPHY", f"Feedback repairs {rates}: a gain of {gain}.")

    def _share(
        self, count: Callable[[Trial], float], among: Callable[[Trial], bool] = lambda trial: True, least: float = 0.0
    ) -> Share:
        chosen = [list(filter(among, trials)) for trials in self.tasks]
        return _ratio([sum(map(count, trials)) for trials in chosen], list(map(len, chosen)), least)

    def _share_of_tasks(self, outcomes: set[bool]) -> Share:
        found = list(map(_outcomes, self.tasks))
        return _ratio([own == outcomes for own in found], list(map(bool, found)))


def _ratio(counts: Sequence[float], totals: Sequence[float], least: float = 0.0) -> Share:
    return Share(sum(counts) / max(sum(totals), 1), *ratio_interval(counts, totals, least))


def _outcomes(trials: Sequence[Trial]) -> set[bool]:
    return {trial.first.grade.solved for trial in trials if _is_scorable(trial)}


def _is_scorable(trial: Trial) -> bool:
    return trial.first.reward is not None


def _is_solved(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.grade.solved


def _is_cramped(trial: Trial) -> bool:
    return trial.retry is None or (trial.retry.sample.truncated and not trial.retry.grade.solved)


def _is_paired(trial: Trial) -> bool:
    """Whether it failed, and both of its second tries were scored. One with no room for a retry is not repaired."""
    return trial.first.failed and all(one is None or one.reward is not None for one in (trial.retry, trial.fresh))


def _tokens(attempts: Iterable[Attempt | None]) -> int:
    return sum(attempt.sample.sampled_tokens for attempt in attempts if attempt)
