"""The sections that this package adds to TRL's model card."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import ModelCard
from transformers import TrainerState

from ..config import FeedbackConfig
from ..records import Options, Record
from ..results import summary
from ..results.evaluation import FOLDER, Evaluation, weights_digest
from ..rollouts import history
from ..rollouts.history import numbers
from . import checkpoints

logger = logging.getLogger(__name__)

_VALIDATION = re.compile(
    r"eval_(\w+_)?(reward|rewards/.*/mean|\w+_rate(/turn_\d+)?|solved_within/.*|countdown/.*|noise/debiased_reward)"
)
_SAMPLING = ("num_samples", "temperature", "top_p", "max_completion_length", "seed")
_USAGE = """## Use it with feedback

`Solver` shows the model what went wrong and lets it try again, with the prompts and limits that it was trained with.

```python
from trl_feedback import Solver, Verdict


def reward(completions, **columns):  # your own check goes here
    replies = [completion[-1]["content"] for completion in completions]
    return [Verdict(1) if "42" in reply else Verdict(0, feedback="That is not 6 times 7.") for reply in replies]


solver = Solver({model}, reward)
(result,) = solver([{{"prompt": [{{"role": "user", "content": "What is 6 times 7?"}}]}}])
print(result.solved, result.completion)
```

"""


def extend(args: FeedbackConfig, method: str, rewards: Sequence[str], state: TrainerState, is_final: bool) -> None:
    """Add to the card that TRL has written. Until `is_final`, the folder's weights are not those being published."""
    names = [Path(name).name if Path(name).is_absolute() else name for name in rewards]
    sections = settings(method, args._summary() | {"reward_funcs": names, "steps": state.global_step})
    sections += validation(state.log_history)
    if is_final:
        sections += evaluations(args.folder, args.folder)
    card = args.folder / "README.md"
    head, marker, tail = card.read_text(encoding="utf-8").partition("### Framework versions\n\n")
    card.write_text(f"{head}{sections}{marker}- trl_feedback: {version('trl_feedback')}\n{tail}", encoding="utf-8")


def add_usage(folder: Path, hub_id: str | None) -> None:
    card = folder / "README.md"
    head, marker, tail = card.read_text(encoding="utf-8").partition("## Training procedure")
    usage = _USAGE.format(model=json.dumps(hub_id or folder.resolve().name))
    card.write_text(f"{head}{usage}{marker}{tail}", encoding="utf-8")


def write_for_export(run: Path, source: Path, state: Record, folder: Path, name: str) -> None:
    """Write the card of the weights in `source`, which `folder` now holds, from the run's card and its records."""
    start, own, saved = history.read(run)[0], run / "README.md", source / checkpoints.STATE_NAME
    method = start.get("method") or (json.loads(saved.read_bytes())["method"] if saved.is_file() else "")
    has_card = own.is_file() and (start or run == source.resolve())  # a copied checkpoint's parent is not its run
    card = ModelCard(own.read_text(encoding="utf-8") if has_card else f"---\n{{}}\n---\n\n# {_as_text(name)}\n\n")
    headings, sections = "## Use it with feedback", ""
    if method:  # the run's card may describe a later step, so the sections that depend on the step are written anew
        headings += r"|### (Settings|Validation at step \d+|Evaluation)"
        values = {key: value for key, value in start.get("settings", {}).items() if key not in ("model", "dataset")}
        sections = _settings(method, values | {"steps": state.get("global_step", "unknown")})
        sections += validation(state.get("log_history", [])) + evaluations(run, source)
    text = re.sub(rf"(?ms)^({headings})$.*?(?=^##|\Z)", "", card.text)
    text = re.sub(r'(?<="text-generation", model=)"[^"]*"', lambda _: json.dumps(name), text)
    text = re.sub(r"This model is a fine-tuned version of \[None\].*\n", "", text)  # TRL's words for a local base
    head, marker, tail = text.partition("### Framework versions")
    card.text = f"{head}{_USAGE.format(model=json.dumps(name))}{sections}{marker}{tail}"
    is_adapter = (folder / "adapter_config.json").is_file()
    tags = [tag for tag in card.data.get("tags") or [] if is_adapter or ("lora" not in tag and "adapter" not in tag)]
    own_tag = re.sub(
        r"(?<=[a-z]{3})(?=[A-Z])", "-", method
    ).lower()  # for a run that was stopped before it wrote a card
    card.data["tags"] = list(filter(None, dict.fromkeys([*(tags or [own_tag]), "trl", "trl_feedback", "grpo"])))
    card.data["library_name"] = "peft" if is_adapter else "transformers"
    card.save(folder / "README.md")


def settings(method: str, values: Options) -> str:
    return _settings(method, {name: repr(value) for name, value in values.items()})


def _settings(method: str, values: Options) -> str:
    rows = [[name, str(value)] for name, value in values.items()]
    return f"### Settings\n\nTrained by `trl_feedback`'s {method} trainer.\n\n{_table([['Option', 'Value'], *rows])}"


def validation(log_history: Sequence[Mapping[str, float]]) -> str:
    """The last results on `eval_dataset`."""
    entries = [entry for entry in log_history if any(map(_VALIDATION.fullmatch, entry))]
    if not entries:
        return ""
    step = entries[-1]["step"]
    latest = {name: value for entry in entries if entry["step"] == step for name, value in numbers(entry).items()}
    rows = [[name, f"{value:.4g}"] for name, value in latest.items() if _VALIDATION.fullmatch(name)]
    return f"### Validation at step {step}\n\n{_table([['Metric', 'Value'], *rows])}"


def evaluations(run: Path, model: Path) -> str:
    """The section with a run's saved evaluations of the weights in `model`: its own folder, or a checkpoint."""
    text, paths = "", sorted((run / FOLDER / model.resolve().relative_to(run.resolve())).glob("*.json"))
    weights = weights_digest(model) if paths else None
    for path in paths:
        try:
            evaluation = Evaluation.load(path)
        except ValueError as error:
            logger.warning(f"The model card leaves out an evaluation: {error}")
            continue
        if evaluation.settings.get("weights") != weights or "weights" not in evaluation.settings:
            logger.warning(f"The model card leaves out {path}, which is an evaluation of other weights.")
            continue
        sampling = ", ".join(f"`{name}={evaluation.settings[name]}`" for name in _SAMPLING)
        text += f"Sampled with {sampling}.\n\n{_table(summary.cells(evaluation.scores))}"
    return text and f"### Evaluation\n\nBy `trl-feedback eval`. Intervals are over tasks.\n\n{text}"


def _table(cells: Sequence[Sequence[str]]) -> str:
    header, *rows = (f"| {' | '.join(map(_as_text, row))} |" for row in cells)
    return "\n".join([header, "|" + "---|" * len(cells[0]), *rows]) + "\n\n"


def _as_text(cell: str) -> str:
    """Escape a cell, so that a template or a name cannot add markup to the card."""
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<!\w)_", r"\\\g<0>", " ".join(cell.split()))
