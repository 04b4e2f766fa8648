"""Plain data about sampled attempts, the maths on it, and its log. Nothing here imports TRL or torch."""
