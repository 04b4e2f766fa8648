"""Turns trees into a gradient: which rows go in which micro-batch, and what each micro-batch computes."""
