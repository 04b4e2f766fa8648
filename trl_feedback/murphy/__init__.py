"""MURPHY: trees of retries on execution feedback (arXiv 2511.07833)."""
