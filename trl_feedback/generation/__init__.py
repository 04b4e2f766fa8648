"""The samplers outside training, on transformers, vLLM or an endpoint, and what a saved model says of itself."""
