"""`evaluate_model`: check the request, sample what is not yet done, and save the result."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from ..backends import choice
from ..backends.sampling import Backend
from ..retry.contexts import FEEDBACK_TEMPLATE
from ..rollouts.tree import check_task
from ..scores.weights import weights_digest
from ..support.counts import require_count
from ..support.credentials import without_credentials
from ..support.records import Options, Record
from ..text.quoting import Chat
from .benchmarks import Benchmark, Sources, by_name
from .grading import Graders
from .results import Evaluation, Journal
from .rounds import run_batch
from .settings import Settings

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


def evaluate_model(
    model: "str | os.PathLike[str] | PreTrainedModel",
    tasks: Sources,
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    backend: str | None = None,
    base_url: str | None = None,
    processing_class: "PreTrainedTokenizerBase | None" = None,
    split: str = "test",
    config: str | None = None,
    limit: int | None = None,
    rounds: Sequence[int] = (1, 3, 5),
    num_samples: int = 1,
    k: Sequence[int] | None = None,
    group_by: str | None = None,
    temperature: float | None = None,
    top_p: float = 1.0,
    max_completion_length: int = 1024,
    feedback_template: str = FEEDBACK_TEMPLATE,
    max_feedback_length: int = 1024,
    seed: int = 0,
    chat_template_kwargs: Options | None = None,
    model_kwargs: Options | None = None,
    judge: Chat | None = None,
    batch_size: int | None = None,
    timeout: float = 6.0,
    workers: int | None = None,
    allow_unisolated: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score a model on one or more sets of tasks. The manual's page on evaluation describes every option.

    Args:
        model (`str`, `os.PathLike` or [`~transformers.PreTrainedModel`]):
            A checkpoint, a LoRA adapter, a Hub id, a name at `base_url`, or a loaded model with its `processing_class`.
        tasks (`str`, [`~datasets.Dataset`], `list` or `dict`):
            Anything that `load_tasks` reads or returns, a list of such, or a dict of them by name.
        output (`str` or `os.PathLike`, *optional*):
            The JSON file to write. With it, the same call continues an interrupted run.
        rounds (`Sequence[int]`, *optional*, defaults to `(1, 3, 5)`):
            For code, the numbers of attempts after which to score.
        num_samples (`int`, *optional*, defaults to `1`):
            Independent samples of each task. `temperature` defaults to 0 for one, and to 0.8 for more.
        judge (`Callable`, *optional*):
            A `ChatEndpoint` or a `LocalChat`, for the win rate against demonstrations.

    Returns:
        [`Evaluation`]
    """
    backend = backend or ("openai" if base_url else "transformers")
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    name, weights = _identify(model, backend, base_url, processing_class, model_kwargs or {})
    settings = Settings(
        model=name,
        weights=weights,
        backend=backend,
        rounds=sorted(set(rounds)),
        num_samples=num_samples,
        temperature=(0.0 if num_samples == 1 else 0.8) if temperature is None else temperature,
        top_p=top_p,
        max_completion_length=max_completion_length,
        feedback_template=feedback_template,
        max_feedback_length=max_feedback_length,
        seed=seed,
        timeout=timeout,
        judge=judge and str(getattr(judge, "_name", type(judge).__name__)),
        group_by=group_by,
        chat_template_kwargs=chat_template_kwargs or {},
        model_kwargs=model_kwargs or {},
    )
    size, ks = choice.BATCH_SIZES[backend] if batch_size is None else batch_size, checked_ks(k, num_samples)
    require_count("batch_size", size)
    benchmarks = [Benchmark.of(label, source, split, config, limit) for label, source in by_name(tasks).items()]
    stored = json.loads(json.dumps(without_credentials(asdict(settings)), default=str))

    @cache
    def started() -> Backend:
        """Only if there is something left to sample."""
        return choice.start(
            backend,
            model,
            settings.sampling,
            tokenizer=processing_class,
            loading=settings.model_kwargs,
            base_url=base_url,
            batch_size=size,
        )

    with closing(Graders(timeout, workers, allow_unisolated, judge)) as graders:
        for benchmark in benchmarks:
            _check(benchmark, graders, settings)
        journal = Journal(None if output is None else Path(output), stored, overwrite)
        parts = _complete(benchmarks, journal, started, graders, settings, size, progress)
    evaluation = Evaluation({"settings": stored, "k": ks, "benchmarks": parts})
    journal.finish(evaluation)
    return evaluation


def checked_ks(k: Sequence[int] | None, samples: int) -> list[int]:
    for value in k or ():
        require_count("k", value)
        if value > samples:
            raise ValueError(f"pass@{value} needs at least {value} samples of each task, but there are {samples}.")
    return sorted(set(k or [value for value in (1, 10, 100, samples) if value <= samples]))


def _identify(
    model: "str | PreTrainedModel",
    backend: str,
    base_url: str | None,
    tokenizer: "PreTrainedTokenizerBase | None",
    loading: Options,
) -> tuple[str, str | None]:
    """The model's name, and what tells its weights from others of that name."""
    if base_url and backend != "openai":
        raise ValueError(f"base_url is for an endpoint, but the backend is {backend!r}. Leave one of them unset.")
    if not isinstance(model, str):
        if backend != "transformers" or tokenizer is None:
            raise ValueError("A loaded model needs the transformers backend, and its tokenizer as processing_class.")
        return str(model.config.name_or_path), repr(sum(p.detach().sum().item() for p in model.parameters()))
    if backend == "openai":
        return model, base_url
    if Path(model).is_dir():
        if (digest := weights_digest(model)) is None:
            raise FileNotFoundError(
                f"{model} holds no weights. Name a saved model, an adapter or a checkpoint-N folder."
            )
        return str(Path(model).resolve()), digest
    return model, _hub_commit(model, loading)


def _hub_commit(model: str, loading: Options) -> str:
    from transformers.utils import cached_file

    cause = ""
    if not (model.startswith((".", "/", "~")) or model.count("/") > 1 or Path(model).exists()):
        for name in ("config.json", "adapter_config.json"):
            try:
                if path := cached_file(model, name, revision=loading.get("revision"), token=loading.get("token")):
                    return Path(path).parent.name
            except (OSError, ValueError) as error:
                cause = cause or " " + str(error).partition("\n")[0]
    raise FileNotFoundError(f"{model} is neither a model's folder nor a Hub id that can be reached.{cause}")


def _check(benchmark: Benchmark, graders: Graders, settings: Settings) -> None:
    if benchmark.kind == "writing" and not settings.judge and settings.num_samples == 1:
        raise ValueError(f"{benchmark.name} has no tests or answers. Give a judge, or several samples for diversity.")
    if settings.group_by and settings.group_by not in benchmark.tasks.column_names:
        raise ValueError(
            f"{benchmark.name} has no column {settings.group_by!r}. It has {benchmark.tasks.column_names}."
        )
    reward = {"code": graders.code, "maths": graders.maths}.get(benchmark.kind)
    for row, task in enumerate(benchmark.tasks, 1):
        try:
            check_task(task, [reward])
        except ValueError as error:
            raise ValueError(f"{benchmark.name}, task {row}: {error}") from error


def _complete(
    benchmarks: list[Benchmark],
    journal: Journal,
    backend: Callable[[], Backend],
    graders: Graders,
    settings: Settings,
    batch_size: int,
    progress: bool,
) -> list[Record]:
    keys = {b.name: [(b.name, row, digest) for row, digest in enumerate(b.digests)] for b in benchmarks}
    wanted = {key for of_one in keys.values() for key in of_one}
    if others := sorted(journal.finished.keys() - wanted):
        raise journal.conflict(f"has tasks that this one lacks, such as task {others[0][1] + 1} of {others[0][0]}")
    if journal.finished:
        logger.warning(
            f"{len(journal.finished)} of {len(wanted)} tasks are taken from the earlier run of this evaluation. If the "
            "model has changed since, set overwrite."
        )
    step = max(batch_size // settings.num_samples, 1)
    with tqdm(total=len(wanted), initial=len(journal.finished), unit="task", disable=None if progress else True) as bar:
        for benchmark in benchmarks:
            bar.set_description(benchmark.name)
            rows = [key[1] for key in keys[benchmark.name] if key not in journal.finished]
            for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
                journal.add(benchmark.name, run_batch(benchmark, batch, backend(), graders, settings))
                bar.update(len(batch))
    return [
        {"name": b.name, "kind": b.kind, "notes": b.notes, "tasks": [journal.finished[key] for key in keys[b.name]]}
        for b in benchmarks
    ]
