"""Runs a model with feedback outside training: one chain of retries for each task."""
