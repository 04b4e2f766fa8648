"""Text on its way to and from a model: templates, reasoning and answer, and token budgets."""
