"""`evaluate_model`: check the request, sample what is not yet done, and save the result."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from ..generation.inference_config import InferenceConfig
from ..generation.sampler import Sampling
from ..generation.seen import seen_by
from ..generation.target import Target
from ..generation.tools import Factories
from ..options import require_count
from ..records import Options, Record
from ..results.evaluation import Evaluation, weights_digest
from ..rewards.calling import RewardFunction
from ..rewards.kinds import OWN_REWARD
from ..rewards.program_reward import ProgramReward
from ..rollouts.tree import check_task
from ..text.quoting import Chat
from ..text.replies import Tool
from .as_trained import UNTRAINED, check_inference_config, saved_model, toolbox_for, trained_config, with_tokenizer
from .benchmarks import Benchmark, Choice, Sources, benchmarks_of, by_name
from .chains import Chains
from .grading import TIMEOUT, Graders
from .journal import Journal, first_format_settings
from .reward_funcs import Rewards, check_tasks, functions_of, grader_for, listed, with_environments
from .rounds import VARIED_TEMPERATURE, rescore, run_batch
from .settings import Settings, is_identified, kept_from

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_ROUNDS = (1, 3, 5)
_NO_RECORD = "The model has no record of its training prompts, so no task could be left out for being one of them."


def evaluate_model(
    model: "str | os.PathLike[str] | PreTrainedModel",
    tasks: Sources,
    *,
    reward_funcs: Rewards | None = None,
    feedback_funcs: Rewards | None = None,
    verifier: str | int | None = None,
    solved_threshold: float | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    backend: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    processing_class: "PreTrainedTokenizerBase | None" = None,
    split: str = "test",
    config: str | None = None,
    limit: int | None = None,
    include_trained: bool = False,
    rounds: Sequence[int] | None = None,
    resample: bool = False,
    num_samples: int = 1,
    k: Sequence[int] | None = None,
    group_by: str | None = None,
    temperature: float | None = None,
    top_p: float = 1.0,
    max_completion_length: int | None = None,
    max_context_length: int | None = None,
    feedback_template: str | None = None,
    max_feedback_length: int | None = None,
    system_prompt: str | None = None,
    prompt_format: str | None = None,
    answer_column: str | None = None,
    tools: Sequence[Tool | str] | None = None,
    environment_factory: Factories | str | None = None,
    tool_timeout: float | None = None,
    max_tool_calling_iterations: int | None = None,
    without_tools: bool = False,
    settings_from: str | os.PathLike[str] | None = None,
    seed: int = 0,
    chat_template_kwargs: Options | None = None,
    model_kwargs: Options | None = None,
    judge: Chat | None = None,
    batch_size: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    allow_unisolated: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score a model on one or more sets of tasks. Its other options are the flags of `trl-feedback eval`.

    Every metric is a mean over tasks, with a 95% interval. One sample of each task has the exact binomial interval.
    Other shares and their differences have a Bayesian bootstrap, with one more task at the end of the range, and
    unbounded measures a percentile bootstrap. An unscorable attempt is left out, and a task too long for the model is
    wrong.

    - Countdown-Code also gets its hack rate, and a `buggy` column the edit distance of solved replies.
    - With a `demonstration` column and a `judge`: the win rate in both orders, and the entropy of its summaries.
    - With several samples: diversity, the mean normalised word edit distance between two of a task.

    If `output` holds a finished evaluation, a larger `limit` or a further benchmark adds to it. Other settings, weights
    or reward files are an error without `overwrite`. A change to an endpoint, a judge, or a reward that is an object or
    a closure would not show, so with those all is sampled again, and the earlier file is kept as `OUTPUT.earlier-1`. An
    interrupted run takes its endpoint to serve the same model. Saved replies are graded again by this package's
    graders. Through transformers, sampled replies depend on `batch_size` as well as on `seed`.

    Args:
        model (`str`, `os.PathLike` or [`~transformers.PreTrainedModel`]):
            A checkpoint, a LoRA adapter, a Hub id, a name at `base_url`, or a loaded model with its `processing_class`.
        tasks (`str`, [`~datasets.Dataset`], `list` or `dict`):
            Anything that `load_tasks` reads or returns, a list of such, or a dict of them by name. Rows that the model
            was trained on are left out, unless `include_trained` is set or `split` is `"train"`.
        reward_funcs (`Callable`, `str` or `list`, *optional*):
            The functions that score, as for training, or their names as `"file.py:name"` or `"module:name"`. If
            `None`, the tasks' columns choose one of this package's graders.
        feedback_funcs (`Callable`, `str` or `list`, *optional*):
            Functions of the same form that give feedback. An attempt is retried if any of them fails it. If `None`,
            code gets its feedback from its visible tests.
        tools (`list`, *optional*), environment_factory (`Callable` or `dict`, *optional*):
            As for training, or their names. Each attempt is then an episode, and an environment may give its score.
        output (`str` or `os.PathLike`, *optional*):
            The JSON file to write. With it, the same call continues an interrupted run.
        rounds (`Sequence[int]`, *optional*):
            The numbers of attempts after which to score. If `None`, they are 1, 3 and 5 where feedback has a source
            apart from the score, and otherwise 1.
        feedback_template (`str`, *optional*):
            If `None`, it is the one that the model was trained with. So are `system_prompt`, `prompt_format`,
            `chat_template_kwargs`, `max_completion_length`, `max_context_length` and `max_feedback_length`.
        num_samples (`int`, *optional*, defaults to `1`):
            Independent samples of each task. `temperature` defaults to 0 for one, and to 0.8 for more.
        judge (`Callable`, *optional*):
            A `ChatEndpoint` or a `LocalChat`, for the win rate against demonstrations.

    Returns:
        [`Evaluation`]
    """
    target = Target.chosen(model, backend, base_url, api_key_env, processing_class, model_kwargs, batch_size)
    name, weights = _identify(target)
    path, ks = None if output is None else Path(output), checked_ks(k, num_samples)
    # A finished evaluation is added to only if any change to its model or its graders would show in its settings.
    toolbox = toolbox_for(tools, environment_factory, tool_timeout, max_tool_calling_iterations)
    reward_funcs = with_environments(reward_funcs, toolbox)
    rewards = [*listed(reward_funcs), *listed(feedback_funcs)]
    is_reusable = not (target.is_endpoint or toolbox) and judge is None and all(map(is_identified, rewards))
    begun = first_format_settings(path, is_reusable) if path and not overwrite else None

    trained = trained_config(target, settings_from)
    if trained and begun and "as_trained" not in begun and settings_from is None:
        logger.warning(f"{output} was begun without the model's training settings. To use them, set overwrite.")
        trained = None
    retrying = {
        "feedback_template": feedback_template,
        "max_feedback_length": max_feedback_length,
        "max_context_length": max_context_length,
        "answer_column": answer_column,
    }
    inference = _as_begun(trained or UNTRAINED, begun, target).changed(
        max_completion_length=max_completion_length,
        system_prompt=system_prompt,
        prompt_format=prompt_format,
        chat_template_kwargs=chat_template_kwargs,
        max_tool_calling_iterations=max_tool_calling_iterations,
        **retrying,
    )
    if answer_column is None and inference.answer_column == "":  # training may show gold answers, but a test may not
        inference = replace(inference, answer_column=None)
    sampling = Sampling(
        inference.max_completion_length,
        (0.0 if num_samples == 1 else VARIED_TEMPERATURE) if temperature is None else temperature,
        top_p,
        inference.chat_template_kwargs,
        is_temperature_set=temperature is not None,
    )

    with closing(Graders(timeout, workers, allow_unisolated, judge)) as graders:
        named: dict[str, RewardFunction] = {"code": graders.code, "math": graders.maths}
        guides = [] if feedback_funcs is None else functions_of(feedback_funcs, "feedback_funcs", named)
        grader, kind = None, None
        if reward_funcs is None:
            _refuse({"verifier": verifier, "solved_threshold": solved_threshold}, "there are no reward_funcs")
        else:
            grader = grader_for(
                functions_of(reward_funcs, "reward_funcs", named), inference, verifier, solved_threshold
            )
            kind = "code" if isinstance(grader.functions[grader.verifier], ProgramReward) and not begun else "own"
            if not any(map(graders.has, [*grader.functions, *guides])):
                sandbox = {"timeout": timeout, "workers": workers, "allow_unisolated": allow_unisolated or None}
                _refuse(sandbox, "only your own functions grade")
        settings = Settings(
            model=name,
            weights=weights,
            backend=target.backend,
            rounds=sorted(set(rounds)) if rounds is not None else begun["rounds"] if begun else list(_ROUNDS),
            num_samples=num_samples,
            seed=seed,
            timeout=TIMEOUT if timeout is None else timeout,
            judge=judge and str(getattr(judge, "_name", type(judge).__name__)),
            group_by=group_by,
            model_kwargs=target.loading,
            sampling=sampling,
            inference=inference,
            as_trained=kept_from(trained, inference) if trained else None,
            grader=grader,
            feedback_funcs=guides,
            resample=resample,
            toolbox=toolbox,
            is_first_format=begun is not None and prompt_format is None,
        )
        if rounds is None and not begun and (settings.is_guided_by_scorer or (kind == "own" and not guides)):
            settings = replace(settings, rounds=[1])

        seen = _seen(target, settings_from)
        choice = Choice(
            split, config, limit, kind, seen, include_trained or split == "train", bool(environment_factory)
        )
        benchmarks = [part for label, source in by_name(tasks).items() for part in benchmarks_of(label, source, choice)]
        for benchmark in benchmarks:
            _check(benchmark, graders, settings, {"group_by": group_by, "answer_column": answer_column})
        max_turns = max(settings.rounds) if any(settings.guidance(part.kind) for part in benchmarks) else 1
        if max_turns == 1:
            _refuse_retries(
                rounds, retrying | {"resample": resample or None, "feedback_funcs": guides or None}, settings
            )
        are_plain = [isinstance(part.tasks[0]["prompt"], str) for part in benchmarks]
        if prompt_format == "text" and not any(are_plain):
            _refuse({"prompt_format": prompt_format}, "it is for plain-text prompts, and these are chat messages")
        if inference.prompt_format == "text" and all(are_plain) and (prompt_format or not inference.system_prompt):
            _refuse({"chat_template_kwargs": chat_template_kwargs}, "the prompts are put as bare text")
        if all(part.kind == "writing" for part in benchmarks):
            _refuse({"k": k}, "no task has tests or an answer")
        if not any("demonstration" in part.tasks.column_names for part in benchmarks):
            _refuse({"judge": judge}, "no task has a 'demonstration' to compare with")
        target = with_tokenizer(target, settings_from)
        check_inference_config(target, inference, max_turns, toolbox, without_tools)

        @cache
        def started() -> Chains:
            """Only if there is something left to sample."""
            return Chains(target.start(sampling), inference, prompt_format, toolbox)

        stored = settings.stored()
        journal = Journal(path, stored, overwrite, is_reusable)
        parts = _complete(benchmarks, journal, started, graders, settings, target.batch_size, progress)
    remarks = [_NO_RECORD] if trained and not seen else []
    evaluation = Evaluation({"settings": stored, "k": ks, "benchmarks": parts, "remarks": remarks})
    journal.finish(evaluation)
    return evaluation


def _as_begun(inference: InferenceConfig, begun: Record | None, target: Target) -> InferenceConfig:
    """An evaluation of the first format is continued with the defaults under which it began."""
    if begun is None:
        return inference
    prompt_format = "chat" if target.is_endpoint else None
    return replace(inference, max_completion_length=begun["max_completion_length"], prompt_format=prompt_format)


def _seen(target: Target, settings_from: str | os.PathLike[str] | None) -> set[str]:
    """The digests of the prompts to leave out. With `settings_from`, a baseline leaves out that model's too."""
    saved = saved_model(target, settings_from)
    return seen_by(target.model) | (seen_by(saved) if saved else set())


def _refuse(options: Mapping[str, object], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} has no effect here, since {reason}. Leave it unset.")


def _refuse_retries(rounds: Sequence[int] | None, options: Mapping[str, object], settings: Settings) -> None:
    """Refuse the options for retries, in an evaluation that has none."""
    if rounds and max(rounds) > 1:
        raise ValueError(
            f"rounds={list(rounds)} asks for retries, but nothing gives these tasks feedback. Set feedback_funcs or, "
            "to let the scorer guide them, reward_funcs, such as --reward_funcs math."
        )
    if settings.is_guided_by_scorer:
        _refuse(options, "feedback_funcs knows the score, so there is one round unless rounds asks for more")
    _refuse(options, "there is one round, and nothing is retried")


def checked_ks(k: Sequence[int] | None, samples: int) -> list[int]:
    require_count("num_samples", samples)
    for value in k or ():
        require_count("k", value)
        if value > samples:
            raise ValueError(f"pass@{value} needs at least {value} samples of each task, but there are {samples}.")
    return sorted(set(k or [value for value in (1, 10, 100, samples) if value <= samples]))


def _identify(target: Target) -> tuple[str, str | None]:
    """The model's name, and what tells its weights from others of that name."""
    model = target.model
    if not isinstance(model, str):
        if target.tokenizer is None:
            raise ValueError("A loaded model needs the transformers backend, and its tokenizer as processing_class.")
        return str(model.config.name_or_path), repr(sum(p.detach().sum().item() for p in model.parameters()))
    if target.is_endpoint:
        return model, target.base_url
    if Path(model).is_dir():
        if (digest := weights_digest(model)) is None:
            raise FileNotFoundError(
                f"{model} holds no weights. Name a saved model, an adapter or a checkpoint-N folder."
            )
        return str(Path(model).resolve()), digest
    return model, _hub_commit(model, target.loading)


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


def _check(benchmark: Benchmark, graders: Graders, settings: Settings, columns: Mapping[str, str | None]) -> None:
    """Refuse a benchmark that cannot be scored. `columns` are those that options name."""
    if benchmark.kind == "writing" and not settings.judge and settings.num_samples == 1:
        raise ValueError(f"{benchmark.name} has no tests or answers. Give a judge, or several samples for diversity.")
    for option, column in columns.items():
        if column and column not in (names := benchmark.tasks.column_names):
            raise ValueError(f"{benchmark.name} has no column {column!r} for {option}. It has {names}.")
    functions = [*(settings.grader.functions if settings.grader else ()), *settings.feedback_funcs]
    if functions or settings.toolbox:
        check_tasks(list(benchmark.tasks), functions, f"{benchmark.name}, task", settings.toolbox)
    if settings.grader:
        return
    reward = {"code": graders.code, "maths": graders.maths}.get(benchmark.kind)
    for row, task in enumerate(benchmark.tasks, 1):
        try:
            check_task(task, [reward])
        except ValueError as error:
            raise ValueError(f"{benchmark.name}, task {row}: {error} {OWN_REWARD}") from error


def _complete(
    benchmarks: list[Benchmark],
    journal: Journal,
    chains: Callable[[], Chains],
    graders: Graders,
    settings: Settings,
    batch_size: int,
    progress: bool,
) -> list[Record]:
    keys = {b.name: [(b.name, row, digest) for row, digest in enumerate(b.digests)] for b in benchmarks}
    wanted = {key for of_one in keys.values() for key in of_one}
    for benchmark in benchmarks if settings.is_first_format else ():
        journal.match_by_prompt(benchmark)
    if others := sorted(journal.finished.keys() - wanted):
        raise journal.conflict(f"has tasks that this one lacks, such as task {others[0][1] + 1} of {others[0][0]}")
    if journal.finished:
        logger.warning(f"Continuing: {len(journal.finished)} of {len(wanted)} tasks have been sampled already.")
    is_graded_here = not settings.grader or all(map(graders.has, settings.grader.functions))
    step = max(batch_size // settings.num_samples, 1)
    with tqdm(total=len(wanted), initial=len(journal.finished), unit="task", disable=None if progress else True) as bar:
        for benchmark in benchmarks:
            bar.set_description(benchmark.name)
            stored = [journal.finished[key] for key in keys[benchmark.name] if key in journal.finished]
            for start in range(0, len(stored) * is_graded_here, step):
                rescore(benchmark, stored[start : start + step], graders, settings)
            rows = [key[1] for key in keys[benchmark.name] if key not in journal.finished]
            for batch in (rows[start : start + step] for start in range(0, len(rows), step)):
                journal.add(benchmark.name, run_batch(benchmark, batch, chains(), graders, settings))
                bar.update(len(batch))
    return [
        {"name": b.name, "kind": b.kind, "notes": b.notes, "tasks": [journal.finished[key] for key in keys[b.name]]}
        for b in benchmarks
    ]
