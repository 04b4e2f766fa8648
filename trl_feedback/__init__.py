"""GRPO trainers for TRL that learn from more than one number per answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .distillation.config import SelfDistillationConfig
    from .distillation.trainer import SelfDistillationTrainer
    from .evaluation.solver import Solver
    from .mulferl.config import MulFeRLConfig
    from .mulferl.trainer import MulFeRLTrainer
    from .murphy.config import MurphyConfig
    from .murphy.trainer import MurphyTrainer
    from .noise.config import NoiseCorrectedGRPOConfig
    from .noise.trainer import NoiseCorrectedGRPOTrainer
    from .rollouts.log import read_rollouts
    from .rollouts.verdict import Verdict
    from .tasks.load import load_tasks
    from .varl.config import VARLConfig
    from .varl.trainer import VARLTrainer

__all__ = [
    "MulFeRLConfig",
    "MulFeRLTrainer",
    "MurphyConfig",
    "MurphyTrainer",
    "NoiseCorrectedGRPOConfig",
    "NoiseCorrectedGRPOTrainer",
    "SelfDistillationConfig",
    "SelfDistillationTrainer",
    "Solver",
    "VARLConfig",
    "VARLTrainer",
    "Verdict",
    "load_tasks",
    "read_rollouts",
]

# Names load on first use, so that the sandbox's workers and the command line start without torch.
_MODULES = {
    "MulFeRLConfig": ".mulferl.config",
    "MulFeRLTrainer": ".mulferl.trainer",
    "MurphyConfig": ".murphy.config",
    "MurphyTrainer": ".murphy.trainer",
    "NoiseCorrectedGRPOConfig": ".noise.config",
    "NoiseCorrectedGRPOTrainer": ".noise.trainer",
    "SelfDistillationConfig": ".distillation.config",
    "SelfDistillationTrainer": ".distillation.trainer",
    "Solver": ".evaluation.solver",
    "VARLConfig": ".varl.config",
    "VARLTrainer": ".varl.trainer",
    "Verdict": ".rollouts.verdict",
    "load_tasks": ".tasks.load",
    "read_rollouts": ".rollouts.log",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
