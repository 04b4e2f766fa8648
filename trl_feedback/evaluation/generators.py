"""The three ways to sample for an evaluation: transformers, vLLM and an OpenAI-compatible endpoint."""

import importlib.util
import json
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..chat.endpoint import ChatEndpoint
from ..retry.contexts import ContextBuilder, Turn, with_turns
from ..rollouts.tree import Ids, Text, as_text
from ..text.replies import ReplyReader, stop_tokens
from ..text.tools import TextTools
from .settings import Settings

_TOO_LONG = re.compile(r"context (length|window|size)|maximum.{0,20}(length|tokens)|too long", re.IGNORECASE)


class Request(NamedTuple):
    task: Text
    history: Sequence[Turn]
    seed: int


_SHORTEST = Request("Say no.", (), 0)


class Reply(NamedTuple):
    text: str
    truncated: bool


class Generator:
    def __call__(self, requests: Sequence[Request]) -> list[Reply | None]:
        """`None` for a request that does not fit the model's context."""
        raise NotImplementedError


class _Local(Generator):
    """Builds each context as `MurphyTrainer` does."""

    def __init__(self, tokenizer: Any, window: int | None, settings: Settings) -> None:
        self._tokenizer, self._settings, self._reader = tokenizer, settings, ReplyReader(tokenizer)
        self._room = (window or sys.maxsize) - settings.max_completion_length
        if self._room < 1:
            raise ValueError(
                f"max_completion_length={settings.max_completion_length} leaves no room for a prompt in the model's "
                f"context of {window} tokens. Lower it."
            )
        limits = settings.max_feedback_length, self._room
        self._builder = ContextBuilder(self._tokenize, TextTools(tokenizer), settings.feedback_template, *limits)

    def _tokenize(self, prompts: Sequence[Text]) -> list[Ids]:
        def tokenize(prompt: Text) -> Any:
            if not isinstance(prompt, str) and self._tokenizer.chat_template:
                options = {"add_generation_prompt": True, "return_dict": False, **self._settings.chat_template_kwargs}
                return self._tokenizer.apply_chat_template(prompt, **options)
            text = prompt if isinstance(prompt, str) else "".join(f"{turn['content']}\n\n" for turn in prompt)
            return self._tokenizer(text)["input_ids"]

        return [np.asarray(tokenize(prompt), np.int32) for prompt in prompts]

    def _context(self, request: Request) -> list[int] | None:
        if request.history:
            context = self._builder.build(request.task, request.history)
            return context.ids.tolist() if context else None
        (ids,) = self._tokenize([request.task])
        return ids.tolist() if len(ids) <= self._room else None

    def __call__(self, requests: Sequence[Request]) -> list[Reply | None]:
        contexts = {row: ids for row, request in enumerate(requests) if (ids := self._context(request))}
        sampled = self._sample(list(contexts.values()), [requests[row].seed for row in contexts]) if contexts else []
        replies = {
            row: self._reply(requests[row], contexts[row], *result)
            for row, result in zip(contexts, sampled, strict=True)
        }
        return [replies.get(row) for row in range(len(requests))]

    def _reply(self, request: Request, context: list[int], ids: list[int], truncated: bool) -> Reply:
        is_chat = bool(self._tokenizer.chat_template) and not isinstance(request.task, str)
        completion, unfinished = self._reader.read(context, ids, is_chat, truncated)
        return Reply(f"<think>{unfinished}" if unfinished else as_text(completion), truncated)

    def _sample(self, contexts: list[list[int]], seeds: list[int]) -> list[tuple[list[int], bool]]:
        """Each completion's ids, and whether it was cut short."""
        raise NotImplementedError


class TransformersGenerator(_Local):
    def __init__(self, model: Any, tokenizer: Any, settings: Settings, batch_size: int) -> None:
        import torch
        from transformers import AutoModelForCausalLM

        if isinstance(model, str):
            tokenizer = tokenizer or _tokenizer(model, settings)
            placement = {"device_map": "auto"} if torch.accelerator.is_available() else {"dtype": torch.float32}
            model = AutoModelForCausalLM.from_pretrained(model, **placement | settings.model_kwargs)
        super().__init__(tokenizer, getattr(model.config.get_text_config(), "max_position_embeddings", None), settings)
        self._model, self._batch_size = model, batch_size
        self._endings = stop_tokens(tokenizer, model.generation_config.eos_token_id)

    def _sample(self, contexts: list[list[int]], seeds: list[int]) -> list[tuple[list[int], bool]]:
        import torch
        from transformers import GenerationConfig

        from ..engine.bridge.patching import swapped

        order = sorted(range(len(contexts)), key=lambda row: len(contexts[row]))
        sampled: dict[int, tuple[list[int], bool]] = {}
        was_training, base = self._model.training, getattr(self._model, "get_base_model", lambda: self._model)()
        # The model's own sampling defaults are set aside, so that all backends sample alike.
        plain = swapped(base, generation_config=GenerationConfig())
        try:
            with plain, torch.random.fork_rng(range(torch.accelerator.device_count())):
                torch.manual_seed(seeds[0])
                for start in range(0, len(order), self._batch_size):
                    rows = order[start : start + self._batch_size]
                    sampled |= dict(zip(rows, self._batch([contexts[row] for row in rows]), strict=True))
        finally:
            self._model.train(was_training)
        return [sampled[row] for row in range(len(contexts))]

    def _batch(self, contexts: list[list[int]]) -> list[tuple[list[int], bool]]:
        import torch

        settings, width, pad = self._settings, max(map(len, contexts)), self._tokenizer.pad_token_id or 0
        ids = torch.tensor([[pad] * (width - len(row)) + row for row in contexts], device=self._model.device)
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in contexts], device=ids.device)
        sampling = {"temperature": settings.temperature, "top_p": settings.top_p, "top_k": 0}
        outputs = self._model.eval().generate(
            input_ids=ids,
            attention_mask=mask,
            max_new_tokens=settings.max_completion_length,
            eos_token_id=self._endings or None,
            pad_token_id=pad,
            use_cache=True,
            do_sample=settings.temperature > 0,
            **(sampling if settings.temperature > 0 else {}),
        )
        rows = outputs[:, width:].tolist()
        ends = [next((index for index, token in enumerate(row) if token in self._endings), None) for row in rows]
        return [(row[:end], end is None) for row, end in zip(rows, ends, strict=True)]


class VLLMGenerator(_Local):
    def __init__(self, model: str, tokenizer: Any, settings: Settings) -> None:
        if importlib.util.find_spec("vllm") is None:
            raise ImportError("The vllm backend needs vLLM. Install this package with its extra, [vllm].")
        from huggingface_hub import snapshot_download
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        tokenizer = tokenizer or _tokenizer(model, settings)
        options: dict[str, Any] = {"model": model, "generation_config": "vllm"}
        self._adapter = None
        if adapter := _adapter_config(model):
            rank = max([adapter["r"], *(adapter.get("rank_pattern") or {}).values(), 8])
            options |= {"model": adapter["base_model_name_or_path"], "enable_lora": True}
            options["max_lora_rank"] = 2 ** (rank - 1).bit_length()
            self._adapter = LoRARequest("adapter", 1, model if Path(model).is_dir() else snapshot_download(model))
        self._llm = LLM(**options | settings.model_kwargs)
        super().__init__(tokenizer, self._llm.model_config.max_model_len, settings)
        self._endings = stop_tokens(tokenizer, None)  # vLLM adds the model's own

    def _sample(self, contexts: list[list[int]], seeds: list[int]) -> list[tuple[list[int], bool]]:
        from vllm import SamplingParams

        settings = self._settings
        options = {"temperature": settings.temperature, "top_p": settings.top_p, "stop_token_ids": self._endings}
        outputs = self._llm.generate(
            [{"prompt_token_ids": ids} for ids in contexts],
            [SamplingParams(**options, max_tokens=settings.max_completion_length, seed=seed) for seed in seeds],
            lora_request=self._adapter,
            use_tqdm=False,
        )
        return [(list(one.token_ids), one.finish_reason == "length") for (one,) in (row.outputs for row in outputs)]


class EndpointGenerator(Generator):
    """A request that fails stops the run, which can be continued. It never counts as a wrong answer."""

    def __init__(self, model: str, base_url: str | None, settings: Settings, concurrency: int) -> None:
        self._endpoint = ChatEndpoint(model, base_url, timeout=3600, cache_dir=None)
        self._model, self._settings, self._concurrency = model, settings, concurrency

    def __call__(self, requests: Sequence[Request]) -> list[Reply | None]:
        threads = ThreadPoolExecutor(self._concurrency)
        try:
            return list(threads.map(self._reply, requests))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _reply(self, request: Request) -> Reply | None:
        import openai

        settings = self._settings
        task = [{"role": "user", "content": request.task}] if isinstance(request.task, str) else request.task
        characters = 4 * settings.max_feedback_length  # there is no tokenizer to count with
        turns = [Turn(reply, feedback[:characters].replace("<|", "< |")) for reply, feedback in request.history]
        messages: Any = with_turns(task, turns, settings.feedback_template)
        template = settings.chat_template_kwargs
        try:
            (choice,) = self._endpoint._client.chat.completions.create(
                model=self._model,
                messages=messages,
                temperature=settings.temperature,
                top_p=settings.top_p,
                max_tokens=settings.max_completion_length,
                seed=request.seed,
                extra_body={"chat_template_kwargs": template} if template else None,
            ).choices
        except openai.OpenAIError as error:
            if isinstance(error, openai.BadRequestError) and _TOO_LONG.search(str(error)) and request is not _SHORTEST:
                self._reply(_SHORTEST)  # raises if it is max_completion_length that leaves no room
                return None
            raise ConnectionError(self._endpoint._without_key(f"The endpoint failed: {error}")) from None
        return Reply(choice.message.content or "", choice.finish_reason == "length")


def _adapter_config(model: str) -> dict[str, Any] | None:
    from transformers.utils import find_adapter_config_file

    path = find_adapter_config_file(model)
    if path and importlib.util.find_spec("peft") is None:
        raise ImportError(f"{model} is an adapter, which needs PEFT. Install this package with its extra, [peft].")
    return dict(json.loads(Path(path).read_text())) if path else None


def _tokenizer(model: str, settings: Settings) -> Any:
    """An adapter that was saved without a tokenizer uses its base model's."""
    from transformers import AutoTokenizer
    from transformers.utils import cached_file

    adapter = _adapter_config(model)
    if adapter and not cached_file(model, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False):
        model = adapter["base_model_name_or_path"]
    shared = {
        key: value for key, value in settings.model_kwargs.items() if key in ("revision", "token", "trust_remote_code")
    }
    return AutoTokenizer.from_pretrained(model, **shared)
