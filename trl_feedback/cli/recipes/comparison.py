"""Trains and evaluates every arm and seed of a comparison, each in a process of its own, and prints the table.

A run's own folder says how far it has come, so the same command goes on where it stopped.
"""

import argparse
import hashlib
import json
import os
import sys
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

import yaml
from trl import GRPOConfig

from ...generation import seen
from ...generation.inference_config import InferenceConfig, inference_config_of
from ...records import Options
from ...results import comparison
from ...results.comparison import UNTRAINED, Outcome
from ...results.evaluation import FOLDER, Evaluation
from ...rewards.kinds import kind_of
from ...rollouts import history
from ...rollouts.tree import Task
from ...tasks.load import load_tasks
from ...trainer import checkpoints, folder
from .. import options, view
from ..launching import Launcher
from .arms import Arm, read_arms

_FORMAT, _VERSION = "trl_feedback.comparison", 1
_TUNING_SHARE = 0.2
_TUNING_SEED = 1_000_003
_OF_THE_ARM = ("system_prompt", "chat_template_kwargs")  # which travel with a trained model
_OF_EPISODES = ("tools", "environment_factory", "tool_timeout", "max_tool_calling_iterations")
_FOR_VLLM = {"max_model_len": "vllm_max_model_length", "tensor_parallel_size": "vllm_tensor_parallel_size"}


class Comparison:
    """One call of `trl-feedback compare`. Under `accelerate launch`, every rank takes the same steps."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._folder = args, Path(args.output_dir)
        overrides = options.given(args, ("reward_funcs", "tools", "environment_factory", "max_sampled_tokens"))
        self._arms = read_arms(args.arms, Path(args.config), overrides)
        self._shared = self._arms[0].shared
        rewards = self._shared.get("reward_funcs") or []
        self._rewards: list[str] = [rewards] if isinstance(rewards, str) else rewards
        self._key = partial(seen.key, by_row=bool(self._shared.get("environment_factory")))
        self._training, self._test = self._load_tasks()
        self._launcher = Launcher.joined()
        self._failures: list[str] = []
        self._scoring: Options = {}  # what counted as solved for the untrained model, and so does for all

    def run(self) -> int:
        outcomes: dict[str, dict[int, Outcome]] = {UNTRAINED: {}, **{arm.name: {} for arm in self._arms}}
        # The untrained model goes first, so that a mistake in the evaluation shows before anything is trained.
        for seed in self._args.seeds:
            flags = self._evaluation_flags(seed, self._test_tasks) | self._untrained_flags()
            evaluation = self._evaluate(self._shared["model_name_or_path"], flags, self._folder / "_untrained")
            if evaluation is None:
                raise ValueError("The untrained model could not be evaluated, for the reason above.")
            outcomes[UNTRAINED][seed], self._scoring = Outcome(evaluation), evaluation.settings
        arms = list(filter(None, map(self._tuned, self._arms)))
        for seed in self._args.seeds:
            for arm in arms:
                if outcome := self._run(arm, seed, self._folder / f"{arm.name}-seed{seed}", self._test_tasks):
                    outcomes[arm.name][seed] = outcome
        # The other ranks wait, since a launcher ends them all once one leaves with a failure.
        self._launcher.from_first(lambda: self._report({name: runs for name, runs in outcomes.items() if runs}, arms))
        return int(bool(self._failures))

    def _load_tasks(self) -> tuple[list[Task], list[Task]]:
        """The training tasks and the test tasks, which must not all be among those."""
        shared, args = self._shared, self._args
        is_own = options.has_own_reward(self._rewards, shared.get("environment_factory"))
        name, split = shared["dataset_name"], shared.get("dataset_train_split", "train")
        source: Options = {"config": shared.get("dataset_config"), "limit": shared.get("max_tasks")}
        training = list(load_tasks(name, split, own_reward=is_own, **source))
        source = {"config": self._test_tasks["config"], "limit": args.limit}
        test = load_tasks(args.tasks, args.split or "test", own_reward=is_own, **source)
        if set(map(self._key, test)) <= set(map(self._key, training)):
            raise ValueError(
                f"Every task of {args.tasks} is a training task. Give --tasks others, or a 'split' column."
            )
        if not (self._rewards or shared.get("environment_factory")) and set(map(kind_of, test)) == {"maths"}:
            self._rewards = ["math"]  # named, so that it may guide the later rounds
        return training, list(test)

    @property
    def _test_tasks(self) -> Options:
        config = self._shared.get("dataset_config") if self._args.tasks == self._shared["dataset_name"] else None
        return options.given(self._args, ("tasks", "split", "limit")) | {"config": config}

    def _tuned(self, arm: Arm) -> Arm | None:
        """The arm at the best of `--learning_rates`, by a run on a seed of its own. `None` if every one failed."""
        if not self._args.learning_rates:
            return arm
        tasks, scores = self._launcher.from_first(self._write_tuning_tasks), {}
        source = {"dataset_name": tasks, "dataset_config": None, "dataset_train_split": "train", "max_tasks": None}
        for rate in sorted(set(self._args.learning_rates)):
            trial = arm._replace(settings=arm.settings | source | {"learning_rate": rate})
            run = self._folder / "_tuning" / f"{arm.name}-{rate:g}"
            if outcome := self._run(trial, _TUNING_SEED, run, {"tasks": tasks}):
                scores[rate] = comparison.final_solve_rates(outcome.evaluation)
        if not scores:
            return None
        return arm._replace(settings=arm.settings | {"learning_rate": max(scores, key=scores.__getitem__)})

    def _write_tuning_tasks(self) -> str:
        """The training tasks in one file, with a share of their prompts held out as its test split."""
        held = seen.held_out(map(self._key, self._training), _TUNING_SHARE)
        path = self._folder / "_tuning" / "tasks.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = (task | {"split": "test" if self._key(task) in held else "train"} for task in self._training)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    def _run(self, arm: Arm, seed: int, run: Path, tasks: Options) -> Outcome | None:
        """Train, unless that is done, and evaluate. A failure is noted, and costs no other run."""
        launcher, model = self._launcher, run
        config, is_trained = launcher.from_first(lambda: self._prepare(arm, seed, run))
        if not is_trained and not launcher.on_all_ranks(["train", arm.method, "--config", config]):
            self._failures.append(f"{run.name} failed in training")
            return None
        if not launcher.from_first(lambda: folder.saved_weights(run)):  # ZeRO-3 has saved only its shards
            model = run / "_gathered"
            if not launcher.from_first(model.exists):
                launcher.on_first_rank(["export", str(run), "--output", str(model)])
        flags = self._evaluation_flags(seed, tasks) | launcher.from_first(lambda: self._arm_flags(arm, run))
        if (evaluation := self._evaluate(str(model), flags, run / FOLDER)) is None:
            self._failures.append(f"{run.name} failed in evaluation")
            return None
        return Outcome(evaluation, *launcher.from_first(lambda: cost_of(run)))

    def _prepare(self, arm: Arm, seed: int, run: Path) -> tuple[str, bool]:
        """Write the run's config, and say whether it has finished. Work from other settings is never taken over."""
        settings = arm.settings | {"seed": seed, "output_dir": str(run), "resume_from_checkpoint": "auto"}
        inputs = _digest(
            self._training, {name: value for name, value in arm.settings.items() if name != "dataset_name"}
        )
        text = f"# {arm.method}, on tasks and rewards with the digest {inputs}\n"
        text += yaml.safe_dump(settings, allow_unicode=True)
        config = run.parent / "_configs" / f"{run.name}.yaml"
        has_work = checkpoints.find(run) or folder.saved_weights(run)
        if has_work and not (config.is_file() and config.read_text(encoding="utf-8") == text):
            raise ValueError(
                f"{run} was trained with other settings, tasks or rewards (see {config}). Choose another output_dir."
            )
        config.parent.mkdir(parents=True, exist_ok=True)
        config.write_text(text, encoding="utf-8")
        is_trained = checkpoints.is_whole(run)  # a run writes the trainer's state beside its model last
        print(f"\n== {run.name}{': trained already' * is_trained}", flush=True)
        return str(config), is_trained

    def _evaluation_flags(self, seed: int, tasks: Options) -> Options:
        """The limits, the scoring and the feedback, which are the same for every model."""
        shared, args = self._shared, self._args
        is_plain = not any(
            arm.settings.get(name) for arm in self._arms for name in ("use_dora", "lora_modules_to_save")
        )
        backend = args.backend or ("vllm" if shared.get("use_vllm") and is_plain else "transformers")
        loading = {"trust_remote_code": "trust_remote_code", "revision": "model_revision"}
        loading |= _FOR_VLLM if backend == "vllm" else {}
        model_kwargs = {key: shared[name] for key, name in loading.items() if shared.get(name)}
        flags: Options = {"seed": seed, "rounds": args.rounds, "reward_funcs": self._rewards or None, **tasks}
        flags |= options.given(args, ("feedback_funcs", "num_samples", "temperature", "batch_size"))
        flags |= {"backend": backend, "model_kwargs": model_kwargs | (args.model_kwargs or {}) or None}
        flags |= {"timeout": shared.get("test_timeout"), "allow_unisolated": shared.get("allow_unisolated")}
        flags |= {name: shared.get(name) for name in _OF_EPISODES}
        flags["max_completion_length"] = shared.get("max_completion_length") or GRPOConfig.max_completion_length
        if max(args.rounds) > 1:
            flags |= {name: shared.get(name) or None for name in ("max_context_length", "answer_column")}
            flags["max_feedback_length"] = shared.get("max_feedback_length", InferenceConfig.max_feedback_length)
            flags |= {"resample": True, "feedback_template": shared.get("feedback_template")}
        return flags

    def _untrained_flags(self) -> Options:
        flags = {name: self._shared.get(name) for name in (*_OF_THE_ARM, "verifier", "solved_threshold")}
        return flags | {"prompt_format": "text" if self._shared.get("prompt_format") == "text" else None}

    def _arm_flags(self, arm: Arm, run: Path) -> Options:
        """An arm keeps the wording of its prompts, but not its own idea of what is solved."""
        flags, threshold = {"verifier": self._scoring.get("verifier")}, self._scoring.get("solved_threshold")
        trained = inference_config_of(str(run), {}) or InferenceConfig()
        if (trained.solved_threshold if trained.verifier == flags["verifier"] else 1.0) != threshold:
            flags["solved_threshold"] = threshold
        if max(self._args.rounds) > 1:  # MulFeRL has a place of its own for feedback
            template = (self._shared | arm.settings).get("feedback_template")
            flags["feedback_template"] = None if arm.method == "mulferl" else template
        return flags

    def _evaluate(self, model: str, flags: Options, place: Path) -> Evaluation | None:
        """Each set of flags and tasks has a file of its own, so that changing them loses nothing."""
        path = place / f"comparison-{_digest([self._test, model, flags], flags)}.json"
        if not self._launcher.on_first_rank(["eval", model, *_as_flags(flags | {"output": path})]):
            return None
        return self._launcher.from_first(lambda: Evaluation.load(path))

    def _report(self, outcomes: dict[str, dict[int, Outcome]], arms: list[Arm]) -> None:
        baseline = next((arm.name for arm in self._arms if arm.method == "grpo"), self._arms[0].name)
        rows = comparison.compare(outcomes, baseline)
        rates = {arm.name: arm.settings["learning_rate"] for arm in arms if self._args.learning_rates}
        result = {"format": _FORMAT, "version": _VERSION, "arms": rows, "learning_rates": rates}
        (self._folder / "comparison.json").write_text(json.dumps(result | {"failures": self._failures}, indent=1))
        print(f"\nSolved, in percent of {rows[0]['tasks']} test tasks, with 95% intervals over seeds and tasks")
        options.print_table(comparison.cells(rows), labels=1)
        if left_out := len(self._test) - rows[0]["tasks"]:
            print(f"{left_out} more test tasks are left out, since they were trained on, or no reply could be scored.")
        if max(self._args.rounds) > 1:
            print("A round retries with feedback. Samples are the control: as many tries, each without feedback.")
        lines = [*comparison.verdicts(rows), *(f"{name} trained at the rate {rate:g}." for name, rate in rates.items())]
        print(*map(options.printable, lines), sep="\n")
        for failure in self._failures:
            print(f"{options.printable(failure)}, for the reason above. The same command tries it again.")
        runs = [str(self._folder / f"{arm.name}-seed{seed}") for arm in arms for seed in outcomes.get(arm.name, ())]
        if runs:
            view.run(argparse.Namespace(runs=runs, output=self._folder / "report.html", steps=None))


def _digest(content: object, settings: Options) -> str:
    """A digest of `content`, and of every file that `settings` name: alone, as FILE.py:NAME or as MODULE:NAME."""
    hashed = hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode())
    for value in settings.values():
        for text in map(str, value if isinstance(value, list) else [value]):
            source, _, name = text.rpartition(":")
            module = PathFinder.find_spec(source, [".", *sys.path]) if source.isidentifier() and name else None
            path = os.path.expanduser((module and module.origin) or source or text)
            hashed.update(Path(path).read_bytes() if os.path.isfile(path) else b"")
    return hashed.hexdigest()[:12]


def _as_flags(values: Options) -> list[str]:
    flags = []
    for name, value in values.items():
        if isinstance(value, list):
            flags += [f"--{name}", *map(str, value)]
        elif value is True:
            flags.append(f"--{name}")
        elif value is not None and value is not False:  # with `=`, text that starts with a dash stays a value
            flags.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return flags


def cost_of(run: Path) -> tuple[float, float]:
    """A run's sampled tokens, and the seconds of the steps that it kept, over all its starts."""
    entries = [entry for entry in history.read(run)[1] if "sampled_tokens" in entry]
    steps = [entry["step"] for entry in entries]
    seconds = 0.0
    for entry, earlier in zip(entries, [0, *steps], strict=False):  # an entry has the means of the steps since the last
        phases = (entry.get(f"seconds/{phase}", 0.0) for phase in ("sampling", "grading", "updating"))
        seconds += (entry["step"] - earlier) * sum(phases)
    return (entries[-1]["sampled_tokens"] if entries else 0), seconds
