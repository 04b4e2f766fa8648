"""The expanders: what is retried, with which feedback, and from which context. No torch, and no TRL."""
