"""Toy problems for the combinations of methods, and for the learning tests."""
