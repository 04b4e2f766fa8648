"""A decoding loop for `generate` that prefills each shared prefix once and drops rows as they finish."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import GenerationConfig, LogitsProcessorList, PreTrainedModel, StoppingCriteriaList

from ..rollouts.tree import Group, Ids
from . import probe
from .attention import Options, Replacement, head_shape, install
from .layers import Layout, obstacle
from .tree_attention import TrieAttention
from .trie import Trie

# Options of `generate` that only change the scores or the stopping rule, and so work with this loop.
SUPPORTED_OPTIONS = frozenset(
    """bad_words_ids begin_suppress_tokens do_sample eos_token_id epsilon_cutoff eta_cutoff forced_eos_token_id
    max_new_tokens min_new_tokens min_p no_repeat_ngram_size repetition_penalty sequence_bias suppress_tokens
    temperature top_k top_p typical_p""".split()
)
_SMALL_CACHE_BYTES = 2**29  # a key-value cache that any machine can spare
_MAX_EXTRA_ROWS = 256  # each row also holds a few vectors of the vocabulary's size
_MASK_ALIGNMENT = 16  # columns; CUDA's memory-efficient attention copies a mask whose rows are not aligned
_BLOCK = 128  # tokens
_LARGE_VOCABULARY = 8192


def without_cudnn() -> AbstractContextManager[None]:
    """The block around any `generate`. cuDNN's attention builds a plan for each new length, so for every token."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]
    )


class _Prefill(TrieAttention):
    """Runs the trie of all contexts, and lays each layer's keys and values out by context."""

    def __init__(self, trie: Trie, device: torch.device, multiple: int, capacity: int) -> None:
        super().__init__(trie, device, multiple)
        paths = [torch.as_tensor(path, device=device) for path in trie.paths]
        self._nodes = torch.nn.utils.rnn.pad_sequence(paths, batch_first=True)
        self._capacity = capacity
        self.cache: dict[nn.Module, list[Tensor]] = {}

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        contexts, length = self._nodes.shape
        # Zeros, since a NaN in an unused slot would get past the mask. Under autocast only `value` has the narrow type.
        self.cache[module] = [
            value.new_zeros(contexts, part.size(1), self._capacity, part.size(3)) for part in (key, value)
        ]
        for stored, part in zip(self.cache[module], (key, value), strict=True):
            stored[:, :, :length] = part[0][:, self._nodes].transpose(0, 1)
        return super().attend(module, query, key, value, options)


class _Step(Replacement):
    """Attention for one decoding step, which adds one token to each unfinished row.

    Rows of one context share its cache, in which each sequence has a slot. The cache holds the context, then for
    each step one column per slot, of which a row sees only its own.

    A step's operations are small, so their number sets its time. What the layers have in common is made once.
    """

    def __init__(self, cache: dict[nn.Module, list[Tensor]], lengths: Tensor, context: Tensor, slot: Tensor) -> None:
        self._cache, self._context, self._slot = cache, context, slot
        self._slots = int(slot.max()) + 1
        prefix = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
        self._mask = prefix[:, None].expand(-1, self._slots, -1)
        self._common: dict[tuple[torch.Size, int], tuple[Tensor, Tensor]] = {}

    def advance(self) -> None:
        """Add the cache columns of the next step."""
        self._column = self._slot + self._mask.size(2)
        own = torch.eye(self._slots, dtype=torch.bool, device=self._mask.device)
        self._mask = torch.cat([self._mask, own.expand(len(self._mask), -1, -1)], dim=2)
        self._common.clear()

    def keep(self, rows: Tensor) -> None:
        """Drop all but `rows`, and the cache of any context that has no row left."""
        self._context, self._slot = self._context[rows], self._slot[rows]
        contexts, renumbered = self._context.unique(return_inverse=True)
        if 0 < len(contexts) < len(self._mask):
            self._context, self._mask, used = renumbered, self._mask[contexts], self._mask.size(2)
            for parts in self._cache.values():
                for index, part in enumerate(parts):
                    part[: len(contexts), :, :used] = part[contexts, :, :used]
                    parts[index] = part[: len(contexts)]

    def attend(self, module: nn.Module, query: Tensor, key: Tensor, value: Tensor, options: Options) -> Tensor:
        contexts, slots, used = self._mask.shape
        # Query heads that share a key head are stacked as extra queries, so the cache is never copied.
        heads, groups = query.size(1), query.size(1) // key.size(1)
        if (query.shape, groups) not in self._common:
            grid = query.new_zeros(contexts, heads, slots, query.size(3))
            self._common[query.shape, groups] = grid, self._bias(groups, value.dtype)
        queries, bias = self._common[query.shape, groups]
        queries[self._context, :, self._slot] = query[:, :, 0]
        keys, values = (part[:, :, :used] for part in self._cache[module])
        keys[self._context, :, self._column] = key[:, :, 0].to(keys.dtype)
        values[self._context, :, self._column] = value[:, :, 0]
        stacked = queries.view(contexts, key.size(1), groups * slots, -1)
        result = scaled_dot_product_attention(stacked, keys, values, bias, options.dropout, scale=options.scaling)
        return result.unflatten(2, (groups, slots))[self._context, :, :, self._slot].flatten(1, 2)[:, None]

    def _bias(self, groups: int, dtype: torch.dtype) -> Tensor:
        """The mask as attention's kernels take it, which they would otherwise convert and pad in every layer."""
        contexts, slots, used = self._mask.shape
        padded = self._mask.new_zeros(contexts, 1, groups * slots, used + -used % _MASK_ALIGNMENT, dtype=dtype)
        return padded[..., :used].masked_fill_(~self._mask.repeat(1, groups, 1)[:, None], -torch.inf)


def decode(
    model: PreTrainedModel,
    input_ids: Tensor,
    logits_processor: LogitsProcessorList,
    stopping_criteria: StoppingCriteriaList,
    generation_config: GenerationConfig,
    *,
    multiple: int = 1,
    **kwargs: Tensor,
) -> Tensor:
    """Sample from the distribution that transformers' own loop would. `multiple` pads the prefill."""
    device, layout, (rows, width) = input_ids.device, Layout.of(model.config), input_ids.shape
    mask = kwargs.get("attention_mask")
    present = np.ones((rows, width), bool) if mask is None else mask.cpu().numpy().astype(bool)
    prompts = [row[keep].astype(np.int32) for row, keep in zip(input_ids.cpu().numpy(), present, strict=True)]
    contexts, context, slot = _assign_slots(prompts)
    # The last token of a context is not prefilled: it is each row's first step.
    lengths = torch.tensor([len(ids) - 1 for ids in contexts], device=device)
    capacity = int(lengths.max()) + (max(slot) + 1) * (generation_config.max_length - width)
    trie = Trie.of(contexts if lengths.any() else [np.repeat(ids, 2) for ids in contexts])  # a trie needs a node
    prefill = _Prefill(trie, device, multiple, capacity)
    prefill.run(model, layout, prefill.tokens, prefill.positions, logits_to_keep=1)

    step = _Step(prefill.cache, lengths, torch.tensor(context, device=device), torch.tensor(slot, device=device))
    active, positions = torch.arange(rows, device=device), lengths[context][:, None]
    while len(active):
        step.advance()
        logits = step.run(model, layout, input_ids[active, -1:], positions[active], logits_to_keep=1)["logits"]
        # Processors and criteria may hold state for each row, so they see the whole batch.
        scores = logits[:, -1].float()
        if len(active) < rows:
            scores = scores.new_zeros(rows, scores.size(1)).index_copy_(0, active, scores)
        scores = logits_processor(input_ids, scores)  # type: ignore[arg-type]
        chosen = draw(scores, active) if generation_config.do_sample else scores.argmax(-1)[active]
        column = chosen.new_full((rows,), generation_config.pad_token_id).index_copy_(0, active, chosen)
        input_ids, positions = torch.cat([input_ids, column[:, None]], dim=1), positions + 1
        unfinished = ~stopping_criteria(input_ids, None)[active]
        if not unfinished.all():
            active = active[unfinished]
            step.keep(unfinished)
    return input_ids


def draw(scores: Tensor, rows: Tensor) -> Tensor:
    """One token for each of `rows`, from the softmax of its `scores`, which are (all rows, vocabulary).

    `multinomial` takes a random number for every token, which is slow on a CPU. So there a large vocabulary is cut into
    blocks, and a block is drawn by its total before a token in it. Elsewhere the draws are those of transformers.
    """
    if scores.device.type != "cpu" or scores.size(1) < _LARGE_VOCABULARY:
        return torch.multinomial(scores.softmax(-1), 1)[rows, 0]
    tokens = []
    for chunk in rows.split(8):  # so few rows stay in the processor's cache
        chances = scores[chunk].softmax(-1)
        if missing := -chances.size(1) % _BLOCK:
            chances = pad(chances, (0, missing))
        blocks = chances.unflatten(1, (-1, _BLOCK))
        block = torch.multinomial(blocks.sum(-1), 1)[:, 0]
        tokens.append(block * _BLOCK + torch.multinomial(blocks[torch.arange(len(chunk)), block], 1)[:, 0])
    return torch.cat(tokens)


def _assign_slots(prompts: list[Ids]) -> tuple[list[Ids], list[int], list[int]]:
    """The distinct contexts, and each row's context and slot.

    Every context has as many slots as the fullest, so one with more rows than is usual is listed several times.
    """
    keys = [prompt.tobytes() for prompt in prompts]
    counts = Counter(keys)
    slots = min(sorted(counts.values())[len(counts) // 2], 16)
    taken: Counter[bytes] = Counter()
    numbers: dict[tuple[bytes, int], int] = {}
    contexts: list[Ids] = []
    context, slot = [], []
    for prompt, key in zip(prompts, keys, strict=True):
        copy, place = divmod(taken[key], slots)
        taken[key] += 1
        if place == 0:
            numbers[key, copy] = len(contexts)
            contexts.append(prompt)
        context.append(numbers[key, copy])
        slot.append(place)
    return contexts, context, slot


def suits(model: PreTrainedModel) -> bool:
    """Whether `decode` gives this model the scores that it has on plain rows. It is tried on a few."""
    config = model.config
    if obstacle(model) or not Layout.of(config).is_plain or config.get_text_config() is not config:
        return False
    install(config)
    ids = torch.as_tensor(np.stack(probe.rows(range(config.vocab_size))), device=model.device).long()
    seen: list[Tensor] = []

    def keep(_: Tensor, scores: Tensor) -> Tensor:
        seen.append(scores.log_softmax(-1))
        return scores

    plain = GenerationConfig(max_length=ids.size(1) + 2, pad_token_id=0)
    stop: Callable[..., Tensor] = lambda rows, _: torch.full((len(rows),), len(seen) == 2, device=ids.device)  # noqa: E731
    try:
        with torch.no_grad():
            longer = decode(model, ids, keep, stop, plain)  # type: ignore[arg-type]
            expected = model(longer[:, :-1], logits_to_keep=2).logits.float().log_softmax(-1)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return False
    has_sinks = any(name.endswith("sinks") for name, _ in model.named_parameters())  # which a step leaves out
    return not has_sinks and not probe.in_scores(torch.stack(seen, 1), expected, model.dtype == torch.float32)


def rows_that_fit(model: PreTrainedModel, groups: Sequence[Group], usual: int, completion: int) -> int:
    """How many rows that share their contexts' cache fit in the memory of `usual` rows that do not."""
    _, heads, features = head_shape(model.config)
    bytes_per_token = 2 * model.config.num_hidden_layers * heads * features * model.dtype.itemsize
    longest = max(len(group.prompt_ids) for group in groups)
    tokens = max(usual * (longest + completion), _SMALL_CACHE_BYTES / bytes_per_token)
    per_row = completion + longest * len(set(groups)) / len(groups)
    return min(int(tokens / per_row), max(usual, _MAX_EXTRA_ROWS))
