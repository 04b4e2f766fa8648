"""Trains and evaluates every arm and seed of a comparison, each in a process of its own, and prints the table.

A run's own folder says how far it has come, so the same command goes on where it stopped.
"""

import argparse
import hashlib
import json
import random
from functools import partial
from pathlib import Path

import yaml
from trl import GRPOConfig

from ...generation.seen import digest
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
_PROMPTING = "system_prompt max_completion_length chat_template_kwargs verifier solved_threshold".split()
_RETRYING = ("feedback_template", "max_feedback_length", "answer_column")


class Comparison:
    """One call of `trl-feedback compare`. Under `accelerate launch`, every rank takes the same steps."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._folder = args, Path(args.output_dir)
        overrides = options.given(args, ("reward_funcs", "max_sampled_tokens"))
        self._arms = read_arms(args.arms, Path(args.config), overrides)
        self._shared = self._arms[0].shared
        rewards = self._shared.get("reward_funcs") or []
        self._rewards: list[str] = [rewards] if isinstance(rewards, str) else rewards
        self._training = self._load_training_tasks()
        self._launcher = Launcher.joined()
        self._failures: list[str] = []

    def run(self) -> int:
        outcomes: dict[str, dict[int, Outcome]] = {UNTRAINED: {}, **{arm.name: {} for arm in self._arms}}
        # The untrained model goes first, so that a mistake in the evaluation shows before anything is trained.
        for seed in self._args.seeds:
            path = self._folder / "_untrained" / f"seed{seed}.json"
            if not self._evaluate(self._shared["model_name_or_path"], None, seed, path, self._test_tasks):
                raise ValueError("The untrained model could not be evaluated, for the reason above.")
            outcomes[UNTRAINED][seed] = Outcome(self._launcher.from_first(partial(Evaluation.load, path)))
        arms = list(filter(None, map(self._tuned, self._arms)))
        for seed in self._args.seeds:
            for arm in arms:
                if outcome := self._run(arm, seed, self._folder / f"{arm.name}-seed{seed}", self._test_tasks):
                    outcomes[arm.name][seed] = outcome
        if self._launcher.index == 0:
            self._report({name: runs for name, runs in outcomes.items() if runs}, arms)
        return int(bool(self._failures))

    def _load_training_tasks(self) -> list[Task]:
        """The training tasks. It refuses test tasks that are all among them, which no trained model could be given."""
        shared, args = self._shared, self._args
        is_own = bool(set(self._rewards) - {"code", "math"}) and "code" not in self._rewards
        name, split = shared["dataset_name"], shared.get("dataset_train_split", "train")
        source: Options = {"config": shared.get("dataset_config"), "limit": shared.get("max_tasks")}
        training = list(load_tasks(name, split, own_reward=is_own, **source))
        test = load_tasks(args.tasks, args.split or "test", limit=args.limit, own_reward=is_own)
        if set(map(digest, test["prompt"])) <= {digest(task["prompt"]) for task in training}:
            raise ValueError(
                f"Every task of {args.tasks} is a training task. Give --tasks others, or a 'split' column."
            )
        if not self._rewards and set(map(kind_of, test)) == {"maths"}:
            self._rewards = ["math"]  # named, so that it may guide the later rounds
        return training

    @property
    def _test_tasks(self) -> Options:
        return options.given(self._args, ("tasks", "split", "limit"))

    def _tuned(self, arm: Arm) -> Arm | None:
        """The arm at the best of `--learning_rates`, by a run on a seed of its own. `None` if every one failed."""
        if not self._args.learning_rates:
            return arm
        tasks, seed, scores = self._launcher.from_first(self._write_tuning_tasks), max(self._args.seeds) + 1, {}
        source = {"dataset_name": tasks, "dataset_config": None, "dataset_train_split": "train", "max_tasks": None}
        for rate in sorted(set(self._args.learning_rates)):
            trial = arm._replace(settings=arm.settings | source | {"learning_rate": rate})
            if outcome := self._run(trial, seed, self._folder / "_tuning" / f"{arm.name}-{rate:g}", {"tasks": tasks}):
                scores[rate] = comparison.final_solve_rates(outcome.evaluation)
        if not scores:
            return None
        return arm._replace(settings=arm.settings | {"learning_rate": max(scores, key=scores.__getitem__)})

    def _write_tuning_tasks(self) -> str:
        """The training tasks in one file, with a share of their prompts held out as its test split."""
        prompts = sorted({digest(task["prompt"]) for task in self._training})
        held = set(random.Random(0).sample(prompts, max(round(_TUNING_SHARE * len(prompts)), 1)))
        path = self._folder / "_tuning" / "tasks.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = (task | {"split": "test" if digest(task["prompt"]) in held else "train"} for task in self._training)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    def _run(self, arm: Arm, seed: int, run: Path, tasks: Options) -> Outcome | None:
        """Train, unless that is done, and evaluate. A failure is noted, and costs no other run."""
        launcher, path = self._launcher, run / FOLDER / "comparison.json"
        config, is_trained = launcher.from_first(lambda: self._prepare(arm, seed, run))
        if not is_trained and not launcher.on_all_ranks(["train", arm.method, "--config", config]):
            self._failures.append(f"{run.name} failed in training")
            return None
        if not self._evaluate(str(run), arm, seed, path, tasks):
            self._failures.append(f"{run.name} failed in evaluation")
            return None
        return launcher.from_first(lambda: Outcome(Evaluation.load(path), *_cost(run)))

    def _prepare(self, arm: Arm, seed: int, run: Path) -> tuple[str, bool]:
        """Write the run's config, and say whether it has finished. Work from other settings is never taken over."""
        settings = arm.settings | {"seed": seed, "output_dir": str(run), "resume_from_checkpoint": "auto"}
        named: list[str] = [arm.settings["dataset_name"], *(name.rpartition(":")[0] for name in self._rewards)]
        inputs = hashlib.sha256(b"".join(Path(name).read_bytes() for name in named if Path(name).is_file()))
        text = f"# {arm.method}, on tasks and rewards with the digest {inputs.hexdigest()[:16]}\n"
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

    def _evaluate(self, model: str, arm: Arm | None, seed: int, output: Path, tasks: Options) -> bool:
        """Every model is prompted alike. A trained one brings its own settings, and the untrained gets the config's."""
        settings = self._shared | (arm.settings if arm else {})
        flags: Options = {"seed": seed, "output": output, "rounds": self._args.rounds, **tasks}
        flags |= options.given(self._args, ("feedback_funcs", "num_samples", "temperature"))
        flags |= {"reward_funcs": self._rewards or None, "backend": "vllm" if settings.get("use_vllm") else None}
        flags |= {"timeout": settings.get("test_timeout"), "allow_unisolated": settings.get("allow_unisolated")}
        has_retries = max(self._args.rounds) > 1
        if arm is None:
            flags |= {name: settings.get(name) for name in (*_PROMPTING, *["max_context_length"] * has_retries)}
            flags["max_completion_length"] = flags["max_completion_length"] or GRPOConfig.max_completion_length
            flags["prompt_format"] = "text" if settings.get("prompt_format") == "text" else None
            flags["model_kwargs"] = settings.get("model_revision") and {"revision": settings["model_revision"]}
        if has_retries:
            flags["resample"] = True
            if not arm or arm.method != "mulferl":  # which has a place of its own for feedback
                flags |= {name: settings.get(name) for name in _RETRYING}
        return self._launcher.on_first_rank(["eval", model, *_as_flags(flags)])

    def _report(self, outcomes: dict[str, dict[int, Outcome]], arms: list[Arm]) -> None:
        baseline = next((arm.name for arm in self._arms if arm.method == "grpo"), self._arms[0].name)
        rows = comparison.compare(outcomes, baseline)
        rates = {arm.name: arm.settings["learning_rate"] for arm in arms if self._args.learning_rates}
        result = {"format": _FORMAT, "version": _VERSION, "arms": rows, "learning_rates": rates}
        (self._folder / "comparison.json").write_text(json.dumps(result | {"failures": self._failures}, indent=1))
        print(f"\nSolved, in percent of {rows[0]['tasks']} test tasks, with 95% intervals over seeds and tasks")
        options.print_table(comparison.cells(rows), labels=1)
        if max(self._args.rounds) > 1:
            print("A round retries with feedback. Samples are the control: as many tries, each without feedback.")
        lines = [*comparison.verdicts(rows), *(f"{name} trained at the rate {rate:g}." for name, rate in rates.items())]
        print(*map(options.printable, lines), sep="\n")
        for failure in self._failures:
            print(f"{options.printable(failure)}, for the reason above. The same command tries it again.")
        runs = [str(self._folder / f"{arm.name}-seed{seed}") for arm in arms for seed in outcomes.get(arm.name, ())]
        if runs:
            view.run(argparse.Namespace(runs=runs, output=self._folder / "report.html", steps=None))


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


def _cost(run: Path) -> tuple[float, float]:
    """A run's sampled tokens, and the seconds of the steps that it kept, over all its starts."""
    entries = [entry for entry in history.read(run)[1] if "sampled_tokens" in entry]
    steps = [entry["step"] for entry in entries]
    seconds = 0.0
    for entry, earlier in zip(entries, [0, *steps], strict=False):  # an entry has the means of the steps since the last
        phases = (entry.get(f"seconds/{phase}", 0.0) for phase in ("sampling", "grading", "updating"))
        seconds += (entry["step"] - earlier) * sum(phases)
    return (entries[-1]["sampled_tokens"] if entries else 0), seconds
