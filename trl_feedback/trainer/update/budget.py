"""How many tokens a micro-batch may hold."""

import logging
from collections.abc import Sequence

from ...config import FeedbackConfig
from ...packing.trie import round_up
from ...rollouts.tree import Group, attempts_of
from ...trl_compat.loss import LossSettings

logger = logging.getLogger(__name__)


class MicroBatchBudget:
    """Works out each generation's limit on a micro-batch, and warns once of rows that exceed it."""

    def __init__(self, args: FeedbackConfig) -> None:
        self._args = args
        self._has_warned = args.process_index != 0

    def tokens(self, trees: Sequence[Group], settings: LossSettings, packed: bool) -> int:
        """`max_tokens_per_pass`, or else what one of TRL's batches of first attempts would hold.

        A prefix tree gets room for one retry's context more, which each micro-batch has to repeat.
        """
        args, attempts = self._args, attempts_of(trees)
        if args.max_tokens_per_pass is None:
            rows = args.per_device_train_batch_size if settings.is_training else args.per_device_eval_batch_size
            prompt = max(len(tree.prompt_ids) for tree in trees)
            completion = args.max_completion_length or max(len(attempt.sample.ids) for attempt in attempts)
            stem = max((len(a.prompt_ids) for a in attempts if packed and a.group.parent), default=0)
            return stem + rows * (round_up(prompt, settings.pad_multiple) + round_up(completion, settings.pad_multiple))
        lengths = [len(attempt.prompt_ids) + len(attempt.sample.ids) for attempt in attempts if attempt.objective]
        if max(lengths, default=0) > args.max_tokens_per_pass and not self._has_warned:
            self._has_warned = True
            logger.warning(
                f"A row of {max(lengths)} tokens exceeds max_tokens_per_pass={args.max_tokens_per_pass}. Such rows get "
                "a micro-batch to themselves. To bound them, lower max_context_length."
            )
        return args.max_tokens_per_pass
