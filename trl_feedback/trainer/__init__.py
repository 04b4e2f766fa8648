"""`FeedbackTrainer`, which all methods share, and what surrounds a run: checks, tasks, checkpoints and reports."""

from .. import trl_compat  # noqa: F401  (it checks TRL's version before anything imports TRL)
