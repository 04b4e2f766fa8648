"""`evaluate_model`: check the request, sample what is not yet done, and save the result."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from ..backends import choice
from ..backends.habits import Habits
from ..backends.sampling import Backend, Sampling
from ..rewards.kinds import OWN_REWARD
from ..rollouts.tree import check_task
from ..scores.weights import weights_digest
from ..solving.chains import Rewards, check_tasks, grader_for, trained_habits
from ..support.counts import require_count
from ..support.records import Options, Record
from ..text.quoting import Chat
from .benchmarks import Benchmark, Sources, benchmarks_of, by_name
from .grading import Graders
from .results import Evaluation, Journal, earlier_settings
from .rounds import run_batch
from .settings import Settings, kept_from

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


def evaluate_model(
    model: "str | os.PathLike[str] | PreTrainedModel",
    tasks: Sources,
    *,
    reward_funcs: Rewards | None = None,
    verifier: str | int | None = None,
    solved_threshold: float | None = None,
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
    max_completion_length: int | None = None,
    feedback_template: str | None = None,
    max_feedback_length: int | None = None,
    system_prompt: str | None = None,
    settings_from: str | os.PathLike[str] | None = None,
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
        reward_funcs (`Callable`, `str` or `list`, *optional*):
            Reward functions as for training, or their names as `"file.py:name"` or `"module:name"`. If `None`, the
            tasks' columns choose one of this package's graders.
        output (`str` or `os.PathLike`, *optional*):
            The JSON file to write. With it, the same call continues an interrupted run.
        rounds (`Sequence[int]`, *optional*, defaults to `(1, 3, 5)`):
            For code and for `reward_funcs`, the numbers of attempts after which to score.
        feedback_template (`str`, *optional*):
            If `None`, it is the one that the model was trained with. So are `system_prompt`, `chat_template_kwargs`,
            `max_completion_length` and `max_feedback_length`.
        num_samples (`int`, *optional*, defaults to `1`):
            Independent samples of each task. `temperature` defaults to 0 for one, and to 0.8 for more.
        judge (`Callable`, *optional*):
            A `ChatEndpoint` or a `LocalChat`, for the win rate against demonstrations.

    Returns:
        [`Evaluation`]
    """
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    backend, loading = choice.chosen(backend, model, base_url), model_kwargs or {}
    name, weights = _identify(model, backend, base_url, processing_class, loading)
    trained = trained_habits(model, backend, settings_from, loading)
    if trained and output and not (overwrite or settings_from) and _began_with_defaults(Path(output)):
        trained = None
    habits = (trained or Habits()).changed(
        max_completion_length=max_completion_length,
        feedback_template=feedback_template,
        max_feedback_length=max_feedback_length,
        system_prompt=system_prompt,
        chat_template_kwargs=chat_template_kwargs,
    )
    grader = None
    if reward_funcs is not None:
        grader = grader_for(reward_funcs, habits, verifier, solved_threshold, timeout, allow_unisolated)
    elif verifier is not None or solved_threshold is not None:
        raise ValueError("verifier and solved_threshold are for your own rewards. Set reward_funcs too.")
    temperature = (0.0 if num_samples == 1 else 0.8) if temperature is None else temperature
    settings = Settings(
        model=name,
        weights=weights,
        backend=backend,
        rounds=sorted(set(rounds)),
        num_samples=num_samples,
        seed=seed,
        timeout=timeout,
        judge=judge and str(getattr(judge, "_name", type(judge).__name__)),
        group_by=group_by,
        model_kwargs=loading,
        sampling=Sampling(habits.max_completion_length, temperature, top_p, habits.chat_template_kwargs),
        habits=habits,
        as_trained=kept_from(trained, habits) if trained else None,
        grader=grader,
    )
    size, ks = choice.BATCH_SIZES[backend] if batch_size is None else batch_size, checked_ks(k, num_samples)
    require_count("batch_size", size)
    benchmarks = []
    for label, source in by_name(tasks).items():
        benchmarks += benchmarks_of(label, source, split, config, limit, own_reward=grader is not None)
    stored = settings.stored()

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


def _began_with_defaults(output: Path) -> bool:
    """The first release did not look up how a model was trained. Its evaluations are continued as they began."""
    earlier = earlier_settings(output)
    if earlier is None or "as_trained" in earlier:
        return False
    logger.warning(f"{output} was begun without the model's training settings. To use them, set overwrite.")
    return True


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
    if not isinstance(model, str):
        if tokenizer is None:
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
    if settings.grader:
        check_tasks(benchmark.tasks.to_list(), settings.grader, f"{benchmark.name}, task")
    reward = {"code": graders.code, "maths": graders.maths}.get(benchmark.kind)
    for row, task in enumerate(benchmark.tasks, 1):
        try:
            check_task(task, [reward])
        except ValueError as error:
            raise ValueError(f"{benchmark.name}, task {row}: {error} {OWN_REWARD}") from error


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
