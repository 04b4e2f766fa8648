"""MURPHY, multi-turn GRPO and GRPO on SmolLM2-135M-Instruct, at equal sampled tokens.

Each finished run is kept in the output folder, so the same command goes on where it stopped.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, PreTrainedModel, PrinterCallback, set_seed

from trl_feedback import MurphyConfig, MurphyTrainer, Verdict, load_tasks
from trl_feedback.records import Options, Record
from trl_feedback.rewards import CodeReward

from .study import TokenBudget
from .tables import estimate

MODEL, BEFORE = "HuggingFaceTB/SmolLM2-135M-Instruct", "Before training"
GROUP, BUDGET, RATES = 4, 10_000, (5e-4, 2e-3)
TUNING_SEED, SEEDS = 0, (11, 12, 13)
CHAINS = {"tuning": 4, "test": 2}  # for each task and seed
TUNING_KINDS = ("measures", "strings", "sequences")  # held out while the rates are chosen
ARMS: dict[str, Options] = {  # each samples about as much in a step
    "GRPO": {"max_turns": 1, "per_device_train_batch_size": 10 * GROUP},
    "Multi-turn GRPO": {"credit": "trajectory", "per_device_train_batch_size": 6 * GROUP},
    "MURPHY": {"num_retries": 3, "per_device_train_batch_size": 3 * GROUP},
}
SHARED: Options = {
    "num_generations": GROUP,
    "max_completion_length": 24,
    "temperature": 0.7,
    "feedback_template": "{feedback}\n\nFix the code.",
    "max_feedback_length": 48,
    "max_tokens_per_pass": 1000,
    "max_steps": 10**4,
    "lr_scheduler_type": "constant",
    "activation_checkpointing": False,
    "bf16": False,
    "use_cpu": not torch.accelerator.is_available(),
    "logging_strategy": "no",
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
    "max_logged_trees": 0,
}


def run(
    arm: str, rate: float, seed: int, train: Dataset, test: Dataset, model_name: str, budget: int, chains: int
) -> Record:
    """Train one arm. The weights are frozen in bfloat16, and a LoRA adapter learns."""
    set_seed(seed)
    model: PreTrainedModel | PeftModel = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.bfloat16)
    tokens, started, cpu = TokenBudget(budget), time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder, CodeReward(timeout=2) as reward:
        if arm != BEFORE:
            config = MurphyConfig(folder, **SHARED | ARMS[arm], learning_rate=rate, seed=seed)
            adapter = LoraConfig(r=16, lora_alpha=32, target_modules=["q_proj", "v_proj", "down_proj"])
            trainer = MurphyTrainer(
                model, tokens.counting(reward), config, train, callbacks=[tokens], peft_config=adapter
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
            model = trainer.accelerator.unwrap_model(trainer.model).merge_and_unload().requires_grad_()
        cost = {"tokens": tokens.spent, "seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
        return cost | solved_by_round(model, test, reward, folder, seed, chains)


def solved_by_round(
    model: PreTrainedModel | PeftModel, tasks: Dataset, reward: CodeReward, folder: str, seed: int, chains: int
) -> Record:
    """Each task's share of chains solved at round 1 and by round 3. One batch holds all, so a call is a round."""
    rounds: list[Counter[str]] = []

    def recording(task_id: Sequence[str], **columns: object) -> list[float]:
        arguments: Options = columns
        verdicts = reward(**arguments)
        rounds.append(Counter(name for name, one in zip(task_id, verdicts, strict=True) if one and one.solved))
        return [Verdict(0.0, one.feedback, one.solved) if one is not None else 0.0 for one in verdicts]  # no update

    sizes: Options = {"num_generations_eval": chains, "per_device_eval_batch_size": chains * len(tasks)}
    config = MurphyConfig(folder, **SHARED | sizes, credit="trajectory", max_turns=3, seed=seed)
    examiner = MurphyTrainer(model, recording, config, tasks, tasks)
    examiner.remove_callback(PrinterCallback)
    examiner.evaluate()
    names = tasks["task_id"]
    return {f"round {n}": [sum(solved[name] for solved in rounds[:n]) / chains for name in names] for n in (1, 3)}


def report(results: dict[str, list[Record]], rates: dict[str, float]) -> Iterator[str]:
    def shares(arm: str, measure: str) -> NDArray[np.float64]:
        """The shares in percent, of shape (seeds, tasks)."""
        return 100 * np.array([result[measure] for result in results[arm]])

    yield (
        "| Arm | Rate | Solved at round 1 (%) | By round 3 (%) | Tokens | Training: wall, CPU (s) |\n"
        + "|---" * 6
        + "|"
    )
    for arm, runs in results.items():
        solved = " | ".join(estimate(shares(arm, measure).mean(1)) for measure in ("round 1", "round 3"))
        tokens, wall, cpu = (np.mean([result[key] for result in runs]) for key in ("tokens", "seconds", "cpu"))
        yield f"| {arm} | {rates.get(arm, '')} | {solved} | {tokens:.0f} | {wall:.0f}, {cpu:.0f} |"
    yield "\n| MURPHY less | Round | Paired by seed | Paired by task |\n|---|---|---|---|"
    for other in list(results)[:-1]:
        for measure in ("round 1", "round 3"):
            lead = shares("MURPHY", measure) - shares(other, measure)
            yield f"| {other} | {measure[-1]} | {estimate(lead.mean(1))} | {estimate(lead.mean(0))} |"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.studies.pretrained", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("outputs/pretrained"))
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--budget", type=int, default=BUDGET, help="sampled tokens for each run; half that in tuning")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    args = parser.parse_args(arguments)
    args.output.mkdir(parents=True, exist_ok=True)
    train, test = (load_tasks("tiny-repairs", split=split) for split in ("train", "test"))

    def kept(stage: str, arm: str, rate: float, seed: int, train: Dataset, test: Dataset) -> Record:
        path = args.output / f"{Path(args.model).name}, {args.budget}, {stage}, {arm}, {rate:g}, {seed}.json"
        if not path.exists():
            budget = args.budget // 2 if stage == "tuning" else args.budget
            result = {"version": 1} | run(arm, rate, seed, train, test, args.model, budget, CHAINS[stage])
            path.with_suffix(".partial").write_text(json.dumps(result))
            path.with_suffix(".partial").rename(path)
            print(f"Finished: {path.stem}", flush=True)
        return dict(json.loads(path.read_text()))

    tuning = [train.filter(lambda task, held=held: (task["kind"] in TUNING_KINDS) == held) for held in (False, True)]
    rates = {}
    for arm in ARMS:
        scores = {rate: np.mean(kept("tuning", arm, rate, TUNING_SEED, *tuning)["round 3"]) for rate in RATES}
        rates[arm] = max(scores, key=scores.__getitem__)
    results: dict[str, list[Record]] = {arm: [] for arm in (BEFORE, *ARMS)}
    for seed in args.seeds:
        for arm, runs in results.items():
            runs.append(kept("test", arm, rates.get(arm, 0), seed, train, test))
    text = "\n".join(report(results, rates))
    (args.output / "results.md").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
