"""Policies: transformers, vLLM and an endpoint, each behind the loop's one small interface."""
