"""Loads public datasets and users' own files as tasks that the rewards can grade."""
