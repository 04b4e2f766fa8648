"""Runs tests in one sandboxed process against a solution in another, so that the solution cannot reach the verdict."""
