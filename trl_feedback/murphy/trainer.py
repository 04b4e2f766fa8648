"""The MURPHY trainer."""

from collections.abc import Sequence
from typing import ClassVar

from ..engine.run.diagnosis import Diagnosis
from ..engine.trainer import FeedbackTrainer
from ..retry import budget as expansion
from ..retry.contexts import Context, ContextBuilder, Turn
from ..rollouts.metrics import Mean, mean, solve_rates, solved_within
from ..rollouts.tree import Attempt, Group, attempts_of, groups_of
from ..text.reasoning import as_earlier_turn
from . import credit, pruning
from .config import MurphyConfig


class MurphyTrainer(FeedbackTrainer):
    """GRPO on trees of retries, from [MURPHY](https://huggingface.co/papers/2511.07833).

    Each failed attempt is shown its feedback and sampled again, and the rewards of the retries are passed back to it.
    The arguments are those of [`~trl.GRPOTrainer`]. The verifier, by default the first reward function, decides
    which attempts are solved. Any reward function gives feedback by returning a [`Verdict`].

    Example:

    ```python
    from trl_feedback import MurphyConfig, MurphyTrainer, load_tasks
    from trl_feedback.rewards import CodeReward

    tasks = load_tasks("mbpp", split="train")
    MurphyTrainer("Qwen/Qwen3-1.7B", CodeReward(), MurphyConfig("out"), tasks).train()
    ```
    """

    _config_class = MurphyConfig
    _name = "MURPHY"
    _tag_names: ClassVar[list[str]] = ["trl", "trl_feedback", "grpo", "murphy"]
    _paper: ClassVar[dict[str, str]] = {"title": "MURPHY", "id": "2511.07833"}

    def _grow(self, trees: list[Group]) -> None:
        size = self.args._retries(len(trees[0].attempts))
        contexts = []
        for turn in range(1, self.args.max_turns):
            failures = [failure for tree in trees for failure in self._to_retry(tree, turn)]
            built = self._ranks.map(self._retry_contexts, failures)
            groups = [Group(a.group.task, c.prompt, c.ids, parent=a) for a, c in zip(failures, built, strict=True) if c]
            self._sample(groups, size)
            contexts += built
        self._record(
            {
                "contexts/shortened": float(sum(context.shortened for context in contexts if context)),
                "contexts/no_room": float(sum(context is None for context in contexts)),
            }
        )

    def _to_retry(self, tree: Group, turn: int) -> list[Attempt]:
        failures = [attempt for attempt in attempts_of([tree]) if attempt.failed and attempt.group.turn == turn]
        budget = self.args.expansion_budget
        return failures if budget is None else expansion.most_distinct(failures, budget)

    def _retry_contexts(self, failures: Sequence[Attempt]) -> list[Context | None]:
        args = self.args
        builder = ContextBuilder(
            self._sampler.tokenize, self._text, args.feedback_template, args.max_feedback_length, self._context_limit
        )
        return [
            builder.build(failure.group.task["prompt"], [_as_turn(attempt) for attempt in failure.lineage()])
            for failure in failures
        ]

    def _assign_credit(self, trees: list[Group]) -> None:
        args = self.args
        for tree in trees:
            if args.pruning != "none":
                prune = pruning.prune_attempts if args.pruning == "intra" else pruning.prune_groups
                prune(tree, args.pruning_budget or max(args.num_generations // 2, 2))
            for attempt, value in self._back_up(tree).items():
                attempt.credit = value
        if args.credit == "trajectory":
            chains = [credit.chains(tree) for tree in trees]
            self._compare([[chain[-1] for chain in siblings] for siblings in chains])
            for chain in (chain for siblings in chains for chain in siblings):
                for attempt in chain:
                    attempt.advantage = chain[-1].advantage
        else:
            self._compare([credit.kept(group.attempts) for group in groups_of(trees)])
        self._record(solve_rates(trees, args.max_turns) | _tree_metrics(trees))
        self._record(solved_within(trees, args.max_turns, self._retries_of))
        self._record(_chain_solve_rates(trees, args.max_turns, self._retries_of))

    @property
    def _retries_of(self) -> credit.Children:
        return credit.own_children if self.args.expansion_budget is None else expansion.retries_of

    def _diagnosis(self) -> Diagnosis | None:
        if self.args.max_turns == 1:
            return None
        return Diagnosis(
            always_solved="almost nothing is retried, and MURPHY is plain GRPO",
            never_solved="every attempt is retried, even a right one, and no repair is counted",
            no_feedback="" if self.args.max_feedback_length == 0 else "retries are not told what went wrong",
        )

    def _back_up(self, tree: Group) -> dict[Attempt, float]:
        args = self.args
        children = self._retries_of
        if args.credit == "mers":
            return credit.mers(
                tree, args.max_turns, args.mers_gamma, args.solved_threshold, args.mers_normalize, children
            )
        return credit.mars(tree, children) if args.credit == "mars" else credit.trajectory(tree)


def _as_turn(attempt: Attempt) -> Turn:
    sample = attempt.sample
    reply = (
        sample.completion
        if isinstance(sample.completion, str)
        else as_earlier_turn(sample.completion, sample.truncated)
    )
    return Turn(reply, attempt.grade.feedback)


def _tree_metrics(trees: list[Group]) -> dict[str, float]:
    attempts = attempts_of(trees)
    return {
        "repair_rate": mean(any(child.grade.solved for child in a.children) for a in attempts if a.retry),
        "tree_size": Mean(len(attempts) / len(trees), len(trees)),
        "pruned_share": mean(attempt.objective is None for attempt in attempts),
    }


def _chain_solve_rates(trees: list[Group], turns: int, retries_of: credit.Children) -> dict[str, float]:
    """The chance of a solution by each turn with a single retry for each failure, which is what evaluation gives."""

    def chance(attempt: Attempt, turn: int) -> float:
        retries = [retry for retry in retries_of(attempt) if retry.reward is not None]
        if attempt.group.turn == turn or not retries:
            return float(attempt.grade.solved)
        return mean(chance(retry, turn) for retry in retries)

    firsts = [attempt for tree in trees for attempt in tree.attempts if attempt.reward is not None]
    return {f"chain_solve_rate/turn_{turn}": mean(chance(a, turn) for a in firsts) for turn in range(2, turns + 1)}
