"""What surrounds training: checks, metrics, checkpoints and publishing."""
