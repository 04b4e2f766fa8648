"""Prefix trees, and attention over them. It knows models, and nothing of trees of attempts or of trainers."""
