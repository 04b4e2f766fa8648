"""Self-distillation: the model that has read the feedback teaches the one that has not (arXiv 2601.20802)."""
