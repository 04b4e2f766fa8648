"""MURPHY's rules of credit. They live in `rollouts`, since VARL uses them too."""

from ..rollouts.credit import chains, kept, mars, mers, own_children, trajectory

__all__ = ["chains", "kept", "mars", "mers", "own_children", "trajectory"]
