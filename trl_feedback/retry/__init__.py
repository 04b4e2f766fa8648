"""The loop that grows trees of attempts, and the rules for what is retried. No torch, and no TRL."""
