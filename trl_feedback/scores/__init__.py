"""A saved evaluation, and the scores that follow from it."""
