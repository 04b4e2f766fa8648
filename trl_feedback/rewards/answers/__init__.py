"""Finding a final answer in a reply, and comparing it with the reference."""
