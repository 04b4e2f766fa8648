"""The MURPHY trainer."""

from collections.abc import Sequence
from functools import partial

from ..engine.bridge.hub import Card
from ..engine.method import Comparison, Credit, Method, Selection, Toolkit, among_siblings, keep_all
from ..engine.trainer import FeedbackTrainer
from ..retry import budget
from ..retry.contexts import Contexts
from ..retry.diagnosis import Diagnosis
from ..retry.failures import RetryFailures
from ..retry.measures import tree_metrics
from ..rollouts.tree import Attempt, Group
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

    config_class = MurphyConfig
    card = Card("MURPHY", "murphy", "MURPHY", "2511.07833")
    args: MurphyConfig

    def method(self, kit: Toolkit) -> Method:
        args = self.args
        is_linear = args.credit == "trajectory"
        contexts = Contexts(kit.prompts, args.feedback_template, args.max_feedback_length)
        retries = 1 if is_linear else args.num_retries
        retries_of = credit.own_children if args.expansion_budget is None else budget.retries_of
        return Method(
            expander=RetryFailures(contexts, args.max_turns, retries, args.expansion_budget, kit.ranks),
            selection=_pruning(args),
            credit=_backup(args, retries_of),
            advantages=among_chains if is_linear else among_siblings,
            measures=[partial(tree_metrics, turns=args.max_turns, retries_of=retries_of)],
            diagnosis=_diagnosis(args),
        )


def _pruning(args: MurphyConfig) -> Selection:
    if args.pruning == "none":
        return keep_all
    prune = pruning.prune_attempts if args.pruning == "intra" else pruning.prune_groups
    return partial(prune, budget=args.pruning_budget or max(args.group_size() // 2, 2))


def _backup(args: MurphyConfig, retries_of: credit.Children) -> Credit:
    if args.credit == "trajectory":
        return credit.trajectory
    if args.credit == "mars":
        return partial(credit.mars, children_of=retries_of)
    return partial(
        credit.mers,
        max_turns=args.max_turns,
        gamma=args.mers_gamma,
        cap=args.solved_threshold,
        normalize=args.mers_normalize,
        children_of=retries_of,
    )


def among_chains(trees: Sequence[Group], comparison: Comparison) -> dict[Attempt, float]:
    """GRPO-MT: a task's chains are compared by their last attempts, and every attempt gets its chain's advantage."""
    endings = [[chain[-1] for chain in credit.chains(tree)] for tree in trees]
    advantages = {}
    for last, advantage in comparison.within(endings).items():
        advantages.update(dict.fromkeys(last.lineage(), advantage))
    return advantages


def _diagnosis(args: MurphyConfig) -> Diagnosis | None:
    if args.max_turns == 1:
        return None
    return Diagnosis(
        always_solved="almost nothing is retried, and MURPHY is plain GRPO",
        never_solved="every attempt is retried, even a right one, and no repair is counted",
        no_feedback="retries are not told what went wrong" if args.max_feedback_length else "",
    )
