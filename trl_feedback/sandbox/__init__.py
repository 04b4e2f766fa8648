"""Runs untrusted Python programs. It knows nothing of training, and imports no torch."""
