"""Saved evaluations: their file, their estimators and their table."""
