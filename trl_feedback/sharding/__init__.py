"""All that depends on how a model is spread over ranks. No other package names DeepSpeed or FSDP."""
